//! The work on the log that nobody waits for: indexing it, and deleting what is archived. It is done in short commits,
//! by any broker, and goes on after a kill from wherever it was.

use super::index::{BLOCK, entries_of};
use super::uses::Uses;
use super::{StoreError, Transaction};
use crate::audit::Summary;

const BLOCKS_PER_COMMIT: u64 = 8;
const DELETIONS_PER_COMMIT: u64 = 4096;

impl Transaction<'_> {
    /// Does one step, and says how long the log must be for there to be another. That is 0 if one is due now.
    pub(crate) fn upkeep(&mut self) -> Result<u64, StoreError> {
        let (unindexed, unfilled) = (self.first_unindexed_block()?, (self.view.head.sequence + 1) / BLOCK);
        // Indexing comes first even for archived entries, as it finds the uses of secrets.
        let indexed = unfilled.min(unindexed + BLOCKS_PER_COMMIT).max(unindexed);
        (unindexed..indexed).try_for_each(|block| self.index_block(block))?;
        if indexed < unfilled || self.delete_archived(indexed)? {
            return Ok(0);
        }
        Ok(*entries_of(indexed).end())
    }

    /// Says whether there was anything to delete.
    fn delete_archived(&mut self, unindexed_block: u64) -> Result<bool, StoreError> {
        let archived = self.last_archived()?;
        let Some(oldest) = self.oldest_row()?.filter(|oldest| *oldest <= archived) else { return Ok(false) };
        let last = archived.min(oldest + DELETIONS_PER_COMMIT - 1);
        let mut uses = Uses::default();
        self.each_row(unindexed_block * BLOCK..=last, |_, line| uses.take(&Summary::of(line)))?;
        self.put_uses(uses)?;
        self.database.run("DELETE FROM log WHERE sequence <= $1", &[last.into()])?;
        self.forget_blocks_before((last + 1) / BLOCK).map(|()| true)
    }
}
