//! A lasting volume's tree: restored from sealed blocks before any tool sees it, and stored again after each call.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use strongroom_protocol::{Check, Failure};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::snapshot::{Index, Snapshot};
use super::volume::Volume;
use crate::sealed::Store;
use crate::services::Services;

pub(super) struct Lasting {
    store: Arc<Store>,
    state: Arc<Mutex<State>>,
    /// How many commits have been asked for.
    asked: AtomicU64,
    /// Why the tree could not be stored. It is then given up, for the version that was.
    fault: OnceLock<Failure>,
    faulted: CancellationToken,
}

struct State {
    snapshot: Snapshot,
    /// The commits up to this one were asked for before the last one that succeeded began.
    served: u64,
}

impl Lasting {
    pub(super) async fn open(services: &Arc<Services>, name: &str, caller: &str) -> Result<Arc<Self>, Failure> {
        let store = Arc::new(Store::open(services, name, caller).await?);
        let state = State { snapshot: Snapshot::new(&store), served: 0 };
        let (state, faulted) = (Mutex::new(state).into(), CancellationToken::new());
        Ok(Self { store, state, asked: 0.into(), fault: OnceLock::new(), faulted }.into())
    }

    pub(super) fn was_stored(&self) -> bool {
        self.store.blocks().root().is_some()
    }

    pub(super) fn check(&self) -> Result<(), Failure> {
        self.fault.get().cloned().map_or_else(|| self.store.check(), Err)
    }

    pub(super) async fn lost(&self) {
        self.faulted.run_until_cancelled(self.store.lost()).await;
    }

    pub(super) fn give_up(&self) {
        let _ = self.fault.set(Failure::unavailable(Check::VolumeTaken, "the volume was closed; call again"));
        self.faulted.cancel();
    }

    pub(super) async fn confirm(&self) -> Result<(), Failure> {
        self.check()?;
        self.store.confirm().await
    }

    /// Reads every block, so whatever the host has changed is refused now.
    pub(super) async fn restore(&self, volume: &Arc<Volume>) -> Result<(), Failure> {
        let (index, store) = (Index::read(self.store.blocks()).await?, self.store.clone());
        volume.labels.take_on(index.labels);
        let mut state = self.state.clone().lock_owned().await;
        let restored = volume.work(move |top| state.snapshot.restore(top, &index, &store).map(|()| state)).await;
        let state = restored.map_err(|error| match failure(volume, error) {
            full if full.check == Check::VolumeSize => {
                let message =
                    format!("what is stored of volume `{}` is more than its `size`; raise that again", volume.name);
                Failure { message, ..full }
            }
            other => other,
        })?;
        self.store.keep_only(state.snapshot.block_ids().collect());
        Ok(())
    }

    /// Calls that end while another's commit is under way share the next.
    pub(super) async fn commit(self: Arc<Self>, volume: Arc<Volume>) -> Result<(), Failure> {
        let ticket = self.asked.fetch_add(1, Ordering::SeqCst) + 1;
        let mut state = self.state.clone().lock_owned().await;
        if state.served >= ticket {
            return Ok(());
        }
        self.check()?;
        let (serving, declared) = (self.asked.load(Ordering::SeqCst), volume.declared.clone());
        let labels = volume.labels.clone();
        let (written, mut state) = volume.work(move |top| (state.snapshot.write(top, &declared, &labels), state)).await;
        let committed = match written {
            Ok(None) => self.store.confirm().await,
            Ok(Some((root, unneeded))) => self.store.commit(root, unneeded).await,
            Err(error) => Err(failure(&volume, error)),
        };
        match &committed {
            Ok(()) => state.served = serving,
            Err(failure) => {
                let _ = self.fault.set(failure.clone());
                self.faulted.cancel();
                volume.tree.close();
            }
        }
        committed
    }
}

/// The blocking work carries the store's failures as I/O errors.
fn failure(volume: &Volume, error: io::Error) -> Failure {
    error.downcast().unwrap_or_else(|error| volume.failure(&error))
}
