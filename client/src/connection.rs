//! The connection file: what an agent needs to find an enclave and to know it. It holds no secret.

use serde::{Deserialize, Serialize};
use strongroom_protocol::boot::Mode;
use strongroom_protocol::{Digest, PublicKey};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Connection {
    pub version: u32,
    /// Launchers, as `host:port`. Their order does not count.
    pub addresses: Vec<String>,
    pub broker_keys: Vec<PublicKey>,
    /// The deployment's name.
    pub name: String,
    pub mode: Mode,
    /// When set, only this very deployment is accepted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
}

impl Connection {
    pub const VERSION: u32 = 1;
}
