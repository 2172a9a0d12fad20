//! What a caller and an enclave say to each other, over [`crate::tls::Purpose::Call`].
//!
//! The enclave speaks first, with [`ToCaller::Credentials`]. The caller checks them, perhaps sends a
//! [`FromCaller::Challenge`], and then says [`FromCaller::Hello`]. The enclave answers with [`ToCaller::Servers`], if it has
//! any, and [`ToCaller::Tools`]. It may say [`ToCaller::Refused`] in place of any of these, and shows new credentials at
//! any time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::deployment::Role;
use crate::evidence::Proof;
use crate::labels::Labels;
use crate::receipt::Denial;
use crate::{Blob, Failure, Secret, personal};

pub const MAX_INPUT_BYTES: usize = 16 << 20;
pub const MAX_OUTPUT_BYTES: usize = 64 << 20;
pub const MAX_FROM_CALLER_BYTES: usize = MAX_INPUT_BYTES + (64 << 10);
pub const MAX_TO_CALLER_BYTES: usize = 2 * MAX_OUTPUT_BYTES;
/// Also of an answer.
pub const MAX_QUESTION_BYTES: usize = 1 << 20;
/// How long one call's clock may stand still, in all, while its caller answers questions.
pub const THINKING_TIME: Duration = Duration::from_mins(10);

#[derive(Debug, Serialize, Deserialize)]
pub enum FromCaller {
    /// Once, before `Hello`. Answered with [`ToCaller::Evidence`].
    Challenge {
        nonce: [u8; 32],
    },
    /// Without a token, the caller is known by the connection's key. `labels` are those that its conversation has already.
    Hello {
        id_token: Option<Secret>,
        labels: Labels,
    },
    /// More that its conversation has, from elsewhere.
    Labels(Labels),
    /// A newer one, for the same person. Calls are refused once the last has expired.
    IdToken(Secret),
    /// Answered with [`ToCaller::Deployment`].
    Describe,
    Personal {
        id: u64,
        request: personal::Request,
    },
    /// `input` is JSON text. The caller picks an `id` that it has not used on this connection.
    Call {
        id: u64,
        tool: String,
        input: String,
    },
    /// A call that the caller could make at another enclave, so this one may [decline](Declined) it.
    Offer {
        id: u64,
        tool: String,
        input: String,
        placement: Placement,
    },
    Cancel {
        id: u64,
    },
    /// Answered with [`ToCaller::Pong`], so that a stalled link is noticed.
    Ping,
    /// To a [`ToCaller::Question`]: MCP's result as JSON text, or why there is none.
    Answer {
        question: u64,
        answer: Result<String, String>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToCaller {
    /// Sent again at each renewal.
    Credentials(Box<Credentials>),
    /// Bound to the caller's nonce and this connection's exporter.
    Evidence(Box<Proof>),
    /// The very bytes whose digest was measured.
    Deployment(Blob),
    Personal {
        id: u64,
        answer: Result<personal::Answer, Failure>,
    },
    /// The conversation's, sent at each change and before anything that could carry the data.
    Labels(Labels),
    /// This caller's tools.
    Tools(BTreeMap<String, ToolListing>),
    /// The connection is not served.
    Refused(Failure),
    Notice {
        id: u64,
        notice: Notice,
    },
    Finished {
        id: u64,
        result: Box<CallResult>,
    },
    Pong,
    /// What this caller may use of each server beside its tools.
    Servers(BTreeMap<String, ServerListing>),
    /// A server asks something for the call `id`. `params` is JSON text.
    Question {
        id: u64,
        question: u64,
        topic: Topic,
        params: String,
    },
    /// The answer is no longer wanted. The end of its call says the same.
    Withdrawn {
        id: u64,
        question: u64,
    },
    News {
        server: String,
        news: News,
    },
    /// Sent at each change, and before `Tools` if it is not [`Outlook::Serving`].
    Outlook(Outlook),
}

/// How long an enclave will go on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Outlook {
    #[default]
    Serving,
    /// A newer push has replaced its build.
    Retiring,
    /// It takes no calls, as it drains or has lost its lease.
    Declining,
    /// It is about to close this connection, so nothing more may be sent on it.
    Closing,
}

/// Why a caller with several enclaves has chosen this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Placement {
    /// It is this enclave's turn.
    Spread,
    /// The caller keeps its sessions and volumes here.
    Home,
}

impl Placement {
    pub const ALL: [Self; 2] = [Self::Spread, Self::Home];

    pub fn name(self) -> &'static str {
        match self {
            Self::Spread => "spread",
            Self::Home => "home",
        }
    }
}

/// Why an enclave did not take a call that another might. Such a call has not run, and never will there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Declined {
    Stopping,
    /// It has no lease.
    Unready,
    /// Its build's overlap may end before the call does. This and those below answer only a call with a [`Placement`].
    Retiring,
    /// Its build does not give the caller that tool.
    Missing,
    /// The call uses a session or a volume, and this is not the caller's home.
    Stateful,
}

impl Declined {
    pub const ALL: [Self; 5] = [Self::Stopping, Self::Unready, Self::Retiring, Self::Missing, Self::Stateful];

    pub fn name(self) -> &'static str {
        match self {
            Self::Stopping => "stopping",
            Self::Unready => "unready",
            Self::Retiring => "retiring",
            Self::Missing => "missing",
            Self::Stateful => "stateful",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Credentials {
    pub token: String,
    pub proof: Proof,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolListing {
    /// MCP's description of the tool, as JSON text.
    pub definition: String,
}

/// Each definition is MCP's, as JSON text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServerListing {
    pub instructions: Option<String>,
    /// By the server's own names for them.
    pub prompts: BTreeMap<String, String>,
    pub templates: Vec<String>,
    /// [`Role::name`] gives the name to call.
    pub roles: BTreeSet<Role>,
}

/// What a server may ask of the agent's side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Topic {
    Elicitation,
    Sampling,
    Roots,
}

impl Topic {
    pub const ALL: [Self; 3] = [Self::Elicitation, Self::Sampling, Self::Roots];

    pub fn method(self) -> &'static str {
        match self {
            Self::Elicitation => "elicitation/create",
            Self::Sampling => "sampling/createMessage",
            Self::Roots => "roots/list",
        }
    }
}

/// From a server that has served this connection, whether or not it is in a call now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum News {
    /// The resource with this URI has changed.
    Updated(String),
    ResourcesChanged,
    /// The user has finished at the address that the elicitation with this id gave.
    ElicitationComplete(String),
    /// A log message between calls.
    Notice(Notice),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolStatus {
    Starting,
    Ready,
    Failed,
    Stopped,
}

/// Whether a program's sandboxes are copied from a template.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TemplateStatus {
    pub used: bool,
    /// Why it is started afresh for each. This may quote the program.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// Word from a call that is still running.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Notice {
    Progress {
        progress: f64,
        total: Option<f64>,
        message: Option<String>,
    },
    /// `level` is one of MCP's, and `data` is JSON text.
    Log {
        level: String,
        logger: Option<String>,
        data: String,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CallResult {
    pub output: Blob,
    pub format: OutputFormat,
    /// The end of what the tool wrote to its standard error.
    pub diagnostics: Blob,
    pub denials: Vec<Denial>,
    /// How often each secret was masked, in responses and in what the tool wrote.
    pub masked: BTreeMap<String, u64>,
    pub failure: Option<Failure>,
    /// Absent only when the call was turned away before it took a place in the enclave.
    pub receipt: Option<CallReceipt>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declined: Option<Declined>,
}

impl From<Failure> for CallResult {
    fn from(failure: Failure) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OutputFormat {
    /// The tool's standard output.
    #[default]
    Bytes,
    /// An MCP `CallToolResult`, as JSON text.
    Mcp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallReceipt {
    /// See [`crate::receipt::Receipt::call`].
    pub call: u64,
    pub signed: Blob,
    /// Only the caller gets this, so that the broker cannot guess inputs or outputs from their digests.
    pub salt: Blob,
}
