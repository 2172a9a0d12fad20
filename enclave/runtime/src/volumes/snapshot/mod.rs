//! A tree of files as sealed blocks: how it is written, restored and exported.

mod export;
mod index;
mod restore;
mod scan;
mod stock;
mod untouched;

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use strongroom_protocol::deployment;

use crate::labels::Carrier;
use crate::sealed::{BlockId, Store};
pub(crate) use export::export;
pub(super) use index::Index;
use stock::Stock;
use untouched::Untouched;

/// What is known of the stored version, so that the next writes only what differs.
pub(super) struct Snapshot {
    stock: Stock,
    untouched: Untouched,
    root: Option<Vec<u8>>,
}

impl Snapshot {
    pub(super) fn new(store: &Arc<Store>) -> Self {
        Self {
            stock: Stock::new(store.clone()),
            untouched: Untouched::new(),
            root: store.blocks().root().map(Vec::from),
        }
    }

    pub(super) fn restore(&mut self, top: BorrowedFd<'_>, index: &Index, store: &Arc<Store>) -> io::Result<()> {
        restore::run(top, index, store, &mut self.stock)
    }

    pub(super) fn block_ids(&self) -> impl Iterator<Item = BlockId> {
        self.stock.block_ids()
    }

    /// Writes the blocks that are new. Returns the new root, if it differs, and the blocks that only the old one needs.
    pub(super) fn write(
        &mut self,
        top: BorrowedFd<'_>,
        declared: &deployment::Volume,
        labels: &Carrier,
    ) -> io::Result<Option<(Vec<u8>, Vec<BlockId>)>> {
        let entries = scan::run(top, declared, &mut self.stock, &mut self.untouched)?;
        // Read after the files, so that they cover all that is stored.
        let (root, needed) = index::write(entries, labels.labels(), &mut self.stock)?;
        let unneeded = self.stock.keep_only(&needed);
        let is_same = self.root.as_ref() == Some(&root) && unneeded.is_empty();
        self.root = Some(root.clone());
        Ok((!is_same).then_some((root, unneeded)))
    }
}
