use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::is_default;

/// What a caller can call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    pub program: String,
    /// MCP's description of the tool: `name`, `inputSchema`, and any of `description`, `outputSchema` and the rest.
    /// For a server's tool, `name` is the server's own name for it.
    pub definition: Map<String, Value>,
    /// Each call waits for the owner's approval.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ask: bool,
}

impl Tool {
    pub fn new(program: &str, definition: Map<String, Value>) -> Self {
        Self { program: program.into(), definition, ask: false }
    }
}
