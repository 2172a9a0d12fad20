//! Which requests wait for approval, without opening any of them.

use std::collections::{BTreeMap, BTreeSet};

use super::{StoreError, Transaction};

impl Transaction<'_> {
    /// By deployment.
    pub(crate) fn waiting_ids(&mut self) -> Result<BTreeMap<String, BTreeSet<String>>, StoreError> {
        let statement = "SELECT deployment, id FROM approvals WHERE waiting = 1 AND deadline > $1";
        let mut all = BTreeMap::<_, BTreeSet<_>>::new();
        for mut row in self.database.run(statement, &[self.now_ms.into()])? {
            all.entry(row.text()?).or_default().insert(row.text()?);
        }
        Ok(all)
    }
}
