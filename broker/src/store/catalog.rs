//! The deployments table, which every broker also keeps in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use strongroom_protocol::{Digest, wire};

use super::{StoreError, Transaction};
use crate::grants::{Grants, Version1};

#[derive(Clone, Default)]
pub(crate) struct Catalog {
    deployments: BTreeMap<String, Arc<Grants>>,
    /// Of each sealed row.
    digests: BTreeMap<String, Digest>,
}

impl Catalog {
    pub(crate) fn get(&self, name: &str) -> Option<&Arc<Grants>> {
        self.deployments.get(name)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&String, &Arc<Grants>)> {
        self.deployments.iter()
    }

    pub(super) fn digest(&self) -> Digest {
        Digest::of(&wire::encode(&self.digests))
    }

    fn insert(&mut self, name: &str, grants: Grants, sealed: &[u8]) {
        self.deployments.insert(name.into(), Arc::new(grants));
        self.digests.insert(name.into(), Digest::of(sealed));
    }
}

fn place(name: &str) -> String {
    format!("deployment {name}")
}

impl Transaction<'_> {
    pub(crate) fn catalog(&self) -> Arc<Catalog> {
        self.view.catalog.clone()
    }

    pub(crate) fn put_deployment(&mut self, name: &str, grants: Grants) -> Result<(), StoreError> {
        let sealed = self.keys.seal(&place(name), &grants);
        let catalog = Arc::make_mut(&mut self.view.catalog);
        catalog.insert(name, grants, &sealed);
        self.view.head.catalog = catalog.digest();
        self.put_sealed_deployment(name, sealed)
    }

    pub(super) fn put_sealed_deployment(&mut self, name: &str, sealed: Vec<u8>) -> Result<(), StoreError> {
        let statement =
            "INSERT INTO deployments (name, sealed) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET sealed = $2";
        self.database.run(statement, &[name.into(), sealed.into()]).map(drop)
    }

    pub(super) fn sealed_deployments(&mut self) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        let rows = self.database.run("SELECT name, sealed FROM deployments", &[])?;
        rows.into_iter().map(|mut row| Ok((row.text()?, row.bytes()?))).collect()
    }

    pub(super) fn load_catalog(&mut self) -> Result<(), StoreError> {
        let mut catalog = Catalog::default();
        for (name, sealed) in self.sealed_deployments()? {
            let grants = match self.view.head.version {
                1 => self.keys.open::<Version1>(&place(&name), &sealed)?.into(),
                _ => self.keys.open(&place(&name), &sealed)?,
            };
            catalog.insert(&name, grants, &sealed);
        }
        if catalog.digest() != self.view.head.catalog {
            return Err(StoreError::Altered("its deployments are not those that a broker last wrote".into()));
        }
        self.view.catalog = Arc::new(catalog);
        Ok(())
    }

    pub(super) fn reseal_deployments(&mut self) -> Result<(), StoreError> {
        for (name, sealed) in self.sealed_deployments()? {
            if !self.keys.is_current(&place(&name), &sealed) {
                self.put_deployment(&name, self.keys.open(&place(&name), &sealed)?)?;
            }
        }
        Ok(())
    }
}
