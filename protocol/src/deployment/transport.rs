use serde::{Deserialize, Serialize};

/// How the runtime talks to an MCP server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Transport {
    #[default]
    Stdio,
}
