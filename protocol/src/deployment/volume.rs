//! Files that outlast a sandbox.

use serde::{Deserialize, Serialize};

use crate::Digest;

/// Each caller has its own copy, unless it is a folder of this machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Volume {
    pub keeping: Keeping,
    pub size: u64,
    /// An archive of its first content.
    pub from: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Keeping {
    /// In the enclave's memory, until it ends.
    Session,
    /// Also sealed, and stored by the host.
    Lasting,
    /// This absolute path, for `process` mode only.
    Folder(String),
}
