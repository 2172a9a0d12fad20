//! Lasting volumes: where their keys and versions are kept, and who may change them.

mod declared;
mod turns;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use strongroom_protocol::Failure;
use strongroom_protocol::sealed::VolumeId;
use tokio::sync::{OnceCell, watch};

pub(crate) use self::declared::declare;
pub(crate) use self::turns::check_turn;
use crate::audit::Event;
use crate::store::{Catalog, Shelf, Store, StoreError, Transaction, Volume, Volumes};

const LOCAL_FILE: &str = "volumes.db";
const FREEING_TIMEOUT: Duration = Duration::from_secs(10);
const FREEING_POLL: Duration = Duration::from_millis(20);

pub(crate) struct Registry {
    store: Arc<Store>,
    /// For a broker whose store ends with it: the folder of another one, which is made at first use.
    local: Option<(PathBuf, OnceCell<Store>)>,
}

/// One deployment's volumes, within a transaction.
pub(crate) struct Desk<'a, 'b> {
    transaction: &'a mut Transaction<'b>,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) deployment: String,
    events: Vec<Event>,
}

/// Why work at a desk has ended. It turns a request down before it changes anything.
pub(crate) enum Stop {
    Declined(Failure),
    Store(StoreError),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Declined(failure)
    }
}

impl From<StoreError> for Stop {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl From<Stop> for Failure {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Declined(failure) => failure,
            Stop::Store(error) => error.into(),
        }
    }
}

impl Desk<'_, '_> {
    pub(crate) fn shelf(&self) -> Arc<Shelf> {
        self.transaction.volumes(&self.deployment)
    }

    pub(crate) fn now_ms(&self) -> u64 {
        self.transaction.now_ms
    }

    pub(crate) fn put(&mut self, volumes: impl IntoIterator<Item = Volume>) -> Result<(), Stop> {
        Ok(self.transaction.put_volumes(volumes)?)
    }

    pub(crate) fn record(&mut self, event: Event) {
        self.events.push(event);
    }
}

impl Registry {
    pub(crate) fn new(store: Arc<Store>, local: Option<PathBuf>) -> Self {
        Self { store, local: local.map(|folder| (folder, OnceCell::new())) }
    }

    pub(crate) fn is_local(&self) -> bool {
        self.local.is_some()
    }

    async fn place(&self) -> Result<&Store, Failure> {
        match &self.local {
            Some((folder, opened)) => {
                opened.get_or_try_init(async || Store::open_shared(&folder.join(LOCAL_FILE)).await).await
            }
            None => Ok(&self.store),
        }
    }

    /// False for a local store that has not been made.
    pub(crate) fn exists(&self) -> bool {
        self.local.as_ref().is_none_or(|(folder, _)| folder.exists())
    }

    /// A local store is not made for a build that has no lasting volume.
    pub(crate) async fn watch(&self, has_volumes: bool) -> Option<watch::Receiver<Arc<Volumes>>> {
        if !has_volumes && !self.exists() {
            return None;
        }
        Some(self.place().await.ok()?.volumes.clone())
    }

    /// Sees what every other broker has committed.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        deployment: &str,
        work: impl FnOnce(&Desk<'_, '_>) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Stop> {
        let (catalog, deployment) = (self.outer_catalog(), deployment.to_owned());
        let read = self.place().await?.read(move |transaction| Ok(work(&desk(transaction, catalog, deployment))));
        Ok(read.await??)
    }

    pub(crate) async fn write<T: Send + 'static>(
        &self,
        deployment: &str,
        work: impl FnOnce(&mut Desk<'_, '_>) -> Result<T, Stop> + Send + 'static,
    ) -> Result<T, Stop> {
        let (catalog, name, has_the_log) = (self.outer_catalog(), deployment.to_owned(), !self.is_local());
        let written = self.place().await?.write(move |transaction| {
            let mut desk = desk(transaction, catalog, name);
            let done = match work(&mut desk) {
                Err(Stop::Store(error)) => return Err(error),
                done => done,
            };
            let Desk { transaction, deployment, mut events, .. } = desk;
            if has_the_log {
                record(transaction, &deployment, std::mem::take(&mut events))?;
            }
            Ok((done, deployment, events))
        });
        let (done, deployment, unlogged) = written.await?;
        if !unlogged.is_empty() {
            self.store.write(move |transaction| record(transaction, &deployment, unlogged)).await?;
        }
        done
    }

    /// Waits a little for a host to remove the blocks of these deleted volumes.
    pub(crate) async fn are_freed(&self, deployment: &str, ids: &[VolumeId]) -> bool {
        let freed = async {
            while !self.place().await.is_ok_and(|store| {
                let shelf = store.volumes.borrow().of(deployment);
                ids.iter().all(|id| shelf.get(*id).is_none())
            }) {
                tokio::time::sleep(FREEING_POLL).await;
            }
        };
        tokio::time::timeout(FREEING_TIMEOUT, freed).await.is_ok()
    }

    fn outer_catalog(&self) -> Option<Arc<Catalog>> {
        self.is_local().then(|| self.store.catalog.borrow().clone())
    }
}

fn desk<'a, 'b>(
    transaction: &'a mut Transaction<'b>,
    catalog: Option<Arc<Catalog>>,
    deployment: String,
) -> Desk<'a, 'b> {
    Desk { catalog: catalog.unwrap_or_else(|| transaction.catalog()), transaction, deployment, events: Vec::new() }
}

fn record(transaction: &mut Transaction<'_>, deployment: &str, events: Vec<Event>) -> Result<(), StoreError> {
    events.into_iter().try_for_each(|event| transaction.record(Some(deployment), event))
}
