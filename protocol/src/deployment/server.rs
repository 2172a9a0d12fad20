//! An MCP server behind the enclave.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Transport, is_default};
use crate::Digest;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Server {
    /// Empty for a remote server.
    pub argv: Vec<String>,
    pub lifetime: Lifetime,
    /// The [`crate::listing::digest`] of each tool that it must list.
    pub pinned: BTreeMap<String, Digest>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub transport: Transport,
    /// Its listing was made for a client that has roots and answers questions, so it is greeted by one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interactive: bool,
    /// What it tells agents about itself, as the lock pins it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// It is started only to be asked what it offers, which is then each call's output.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trial: bool,
    /// It may ask the agent's model for a completion.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sampling: bool,
    /// The built-in Python with a session. `argv` is its interpreter, and then the modules that it may not import.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notebook: bool,
}

/// How long a server's sandbox lasts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lifetime {
    #[default]
    Call,
    /// As long as one caller's connection.
    Session,
}
