use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// How the runtime talks to an MCP server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Transport {
    #[default]
    Stdio,
    /// Through the gateway, to the upstream that has the server's name. There is no sandbox.
    Remote {
        endpoint: HttpEndpoint,
        /// The secret of its `auth` that `strongroom login` supplies, to name when the server refuses it.
        login: Option<String>,
    },
    /// To a port on the loopback interface of the server's own sandbox.
    Listening { endpoint: HttpEndpoint, port: u16 },
}

impl Transport {
    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Remote { .. })
    }
}

/// Where a server takes MCP over HTTP.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HttpEndpoint {
    /// For the `Host` header.
    pub authority: String,
    /// The path and the query.
    pub target: String,
    pub headers: BTreeMap<String, String>,
    /// Unset, one is tried and then the other.
    pub dialect: Option<Dialect>,
}

/// MCP's two transports over HTTP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dialect {
    /// Streamable HTTP, since revision 2025-03-26.
    Http,
    /// HTTP with SSE, of revision 2024-11-05.
    Sse,
}
