//! What an enclave and a broker say of volumes. A request is sent again, to any broker, until it is answered.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{BlockId, VolumeId};
use crate::{Failure, PublicKey, Secret};

/// One enclave's unanswered requests.
pub const MAX_WAITING: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Takes the volume over. `claim` rises with each opening, for each boot.
    Open { volume: String, caller: String, claim: u64 },
    /// Makes this root, which the host has stored, the next version.
    Commit(Turn, BlockId),
    /// Ends a [`Doubt`] that the owner has settled, with the root that the host has.
    Adopt(Turn, Option<BlockId>),
    /// Asks whether the turn still runs.
    Confirm(Turn),
    /// Spends the permit that an owner has left for this key.
    Export(PublicKey),
    /// The host has removed a deleted volume.
    Freed(VolumeId),
}

/// One enclave's sole right to write, until the next opening.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Turn {
    pub id: VolumeId,
    pub epoch: u64,
    pub claim: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Opened(Box<Opened>),
    Done,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Opened {
    pub id: VolumeId,
    pub volume: String,
    pub caller: String,
    pub key: Secret,
    pub epoch: u64,
    /// Absent before the first commit.
    pub root: Option<BlockId>,
    pub doubt: Option<Doubt>,
}

/// Why the broker's root may not be the one to go on from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Doubt {
    /// The broker's store went back, and no owner has said what to do.
    Restored,
    /// An owner takes the host's newest version, if that is no older than the broker's.
    TakeNewest,
    /// An owner takes this version.
    Take(u64),
    /// An owner takes this root. A version has several if a commit was cut short.
    TakeRoot(BlockId),
}

/// What a broker says unasked.
#[derive(Debug, Serialize, Deserialize)]
pub enum News {
    Lost {
        claim: u64,
        failure: Failure,
    },
    /// To be removed from the host.
    Deleted(VolumeId),
    /// All the keys that an owner has left a permit for.
    Exporters(BTreeSet<PublicKey>),
}
