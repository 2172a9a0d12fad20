use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::is_default;

/// What a caller can call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    pub program: String,
    /// MCP's description of the tool: `name`, `inputSchema`, and any of `description`, `outputSchema` and the rest.
    /// For a server's tool or prompt, `name` is the server's own name for it. For [`Role::Read`] it holds the
    /// server's `resourceTemplates`.
    pub definition: Map<String, Value>,
    /// Each call waits for the owner's approval.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ask: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: Role,
}

impl Tool {
    pub fn new(program: &str, definition: Map<String, Value>) -> Self {
        Self { program: program.into(), definition, ask: false, role: Role::Tool }
    }
}

/// Which of MCP's requests a call stands for. All are granted, limited, revoked and recorded alike.
///
/// The input of a tool or a prompt is its arguments, and that of any other role the request's parameters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Tool,
    Prompt,
    List,
    Read,
    Subscribe,
    Unsubscribe,
    Complete,
    /// An HTTP request to an agent, which only the front door takes.
    Agent,
}

/// Follows a server's `__` in the name of what is no tool, so that no prefix of a tool's name matches it.
pub const NOT_A_TOOL: &str = "/";

impl Role {
    pub fn method(self) -> &'static str {
        match self {
            Self::Tool => "tools/call",
            Self::Prompt => "prompts/get",
            Self::List => "resources/list",
            Self::Read => "resources/read",
            Self::Subscribe => "resources/subscribe",
            Self::Unsubscribe => "resources/unsubscribe",
            Self::Complete => "completion/complete",
            Self::Agent => "agent",
        }
    }

    /// What follows the server's name and `__` in a call's name. Only tools and prompts have an `item`.
    pub fn local_name(self, item: &str) -> String {
        match self {
            Self::Tool => item.into(),
            Self::Prompt => format!("{NOT_A_TOOL}prompts/{item}"),
            _ => format!("{NOT_A_TOOL}{}", self.method()),
        }
    }

    pub fn name(self, server: &str, item: &str) -> String {
        format!("{server}__{}", self.local_name(item))
    }

    /// Clients make the other requests by themselves, so nobody is there to approve them or to answer a question.
    pub fn is_deliberate(self) -> bool {
        matches!(self, Self::Tool | Self::Prompt | Self::Read)
    }
}
