//! Lasting volumes as the host stores them: sealed blocks, under a version that the broker holds.

mod blocks;
mod cipher;
mod host;
mod removal;
mod store;
mod survey;

pub(crate) use blocks::Blocks;
pub(crate) use removal::free_deleted;
pub(crate) use store::Store;
pub(crate) use strongroom_protocol::sealed::BlockId;

pub(crate) const MAX_BLOCK_BYTES: usize = 4 << 20;
pub(crate) const MAX_ROOT_BYTES: usize = 4096;
