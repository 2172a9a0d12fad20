//! A store that went back to an earlier state may lack a revocation, so it releases nothing until owners have reviewed it.

use super::{StoreError, Transaction};
use crate::audit::Event;
use crate::grants::Grants;

impl Transaction<'_> {
    pub(super) fn mark_restored(&mut self) -> Result<(), StoreError> {
        for (name, grants) in self.catalog().iter() {
            let mut grants = Grants::clone(grants);
            grants.restored = true;
            self.lose_unknown_logins(&grants)?;
            self.put_deployment(name, grants)?;
        }
        self.lose_rotating_logins()?;
        self.doubt_volumes()?;
        self.view.head.restored = true;
        self.record(None, Event::Restored)
    }

    pub(crate) fn resume(&mut self, name: &str, mut grants: Grants, owner: String) -> Result<(), StoreError> {
        grants.resume();
        self.put_deployment(name, grants)?;
        self.view.head.restored = self.view.catalog.iter().any(|(_, grants)| grants.restored);
        self.record(Some(name), Event::Resumed { owner })
    }
}
