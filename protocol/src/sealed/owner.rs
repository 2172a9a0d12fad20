//! An owner's requests about volumes. No answer has a place for a key or for content: an export comes from an enclave.

use serde::{Deserialize, Serialize};

use super::broker::Doubt;
use super::{BlockId, VolumeId};
use crate::{Blob, Failure, PublicKey};

pub const MAX_PIECE_BYTES: usize = 256 << 10;

/// Each is answered with the volumes that it concerned.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    List,
    /// Lets the holder of `key` read the volume from an enclave, once and soon.
    Permit {
        which: Which,
        key: PublicKey,
    },
    Delete(Which),
    /// Goes on from this root or version at the host, or else from its newest.
    Accept {
        which: Which,
        version: Option<u64>,
        root: Option<BlockId>,
    },
    /// Goes on from the host's newest version of each volume that a restore has left in doubt.
    AcceptAll,
    /// Gives the volume to the key that has its caller's name now.
    HandOver(Which),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Which {
    pub volume: String,
    /// May be left out if only one caller has a copy.
    pub caller: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listed {
    pub id: VolumeId,
    pub volume: String,
    pub caller: String,
    pub version: u64,
    pub committed: Option<String>,
    /// The id of the enclave that opened it last.
    pub enclave: Option<String>,
    pub doubt: Option<Doubt>,
    /// The newest push gives its caller's name to another key.
    pub has_new_key: bool,
    /// False only for a deleted volume that a host has removed.
    pub is_stored: bool,
}

/// What an enclave sends to the holder of a permit, after [`crate::call::ToCaller::Credentials`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Piece {
    /// Of a tar archive.
    Data(Blob),
    /// With the version that was sent.
    End(Result<u64, Failure>),
}
