//! What an owner and a broker say to each other, over [`crate::tls::Purpose::Owner`].
//!
//! The broker speaks first: `Ok(())`, or a failure for a key that is no owner's. Then each [`Request`] gets a
//! `Result<Response, Failure>`. No response has a place for a secret.

pub mod log;

mod granted;
mod releases;
mod roles;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use strongroom_attestation::Policy;

pub use self::granted::{Change, Fact, Granted, Section};
pub use self::releases::{
    Forecast, NewValue, PastPush, Rollback, RolledBack, SecretSet, SecretStatus, SetSecret, WouldRefuse,
};
pub use self::roles::{Action, Role, Whoami};
use crate::admission::{ApprovalRequest, Subject, Verdict};
use crate::boot::{Mode, Platform, Reference};
use crate::call::{TemplateStatus, ToolStatus};
use crate::checkpoint::Checkpoint;
use crate::deployment::Issuer;
pub use crate::minting::MintedStatus;
use crate::minting::{Authorization, LoginPage, Minted, Recipe};
use crate::sealed::owner as volumes;
use crate::{Blob, Digest, PublicKey, Secret};

pub const MAX_REQUEST_BYTES: usize = 24 << 20;
pub const MAX_RESPONSE_BYTES: usize = 128 << 20;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Whoami,
    /// The names of this owner's deployments, each with the serial of its newest push.
    List,
    Status {
        deployment: String,
    },
    /// What the current build and the newest push grant.
    Granted {
        deployment: String,
    },
    Pushes {
        deployment: String,
    },
    /// The answer is held back for up to 20 s while [`Watched::mark`] would be `seen`.
    Watch {
        seen: Option<Digest>,
    },
    Push(Box<Push>),
    Rollback(Rollback),
    SetSecret(Box<SetSecret>),
    Revoke {
        deployment: String,
        subject: Subject,
        undo: bool,
    },
    /// Lets a restored deployment release again.
    Resume {
        deployment: String,
    },
    Settle {
        id: String,
        approve: bool,
    },
    Login(Box<Login>),
    Volumes {
        deployment: String,
        request: volumes::Request,
    },
    /// Deletes all that is held for one caller, as the caller itself can.
    Forget {
        deployment: String,
        caller: String,
    },
    /// With `wait`, the answer is held back for a while if there is no new entry.
    Log {
        after: u64,
        wait: bool,
    },
    Audit(Box<log::Request>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response {
    Whoami(Whoami),
    List(BTreeMap<String, u64>),
    Status(Box<Status>),
    Granted(Vec<Granted>),
    /// Newest first.
    Pushes(Vec<PastPush>),
    Watched(Watched),
    Pushed(Box<Pushed>),
    RolledBack(Box<RolledBack>),
    SecretSet(SecretSet),
    /// False if it stood so already.
    Revoked(bool),
    /// False if it did not wait for that.
    Resumed(bool),
    Settled(Box<Approval>),
    LoggedIn(LoggedIn),
    Volumes(Vec<volumes::Listed>),
    Forgotten(Forgotten),
    Log(Box<Page>),
    Audit(Box<log::Response>),
}

/// What was held for a caller.
#[derive(Debug, Serialize, Deserialize)]
pub struct Forgotten {
    /// As the log spells it.
    pub caller: String,
    pub secrets: BTreeSet<String>,
    pub volumes: BTreeSet<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Watched {
    /// Changes when any of `deployments` does.
    pub mark: Digest,
    pub deployments: BTreeMap<String, Activity>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Activity {
    /// Changes with each push, rollback, new value, revocation and hold, and when a request begins or ceases to wait.
    /// Calls and leases leave it as it is.
    pub mark: Digest,
    /// The requests that wait for approval.
    pub waiting: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Push {
    pub name: String,
    pub serial: u64,
    /// How long the builds of earlier pushes are still admitted.
    pub overlap_ms: u64,
    /// How long ago the manifest was last edited, so that the two clocks need not agree. With 0 the push may give back
    /// anything that earlier ones removed.
    pub manifest_age_ms: u64,
    pub build: Option<Arc<Build>>,
    /// The manifest's `[policy]`.
    pub policy: Option<Policy>,
    pub workloads: BTreeMap<String, Arc<Workload>>,
    pub secrets: BTreeMap<String, Arc<Secret>>,
    /// The secrets that the broker mints. No name is in `secrets` too.
    pub minted: BTreeMap<String, Minted>,
    pub terms: Terms,
    /// Every value and credential is empty, and stands for the one that the broker holds.
    pub keep_secrets: bool,
    /// Accepts a value that `secret set` has replaced.
    pub give_back: bool,
    /// The broker answers as it would, and stores nothing.
    pub dry_run: bool,
}

/// Has the broker redeem an authorization code, so that the refresh token is never anywhere else.
#[derive(Serialize, Deserialize)]
pub struct Login {
    pub deployment: String,
    pub secret: String,
    /// As the owner's manifest has it. A code is sent to no other service than the one that it was asked of.
    pub recipe: Recipe,
    pub authorization: Authorization,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LoggedIn {
    /// When the login ends, if the provider gave no refresh token and its access token expires.
    pub ends: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Build {
    pub reference: Reference,
    /// The bytes that the reference names. The broker reads from them what is granted, and does not keep them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deployment: Option<Blob>,
    /// Without those in `per_caller`.
    pub secrets: BTreeSet<String>,
    /// Each with where callers log in, if the broker mints it.
    #[serde(default)]
    pub per_caller: BTreeMap<String, Option<LoginPage>>,
    /// The secrets that its gateway masks.
    pub masked: BTreeSet<String>,
    pub callers: BTreeMap<String, PublicKey>,
    /// The tables of `[callers]` that have an `oidc`.
    #[serde(default)]
    pub people: BTreeMap<String, People>,
    /// The tools of each table of callers, and of each agent [as a grantee](crate::deployment::as_grantee).
    pub granted: BTreeMap<String, BTreeSet<String>>,
    /// With its servers.
    pub tools: BTreeSet<String>,
    /// The lasting ones. Each caller has its own copy.
    #[serde(default)]
    pub volumes: BTreeSet<String>,
}

impl Build {
    pub fn caller_with(&self, key: &PublicKey) -> Option<&String> {
        self.callers.iter().find_map(|(name, own)| (own == key).then_some(name))
    }

    pub fn tools_of(&self, caller: &str) -> &BTreeSet<String> {
        static NONE: BTreeSet<String> = BTreeSet::new();
        self.granted.get(caller).unwrap_or(&NONE)
    }
}

/// Those whom an issuer vouches for, to one audience and with these claims.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct People {
    pub issuer: String,
    pub audience: String,
    /// Each claim's values, as JSON.
    pub claims: BTreeMap<String, BTreeSet<String>>,
}

impl People {
    pub fn include(&self, others: &Self) -> bool {
        let is_met = |(claim, values)| others.claims.get(claim).is_some_and(|theirs| theirs.is_subset(values));
        self.issuer == others.issuer && self.audience == others.audience && self.claims.iter().all(is_met)
    }
}

impl From<&Issuer> for People {
    fn from(Issuer { url, audience, claims, .. }: &Issuer) -> Self {
        let claims =
            claims.iter().map(|(claim, values)| (claim.clone(), values.iter().map(Value::to_string).collect()));
        Self { issuer: url.clone(), audience: audience.clone(), claims: claims.collect() }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Workload {
    pub policy: Policy,
    pub secrets: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Terms {
    pub lease_ms: u64,
    pub max_calls: u64,
    pub max_requests: u64,
    /// 0 where no owner can answer.
    pub approval_timeout_ms: u64,
}

impl Default for Terms {
    fn default() -> Self {
        Self { lease_ms: 300_000, max_calls: 100_000, max_requests: 1_000_000, approval_timeout_ms: 300_000 }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Pushed {
    pub changed_secrets: BTreeSet<String>,
    /// What an earlier push had removed, in words.
    pub given_back: BTreeSet<String>,
    /// Connected enclaves that had not taken the push when the broker stopped waiting for them.
    pub behind: Vec<String>,
    /// See [`Status::restored`].
    pub restored: bool,
    pub revoked: BTreeSet<Subject>,
    pub changes: Vec<Change>,
    /// The broker has no description of one of the two builds, so `changes` lists all that it knows to be granted.
    pub uncompared: bool,
    /// Only for a dry run.
    pub forecast: Option<Forecast>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub name: String,
    /// Who first pushed it, or first gave it a secret.
    pub owner: Option<String>,
    /// The store was restored, and nothing is released until an owner resumes this deployment.
    pub restored: bool,
    /// Lasting volumes that do not open after a restore, until an owner accepts the host's version.
    #[serde(default)]
    pub volumes_in_doubt: usize,
    pub emulated: bool,
    /// Of the newest push, also after a rollback. It is 0 before the first.
    pub serial: u64,
    pub pushed: String,
    pub releases: Vec<ReleaseStatus>,
    pub secrets: BTreeSet<String>,
    /// For each of `secrets`, and for those that wait for a push.
    pub secret_status: BTreeMap<String, SecretStatus>,
    /// Those of the newest push's secrets that the broker mints.
    #[serde(default)]
    pub minted: BTreeMap<String, MintedStatus>,
    /// Its `per_caller` secrets, each with how many callers have a value.
    #[serde(default)]
    pub per_caller: BTreeMap<String, usize>,
    pub revoked: BTreeSet<Subject>,
    pub enclaves: Vec<EnclaveStatus>,
    /// The latest enclaves whose record is not whole.
    #[serde(default)]
    pub unfinished: Vec<Unfinished>,
    #[serde(default)]
    pub unlisted_unfinished: u64,
    /// Those that will time out first. An owner who may not settle them only has them counted.
    pub approvals: Vec<Approval>,
    pub unlisted_approvals: usize,
    /// The latest, newest first.
    pub refusals: Vec<TimedRefusal>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReleaseStatus {
    pub serial: u64,
    pub digest: Option<Digest>,
    pub launch_digest: Option<String>,
    pub mode: Option<Mode>,
    pub workloads: BTreeSet<String>,
    pub retires: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct EnclaveStatus {
    pub id: String,
    pub state: EnclaveState,
    pub workload: Option<String>,
    pub digest: Digest,
    pub mode: Mode,
    pub serial: u64,
    /// The broker that it is connected to.
    pub broker: Option<String>,
    pub admitted: String,
    pub lease_end: String,
    pub receipts: u64,
    pub tools: BTreeMap<String, ToolStatus>,
    /// Of the programs that may have one, once the enclave has tried to make it.
    #[serde(default)]
    pub templates: BTreeMap<String, TemplateStatus>,
    /// Absent once its lease is over, and after a restore until it attests again.
    pub evidence: Option<EnclaveEvidence>,
}

/// What its latest evidence showed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EnclaveEvidence {
    pub platform: Platform,
    /// The token's `ear_attester_claims`: `product`, `measurement`, `chip_id`, `reported_tcb` and others.
    pub claims: Value,
    /// What the report and the quote are each worth, in words.
    pub report: String,
    pub quote: String,
    /// The checks that it failed, and that its policy waives.
    pub waivers: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EnclaveState {
    Connected,
    /// Its lease still runs.
    Disconnected,
    Revoked,
    Expired,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TimedRefusal {
    pub time: String,
    /// Absent if the enclave named no deployment that the broker knows.
    pub deployment: Option<String>,
    #[serde(flatten)]
    pub refusal: Refusal,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Page {
    pub entries: Vec<(u64, String)>,
    /// Of the newest entry in the log, which may be on a later page.
    pub checkpoint: Checkpoint,
}

/// Why an enclave was not admitted, in full. The enclave itself learns only `check`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub enclave: String,
    pub address: String,
    pub check: String,
    pub message: String,
    /// Refusals since the last one logged that came too fast to be logged themselves.
    pub unlogged: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Settlement {
    Approved,
    Denied,
    TimedOut,
    Withdrawn,
}

/// A request that waits for the owner, or did.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    pub deployment: String,
    pub enclave: PublicKey,
    pub request: ApprovalRequest,
    pub deadline_ms: u64,
    pub settlement: Option<Settlement>,
}

impl Approval {
    /// What the owner types. It follows from the enclave and the exact request, so it can approve nothing else.
    pub fn id(&self) -> String {
        hex::encode(&Digest::of_parts([&self.enclave.0[..], &self.request.digest().0]).0[..12])
    }

    pub fn verdict(&self) -> Option<Verdict> {
        self.settlement.map(|settlement| match settlement {
            Settlement::Approved => Verdict::Approved,
            Settlement::Denied | Settlement::Withdrawn => Verdict::Denied,
            Settlement::TimedOut => Verdict::TimedOut,
        })
    }
}

/// An enclave whose record is not whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unfinished {
    pub enclave: String,
    pub deployment: String,
    pub ending: Ending,
    pub lease_end: String,
    pub calls_without_receipt: Vec<LostCalls>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// It lost its connection without finishing. Its lease still runs, so it may come back.
    CutOff,
    /// Its lease is over, and it never finished.
    Unclean,
    /// It finished, and the log lacks receipts all the same, as after a restore.
    Finished,
}

/// One call, or a run of calls of which only the numbers are known.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LostCalls {
    pub call: u64,
    pub last_call: u64,
    pub caller: Option<String>,
    pub tool: Option<String>,
    /// How many `write` entries the call has.
    pub writes: Option<u64>,
}
