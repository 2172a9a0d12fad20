//! Bringing what is sealed in a store up to this release's version.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::transaction::VERSION;
use super::{StoreError, Transaction};
use crate::audit::Chain;
use crate::grants::Grants;

#[derive(Deserialize)]
struct PushEntry {
    deployment: String,
    owner: String,
}

impl Transaction<'_> {
    /// The catalog was converted as it was read. This gives each deployment its owner, and stores it.
    pub(super) fn upgrade(&mut self) -> Result<(), StoreError> {
        if self.view.head.version == VERSION {
            return Ok(());
        }
        let mut owners = self.first_pushers()?.unwrap_or_else(|| {
            tracing::warn!("the log was altered, so each deployment belongs only to owners that [owners] names for it");
            BTreeMap::new()
        });
        for (name, grants) in self.catalog().iter() {
            let mut grants = Grants::clone(grants);
            grants.owner = owners.remove(name);
            self.put_deployment(name, grants)?;
        }
        self.view.head.version = VERSION;
        Ok(())
    }

    /// Whoever can write to the database can edit the log, so it counts only if it leads to the sealed head.
    fn first_pushers(&mut self) -> Result<Option<BTreeMap<String, String>>, StoreError> {
        let (mut chain, mut owners) = (Chain::default(), BTreeMap::new());
        while let page @ [_, ..] = &self.log_after(chain.sequence)?[..] {
            for (_, line) in page {
                let Ok(kind) = chain.follow(line) else { return Ok(None) };
                if kind == "push"
                    && let Ok(PushEntry { deployment, owner }) = serde_json::from_str(line)
                {
                    owners.entry(deployment).or_insert(owner);
                }
            }
        }
        Ok((chain.digest == self.view.head.digest).then_some(owners))
    }
}

#[cfg(test)]
mod tests {
    use strongroom_protocol::admission::Subject;

    use crate::store::transaction::Connection;
    use crate::store::{Location, StorageKey, StorageKeys, StoreSettings, restore};

    /// Here and not end to end, as only here can a test choose a time within the overlap.
    #[test]
    fn an_earlier_build_of_a_version_1_store_keeps_its_overlap_and_its_revocations() {
        let folder = tempfile::tempdir().unwrap();
        let settings = || {
            let key = StorageKey::from_file_bytes(include_bytes!("../../../tests/fixtures/0.1/broker/storage.key"));
            let keys = StorageKeys { current: key.unwrap(), others: Vec::new() };
            StoreSettings { location: Location::Sqlite(folder.path().join("db")), keys }
        };
        restore(settings(), true, &include_bytes!("../../../tests/fixtures/0.1/backup.jsonl")[..]).unwrap();
        let catalog = Connection::open(settings(), true).unwrap().view.catalog;
        let grants = catalog.get("acme").unwrap();

        let digest = grants.releases[1].build.as_ref().unwrap().reference.deployment_digest;
        let [earlier] = grants.candidates(None, digest, grants.pushed_ms)[..] else { panic!("it is not admitted") };
        assert_eq!(earlier.retires_ms(), Some(grants.pushed_ms + 30 * 24 * 3_600_000));
        assert_eq!(earlier.values()["api"].expose(), b"the-revoked-api-token");
        assert!(earlier.policy.to_toml().contains("a bulletin"));
        let denied = [Subject::Secret("api".into()), Subject::Caller("intern".into()), Subject::Tool("fetch".into())];
        assert_eq!(grants.denied_to(&earlier.entitlement()), denied.into());
    }
}
