//! An HTTP server that the enclave hosts. It is granted, revoked and recorded as a tool of the same name.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// Where an agent finds its tools, on its sandbox's own loopback interface.
pub const TOOLS_PORT: u16 = 49151;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    pub argv: Vec<String>,
    pub lifetime: AgentLifetime,
    /// With the agents that it may call.
    pub tools: BTreeSet<String>,
    pub port: u16,
    /// A path that answers `GET` with 2xx when it is well.
    pub health: Option<String>,
    pub idle_ms: u64,
    /// How many it may have at once.
    pub sandboxes: u32,
    /// For one request, at every depth.
    pub max_calls: u32,
    /// The longest chain of agents that begins with this one.
    pub max_depth: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentLifetime {
    #[default]
    Caller,
    Request,
}

/// An agent's name where callers' names stand, as in [`crate::admission::Subject::Grant`]. No caller has it.
pub fn as_grantee(agent: &str) -> String {
    format!("agent:{agent}")
}
