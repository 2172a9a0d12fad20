//! What is held for one caller alone, and what that caller can ask about it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Secret;

pub const MAX_VALUE_BYTES: usize = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answered with [`Answer::Secrets`].
    List,
    Set {
        secret: String,
        value: Secret,
    },
    Unset {
        secret: String,
    },
    /// Deletes the caller's secrets and volumes.
    Forget,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Done,
    /// For each `per_caller` secret in the caller's reach, whether it has a value.
    Secrets(BTreeMap<String, bool>),
}
