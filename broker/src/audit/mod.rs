//! The audit log. Each entry is one line of JSON that holds the SHA-256 of the line before it.

mod calls;
mod completeness;
mod kinds;
mod terms;
mod verify;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use strongroom_local::visible_json;
use strongroom_protocol::admission::Subject;
use strongroom_protocol::boot::Mode;
use strongroom_protocol::evidence::Proof;
use strongroom_protocol::owner::log::Archive;
use strongroom_protocol::owner::{Refusal, Settlement};
use strongroom_protocol::receipt::{ChainHead, Receipt};
use strongroom_protocol::{Blob, Digest, PublicKey};

pub(crate) use self::calls::Calls;
pub use self::completeness::Omissions;
pub use self::terms::{Matcher, as_asked, time_ms};
pub(crate) use self::terms::{Summary, Term};
pub(crate) use self::verify::Chain;
pub use self::verify::{LogError, Verifier};

pub(crate) const VERSION: u32 = strongroom_protocol::checkpoint::Checkpoint::VERSION;

#[derive(Serialize)]
pub(crate) struct Entry<'a> {
    pub(crate) version: u32,
    pub(crate) sequence: u64,
    pub(crate) previous: Digest,
    pub(crate) time: String,
    pub(crate) broker: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) deployment: Option<&'a str>,
    #[serde(flatten)]
    pub(crate) event: Event,
}

impl Entry<'_> {
    pub(crate) fn to_line(&self) -> String {
        visible_json(serde_json::to_string(self).expect("an entry can be encoded"))
    }
}

/// `enclave` is always the id of the enclave's key, and `owner` a name from the broker's configuration.
/// It is deserialized only to list its kinds.
#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Event {
    Created {
        emulated: bool,
    },
    Restored,
    /// The oldest entries are now in this file, and no longer in the store.
    Archived {
        owner: String,
        file: String,
        #[serde(flatten)]
        archive: Archive,
    },
    /// An owner reviewed a restored deployment.
    Resumed {
        owner: String,
    },
    /// A broker started, or read its configuration again.
    Configured {
        key: PublicKey,
        owners: BTreeMap<String, PublicKey>,
    },
    /// Follows `configured`: what each owner may do, and the broker's least policy.
    Access {
        roles: serde_json::Value,
        policy: serde_json::Value,
    },
    Push {
        owner: String,
        serial: u64,
        digest: Option<Digest>,
        launch_digest: Option<String>,
        workloads: BTreeSet<String>,
        overlap_ms: u64,
        changed_secrets: BTreeSet<String>,
        given_back: BTreeSet<String>,
    },
    /// `serial` is that of the push that was returned to.
    Rollback {
        owner: String,
        serial: u64,
        digest: Option<Digest>,
        overlap_ms: u64,
        given_back: BTreeSet<String>,
    },
    SecretSet {
        owner: String,
        secret: String,
        awaits_push: bool,
    },
    Revocation {
        owner: String,
        subject: Subject,
    },
    RevocationLifted {
        owner: String,
        subject: Subject,
    },
    OwnerRefusal {
        key: PublicKey,
        address: String,
        check: String,
        message: String,
    },
    Admission {
        enclave: String,
        key: PublicKey,
        address: String,
        renewal: bool,
        workload: Option<String>,
        digest: Digest,
        mode: Mode,
        evidence: serde_json::Value,
        waivers: Vec<String>,
        receipts: ChainHead,
    },
    Release {
        enclave: String,
        serial: u64,
        secrets: BTreeSet<String>,
        lease_end: String,
        /// Renewals that change nothing are not logged while their leases end by then.
        #[serde(skip_serializing_if = "Option::is_none")]
        renewable_until: Option<String>,
    },
    /// `token` is a random id, by which `token_release` says who got it.
    Mint {
        secret: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        caller: Option<String>,
        token: String,
        #[serde(skip_deserializing)]
        by: &'static str,
        url: Option<String>,
        /// Whom a federated token vouches for.
        sub: Option<String>,
        expires: String,
    },
    TokenRelease {
        enclave: String,
        secret: String,
        token: String,
    },
    MintFailure {
        secret: String,
        check: String,
        message: String,
    },
    /// A refresh token is about to be sent. It is `in_doubt` if it has been sent before, and no answer was stored.
    Refresh {
        secret: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        caller: Option<String>,
        in_doubt: bool,
    },
    Login {
        owner: String,
        secret: String,
    },
    LoginLost {
        secret: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        caller: Option<String>,
        #[serde(skip_deserializing)]
        cause: &'static str,
    },
    /// A caller has given its own value of a `per_caller` secret, or has logged in for it.
    CallerSecretSet {
        enclave: String,
        caller: String,
        secret: String,
    },
    CallerSecretDeleted {
        enclave: String,
        caller: String,
        secret: String,
    },
    /// An enclave has got a caller's value, or this `token` of the caller's login.
    CallerSecretRelease {
        enclave: String,
        caller: String,
        secret: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        token: Option<String>,
    },
    /// A caller has had these deleted, which is all that was held for it.
    CallerForgotten {
        enclave: String,
        caller: String,
        secrets: BTreeSet<String>,
        volumes: BTreeSet<String>,
    },
    /// An owner has had them deleted.
    #[serde(rename = "caller_forgotten", skip_deserializing)]
    CallerForgottenByOwner {
        owner: String,
        caller: String,
        secrets: BTreeSet<String>,
        volumes: BTreeSet<String>,
    },
    /// An enclave has taken a lasting volume over, and has its key.
    VolumeOpened {
        enclave: String,
        volume: String,
        caller: String,
        volume_version: u64,
    },
    VolumeCommitted {
        enclave: String,
        volume: String,
        caller: String,
        volume_version: u64,
        root: String,
    },
    /// An owner lets the host say which version to go on from.
    VolumeAccepted {
        owner: String,
        volume: String,
        caller: String,
        volume_version: Option<u64>,
        root: Option<String>,
    },
    /// The version that the host then had.
    VolumeAdopted {
        enclave: String,
        volume: String,
        caller: String,
        volume_version: u64,
        root: Option<String>,
    },
    VolumeHandedOver {
        owner: String,
        volume: String,
        caller: String,
    },
    VolumeExported {
        owner: String,
        enclave: String,
        volume: String,
        caller: String,
        volume_version: u64,
    },
    VolumeDeleted {
        owner: String,
        volume: String,
        caller: String,
    },
    Refusal(Refusal),
    ApprovalRequested {
        id: String,
        enclave: String,
        caller: String,
        tool: String,
        rule: String,
        method: String,
        url: String,
        request: Digest,
    },
    ApprovalSettled {
        id: String,
        enclave: String,
        settlement: Settlement,
        owner: Option<String>,
    },
    SandboxStarted(Origin),
    CallStarted(Origin),
    CallsRefused {
        #[serde(flatten)]
        origin: Origin,
        check: String,
        count: u64,
    },
    /// A request that may change something is about to leave the gateway.
    Write {
        #[serde(flatten)]
        origin: Origin,
        /// From 1, for each enclave.
        number: u64,
        /// A server sends it under a `startup` rule, for no call and no caller.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        startup: bool,
        /// The other calls that a `session` server was working on. The request may be theirs.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        shared_with: Vec<u64>,
        upstream: String,
        method: String,
        host: String,
        path: String,
        secret: Option<String>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        other_secrets: Vec<String>,
    },
    /// What ties an enclave's key, and so its receipts, to the root. Written once for each enclave.
    Attestation {
        enclave: String,
        token: String,
        proof: Box<Proof>,
        lease_end: String,
    },
    /// The enclave has no call running, and has sent all its receipts.
    EnclaveFinished {
        enclave: String,
        receipts: ChainHead,
    },
    /// An enclave that had finished, after this many calls, has a lease again.
    EnclaveResumed {
        enclave: String,
        calls: u64,
        lease_end: String,
    },
    /// An enclave's connection ended before it had finished.
    EnclaveCutOff {
        enclave: String,
        reason: String,
        lease_end: String,
    },
    Denial {
        #[serde(flatten)]
        origin: Origin,
        check: String,
        subject: String,
        message: String,
    },
    Limit {
        #[serde(flatten)]
        origin: Origin,
        limit: String,
    },
    Drift {
        #[serde(flatten)]
        origin: Origin,
        message: String,
    },
    Receipt {
        enclave: String,
        receipt: Box<Receipt>,
        signed: Blob,
    },
    /// A receipt does not follow the one stored before it, or is not the one that was anchored.
    ReceiptGap {
        enclave: String,
        expected: ChainHead,
        found: ChainHead,
    },
}

/// The call that something happened in.
#[derive(Serialize, Deserialize)]
pub(crate) struct Origin {
    pub(crate) enclave: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) call: Option<u64>,
    pub(crate) caller: String,
    pub(crate) tool: String,
}
