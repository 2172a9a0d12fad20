//! What an enclave and a broker say to each other, over [`crate::tls::Purpose::Admission`].
//!
//! The broker speaks first, with a [`FromBroker::Challenge`]. The enclave answers each challenge with
//! [`FromEnclave::Attest`] and gets a lease or a refusal. It keeps the connection, and asks to renew before the lease
//! ends. The broker may also challenge unasked, which is how a rotated secret arrives.
//!
//! The tokens of minted secrets follow each lease in messages of their own, so that no token service can hold one up.
//!
//! An enclave that was admitted once and is refused now may still hand in its record, for a short while.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::call::{TemplateStatus, ToolStatus};
use crate::evidence::Evidence;
pub use crate::minting::Token;
use crate::personal::broker as personal;
use crate::receipt::{ChainHead, Denial};
use crate::sealed::broker as volumes;
use crate::{Blob, Check, Digest, Failure, FailureKind, Secret};

/// Bounds an enclave's messages, of which evidence with its event log and a request for approval are the largest.
pub const MAX_FROM_ENCLAVE_BYTES: usize = 2 << 20;
pub const MAX_FROM_BROKER_BYTES: usize = 20 << 20;
/// The largest body that can wait for approval, as the owner is shown all of it.
pub const MAX_APPROVAL_BODY_BYTES: usize = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub enum FromEnclave {
    Attest(Box<Attestation>),
    /// Asks for a new challenge.
    Renew,
    /// The newest lease is in force, so a push that waits for this enclave may return.
    Applied,
    /// Signed receipts in order. They are sent again, to any broker, until they are acknowledged.
    Receipts(Vec<Blob>),
    /// In order, and sent again in the same way.
    Writes(Vec<Write>),
    Events(Vec<Event>),
    /// The enclave has stopped, or lost its lease. No call runs, and every receipt up to this one has been sent.
    Finished(ChainHead),
    Ask(Box<ApprovalRequest>),
    /// The call that asked has ended, so the request no longer waits.
    Withdraw {
        id: u64,
    },
    /// Sent at each change.
    Tools(BTreeMap<String, ToolStatus>),
    /// Likewise.
    Templates(BTreeMap<String, TemplateStatus>),
    Volume {
        id: u64,
        request: volumes::Request,
    },
    /// Those that it has from earlier connections, so that it hears when they end.
    Turns(Vec<volumes::Turn>),
    Personal {
        id: u64,
        request: Arc<personal::Request>,
    },
    /// Asks for [`FromBroker::PersonalNews`]: all after this mark, or else from now on.
    FollowCallers(Option<u64>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromBroker {
    Challenge {
        nonce: [u8; 32],
    },
    Lease(Box<Lease>),
    /// An unverified peer learns only the check's name. `Refused` ends its lease; `Unavailable` asks it to try again.
    Refused {
        kind: FailureKind,
        check: Check,
    },
    Revoked(Subject),
    /// The newest token of one of [`Lease::minted`], or why there is no newer one.
    Minted {
        secret: String,
        token: Result<Token, Failure>,
    },
    /// Every receipt up to this sequence number is stored.
    Acknowledged {
        sequence: u64,
    },
    /// Every write up to this sequence number is durably in the log.
    Recorded {
        sequence: u64,
    },
    /// The answer to [`FromEnclave::Finished`], once that is in the log.
    Finished,
    Answer {
        id: u64,
        request: Digest,
        verdict: Verdict,
    },
    Volume {
        id: u64,
        answer: Result<volumes::Answer, Failure>,
    },
    VolumeNews(volumes::News),
    Personal {
        id: u64,
        answer: Result<personal::Answer, Failure>,
    },
    PersonalNews(personal::News),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Attestation {
    /// The deployment's name and digest tell the broker which reference values to hold the evidence to.
    pub name: String,
    pub deployment: Digest,
    pub evidence: Evidence,
    /// The newest receipt, for the broker to anchor.
    pub receipts: ChainHead,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Lease {
    /// See [`crate::token`].
    pub token: String,
    /// The broker's time, in milliseconds since 1970.
    pub now_ms: u64,
    pub duration_ms: u64,
    /// The host can stall the guest's clock, so a lease also ends after this much work.
    pub max_calls: u64,
    pub max_requests: u64,
    /// The broker keeps each request's deadline. This bounds the wait while no broker can be heard.
    pub approval_timeout_ms: u64,
    pub secrets: BTreeMap<String, Secret>,
    /// The secrets that come as tokens, each with a number that changes when a push changes how it is minted.
    pub minted: BTreeMap<String, u64>,
    /// The secrets of which each caller has its own value. Those are asked for when a call needs one.
    pub per_caller: BTreeSet<String>,
    /// The secrets, callers and tools that stand revoked.
    pub revoked: BTreeSet<Subject>,
    /// For each of its secrets that was ever revoked, a mark that changes at each revocation. A holder that sees a new mark
    /// has missed a revocation, and ends all that began with an earlier value.
    pub revocation_marks: BTreeMap<String, u64>,
    /// The certificate table that the evidence was checked with, so that receipts verify offline.
    pub certificates: Blob,
}

impl Lease {
    /// Of all its secrets, of whatever kind.
    pub fn secret_names(&self) -> impl Iterator<Item = &String> {
        self.secrets.keys().chain(self.minted.keys()).chain(&self.per_caller)
    }
}

/// What a revocation names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Secret(String),
    Caller(String),
    Tool(String),
    /// By [`crate::PublicKey::id`].
    Enclave(String),
    Deployment(String),
    /// One caller's use of one tool, which a newer push took away. Only a broker makes it.
    Grant {
        caller: String,
        tool: String,
    },
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Secret(name) => write!(f, "secret `{name}`"),
            Self::Caller(name) => write!(f, "caller `{name}`"),
            Self::Tool(name) => write!(f, "tool `{name}`"),
            Self::Enclave(name) => write!(f, "enclave `{name}`"),
            Self::Deployment(name) => write!(f, "deployment `{name}`"),
            Self::Grant { caller, tool } => write!(f, "caller `{caller}`'s use of tool `{tool}`"),
        }
    }
}

/// A request under an `ask` rule, exactly as it will be sent, less its credential.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApprovalRequest {
    /// Used once by each enclave.
    pub id: u64,
    pub caller: String,
    pub tool: String,
    pub upstream: String,
    pub rule: String,
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body: Blob,
}

impl ApprovalRequest {
    /// An answer counts only for the request with this digest.
    pub fn digest(&self) -> Digest {
        Digest::of(&crate::wire::encode(self))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Approved,
    Denied,
    TimedOut,
}

/// A request that may change something, or a database login, which the gateway is about to send.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Write {
    /// From 1, for each boot.
    pub sequence: u64,
    /// See [`crate::receipt::Receipt::call`].
    pub call: u64,
    /// See [`crate::receipt::UpstreamRequest::shared_with`]. If their tools differ, `tool` is the server.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shared_with: Vec<u64>,
    pub caller: String,
    pub tool: String,
    pub upstream: String,
    pub method: String,
    pub host: String,
    /// Without the query.
    pub path: String,
    /// The secrets that go with it.
    pub secrets: Vec<String>,
}

/// Something for the audit log that should not wait for its call's receipt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// See [`crate::receipt::Receipt::call`]. Absent for what happens outside a call.
    pub call: Option<u64>,
    pub caller: String,
    pub tool: String,
    pub what: EventKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    /// A call has begun in a sandbox of its own.
    SandboxStarted,
    /// A call has begun in the sandbox that its session already had.
    CallStarted,
    /// This many calls were turned away by this check, before they took a place. They have no receipts.
    CallsRefused {
        check: Check,
        count: u64,
    },
    /// A request, a name or a system call.
    Denied(Denial),
    LimitHit(Check),
    /// A sandbox no longer had the settings or processes that it should, and was ended.
    Drift(String),
}
