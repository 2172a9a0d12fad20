use serde::{Deserialize, Serialize};
use strongroom_protocol::Blob;
use strongroom_protocol::evidence::Proof;
use strongroom_protocol::receipt::Branch;

/// The JSON `receipt` of a call: all that is needed to check it back to the root, offline.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bundle {
    pub version: u32,
    pub signed: Blob,
    pub salt: Blob,
    pub token: String,
    pub proof: Proof,
    /// For a request to an agent: the receipts of the calls that the agent made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Branch>,
}

impl Bundle {
    pub const VERSION: u32 = 1;
}
