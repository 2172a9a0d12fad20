//! Lasting volumes' keys and versions. The head vouches for every row, so the database cannot turn one of them back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use strongroom_protocol::sealed::VolumeId;
use strongroom_protocol::sealed::broker::Doubt;
use strongroom_protocol::{Digest, random};

use super::{StoreError, Transaction, Volume};

/// The table, which every broker also keeps in memory.
#[derive(Clone, Default)]
pub(crate) struct Volumes {
    by_deployment: BTreeMap<String, Arc<Shelf>>,
    /// The newest of its shelves' marks.
    pub(super) mark: u64,
}

/// One deployment's volumes. A commit costs no more for what other deployments have.
#[derive(Clone, Default)]
pub(crate) struct Shelf {
    /// Each with the digest of its sealed row.
    rows: BTreeMap<VolumeId, (Arc<Volume>, Digest)>,
    digest: Option<Digest>,
    /// Changes when enclaves may have something to be told. A commit is no such thing.
    pub(crate) mark: u64,
}

impl Shelf {
    pub(crate) fn get(&self, id: VolumeId) -> Option<&Volume> {
        self.rows.get(&id).map(|(volume, _)| &**volume)
    }

    /// With those that are deleted, and not yet gone from the host.
    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &Volume> {
        self.rows.values().map(|(volume, _)| &**volume)
    }

    pub(crate) fn living(&self) -> impl Iterator<Item = &Volume> {
        self.iter().filter(|volume| !volume.is_deleted())
    }
}

impl Volumes {
    pub(crate) fn of(&self, deployment: &str) -> Arc<Shelf> {
        self.by_deployment.get(deployment).cloned().unwrap_or_default()
    }

    fn iter(&self) -> impl Iterator<Item = &Volume> {
        self.by_deployment.values().flat_map(|shelf| shelf.iter())
    }

    fn shelf(&mut self, deployment: &str) -> &mut Shelf {
        let shelf = Arc::make_mut(self.by_deployment.entry(deployment.into()).or_default());
        shelf.digest = None;
        shelf
    }

    fn insert(&mut self, volume: Volume, sealed: &[u8]) {
        let shelf = self.shelf(&volume.deployment);
        let is_news = shelf.get(volume.id).is_none_or(|before| volume.is_news_after(before));
        shelf.rows.insert(volume.id, (volume.into(), Digest::of(sealed)));
        if is_news {
            shelf.mark = u64::from_le_bytes(random());
            self.mark = shelf.mark;
        }
    }

    fn digest(&mut self) -> Option<Digest> {
        self.by_deployment.retain(|_, shelf| !shelf.rows.is_empty());
        for shelf in self.by_deployment.values_mut().filter(|shelf| shelf.digest.is_none()) {
            let digest = Digest::of_parts(shelf.rows.values().map(|(_, row)| &row.0[..]));
            Arc::make_mut(shelf).digest = Some(digest);
        }
        let shelves = self.by_deployment.values().filter_map(|shelf| Some(&shelf.digest.as_ref()?.0[..]));
        (!self.by_deployment.is_empty()).then(|| Digest::of_parts(shelves))
    }
}

fn place(row: &str) -> String {
    format!("volume {row}")
}

impl Transaction<'_> {
    pub(crate) fn volumes(&self, deployment: &str) -> Arc<Shelf> {
        self.view.volumes.of(deployment)
    }

    pub(crate) fn put_volumes(&mut self, volumes: impl IntoIterator<Item = Volume>) -> Result<(), StoreError> {
        let before = self.view.head.volume_edition;
        for volume in volumes {
            let row = volume.id.to_string();
            let sealed = self.keys.seal(&place(&row), &volume);
            Arc::make_mut(&mut self.view.volumes).insert(volume, &sealed);
            self.view.head.volume_edition += 1;
            self.put_sealed_volume(&row, sealed)?;
        }
        if self.view.head.volume_edition != before {
            self.view.head.volumes = Arc::make_mut(&mut self.view.volumes).digest();
        }
        Ok(())
    }

    pub(crate) fn forget_volumes(&mut self, deployment: &str, ids: BTreeSet<VolumeId>) -> Result<(), StoreError> {
        if ids.is_empty() {
            return Ok(());
        }
        let volumes = Arc::make_mut(&mut self.view.volumes);
        volumes.shelf(deployment).rows.retain(|id, _| !ids.contains(id));
        self.view.head.volumes = volumes.digest();
        let statement = "DELETE FROM volumes WHERE id = $1";
        ids.iter().try_for_each(|id| self.database.run(statement, &[id.to_string().into()]).map(drop))
    }

    pub(super) fn put_sealed_volume(&mut self, row: &str, sealed: Vec<u8>) -> Result<(), StoreError> {
        let statement = "INSERT INTO volumes (id, edition, sealed) VALUES ($1, $2, $3) \
                         ON CONFLICT (id) DO UPDATE SET edition = $2, sealed = $3";
        self.database.run(statement, &[row.into(), self.view.head.volume_edition.into(), sealed.into()]).map(drop)
    }

    /// Those that were written at this edition or later.
    pub(super) fn sealed_volumes(&mut self, since: u64) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        let rows = self.database.run("SELECT id, sealed FROM volumes WHERE edition >= $1", &[since.into()])?;
        rows.into_iter().map(|mut row| Ok((row.text()?, row.bytes()?))).collect()
    }

    /// Reads only what another broker has written since the `known` edition, unless it has removed a row too.
    pub(super) fn load_volumes(&mut self, known: u64) -> Result<(), StoreError> {
        for (mut volumes, since) in [(Volumes::clone(&self.view.volumes), known + 1), (Volumes::default(), 0)] {
            for (row, sealed) in self.sealed_volumes(since)? {
                volumes.insert(self.keys.open(&place(&row), &sealed)?, &sealed);
            }
            if volumes.digest() == self.view.head.volumes {
                self.view.volumes = Arc::new(volumes);
                return Ok(());
            }
        }
        Err(StoreError::Altered("its volumes are not those that a broker last wrote".into()))
    }

    pub(super) fn reseal_volumes(&mut self) -> Result<(), StoreError> {
        let (rows, keys) = (self.sealed_volumes(0)?, self.keys);
        let stale = rows.iter().filter(|(row, sealed)| !keys.is_current(&place(row), sealed));
        self.put_volumes(stale.map(|(row, sealed)| keys.open(&place(row), sealed)).collect::<Result<Vec<_>, _>>()?)
    }

    /// The store has gone back, so any volume may have had later versions, and only its host could say.
    pub(super) fn doubt_volumes(&mut self) -> Result<(), StoreError> {
        let volumes = self.view.volumes.clone();
        let doubted = |volume: &Volume| Volume { permit: None, ..volume.in_doubt(Doubt::Restored) };
        self.put_volumes(volumes.iter().filter(|volume| !volume.is_deleted()).map(doubted))
    }
}
