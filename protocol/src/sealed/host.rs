//! What a guest asks of its host's storage. A connection carries one [`Request`], and each answer is a
//! `Result<Reply, String>`.

use serde::{Deserialize, Serialize};

use super::{BlockId, VolumeId};

/// Of a block as it is stored.
pub const MAX_STORED_BYTES: usize = (4 << 20) + (8 << 10);
/// So that a message stays within [`crate::relay::MAX_MESSAGE_BYTES`].
pub const NAMES_PER_MESSAGE: usize = 512;
/// Of one volume. A longer list is cut short.
pub const MAX_LISTED: usize = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    pub volume: VolumeId,
    pub action: Action,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Action {
    /// This many bytes follow. Once a root is done, it and all blocks that were done before it outlast a power cut.
    Put {
        block: BlockId,
        size: usize,
    },
    Get(BlockId),
    List,
    Remove(Vec<BlockId>),
    /// Removes the whole volume.
    Erase,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// This many bytes follow. A block that is too large is cut after one byte more than the limit.
    Found(usize),
    Missing,
    /// More follow, until `Done`.
    Names(Vec<BlockId>),
}
