use serde::{Deserialize, Serialize};

use crate::Check;

/// Why something did not happen, in the form that crosses processes and reaches the user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub check: Check,
    /// The cause and the remedy.
    pub message: String,
}

/// The discriminants are the command line's exit codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// The tool failed or hit a limit.
    Tool = 1,
    /// Bad usage or unreadable input.
    Usage = 2,
    Refused = 3,
    /// Something needed is missing, down or busy.
    Unavailable = 4,
}

impl Failure {
    pub fn new(kind: FailureKind, check: Check, message: impl ToString) -> Self {
        Self { kind, check, message: message.to_string() }
    }

    pub fn tool(check: Check, message: impl ToString) -> Self {
        Self::new(FailureKind::Tool, check, message)
    }

    pub fn usage(check: Check, message: impl ToString) -> Self {
        Self::new(FailureKind::Usage, check, message)
    }

    pub fn refused(check: Check, message: impl ToString) -> Self {
        Self::new(FailureKind::Refused, check, message)
    }

    pub fn unavailable(check: Check, message: impl ToString) -> Self {
        Self::new(FailureKind::Unavailable, check, message)
    }
}
