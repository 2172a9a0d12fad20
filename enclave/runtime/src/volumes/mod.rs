//! Callers' volumes: which are open, and what a call does with them before and after it runs.

mod files;
mod lasting;
mod room;
mod snapshot;
mod volume;
mod walk;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use strongroom_protocol::deployment::{self, Keeping, Layer};
use strongroom_protocol::{Check, Failure};
use strongroom_sandbox::{BlueprintId, Observer, Sandbox, Sockets, Spawner, Template};

use crate::asking;
use crate::call::Call;
use crate::labels::{Carrier, Flow};
use crate::loader::Loader;
use crate::services::Services;
pub(crate) use files::Files;
use room::Room;
pub(crate) use snapshot::export;
use volume::Volume;

/// A name and a caller. A folder of this machine is one for all callers.
type Key = (String, Option<String>);
/// Locked while its volume is being opened, so that calls that come together share one.
type Slot = tokio::sync::Mutex<Option<Arc<Volume>>>;

pub(crate) struct Volumes {
    services: Arc<Services>,
    spawner: Arc<Spawner>,
    loader: Arc<Loader>,
    room: Arc<Room>,
    slots: Mutex<BTreeMap<Key, Arc<Slot>>>,
}

impl Volumes {
    /// Before any layer is in memory.
    pub(crate) fn new(services: Arc<Services>, spawner: Arc<Spawner>, loader: Arc<Loader>) -> Arc<Self> {
        let coming = Layer::total_size(&services.deployment.layers());
        let this =
            Arc::new(Self { services, spawner, loader, room: Room::of_this_machine(coming), slots: Mutex::default() });
        tokio::spawn(this.clone().make_room());
        this
    }

    /// While a volume waits for room, closes the lasting ones that nothing uses, beginning with the longest idle.
    async fn make_room(self: Arc<Self>) {
        let is_idle = |volume: &&Arc<Volume>| volume.is_lasting() && Arc::strong_count(volume) == 1;
        loop {
            self.room.wanted.notified().await;
            let slots = Vec::from_iter(self.slots.lock().expect("no panic holds the volumes").values().cloned());
            let used = |slot: &Slot| slot.try_lock().ok()?.as_ref().filter(is_idle).map(|volume| volume.last_used());
            let oldest = slots.iter().filter_map(|slot| Some((used(slot)?, slot))).min_by_key(|(used, _)| *used);
            let Some(Ok(mut held)) = oldest.map(|(_, slot)| slot.try_lock()) else { continue };
            if let Some(volume) = held.take_if(|volume| is_idle(&&*volume)) {
                // The slot stays locked, so that a call opens it again only once it is stored.
                volume.close().await;
            }
        }
    }

    /// The caller's volumes that the call's program mounts. Restoring one is not the tool's time.
    /// The call gets their labels. They get none of its own yet, as it may still be refused.
    pub(crate) async fn mounted_for(self: &Arc<Self>, call: &Call) -> Result<Mounted, Failure> {
        let mut volumes = Vec::new();
        for name in call.actor.grants().volumes.values() {
            let _paused = call.stop_clock();
            self.await_seed(call, name).await?;
            let volume = self.open(name, &call.actor.caller).await?;
            call.keep(volume.share_labels(&call.labels, false));
            volumes.push((volume.tree.is_full(), volume));
        }
        Ok(Mounted(volumes))
    }

    /// For a tool that works on a volume's files itself.
    async fn open_for(
        self: &Arc<Self>,
        call: &Arc<Call>,
        input: &str,
        name: &str,
        writes: bool,
    ) -> Result<Arc<Volume>, Failure> {
        self.await_seed(call, name).await?;
        let volume = self.open(name, &call.actor.caller).await?;
        call.keep(volume.share_labels(&call.labels, false));
        asking::await_clearance(call, input, std::iter::once(&volume.declared)).await?;
        call.keep(volume.share_labels(&call.labels, writes));
        Ok(volume)
    }

    /// The time that a volume's `from` takes to arrive is not the call's.
    async fn await_seed(&self, call: &Call, name: &str) -> Result<(), Failure> {
        let Some(seed) = &self.services.deployment.volumes[name].from else { return Ok(()) };
        let _paused = call.stop_clock();
        self.loader.await_seed(seed).await
    }

    /// Closes all of a caller's own. Nothing of that caller may be running.
    pub(crate) async fn close_all_of(&self, caller: &str) {
        let is_theirs = |(_, owner): &Key, _: &mut Arc<Slot>| owner.as_deref() == Some(caller);
        let slots = Vec::from_iter(self.slots.lock().expect("no panic holds the volumes").extract_if(.., is_theirs));
        for (_, slot) in slots {
            if let Some(volume) = slot.lock().await.take() {
                volume.tree.close();
                volume.close().await;
            }
        }
    }

    /// Stores what sandboxes have written to lasting volumes since their last calls.
    pub(crate) async fn commit_all(&self) {
        let slots = Vec::from_iter(self.slots.lock().expect("no panic holds the volumes").values().cloned());
        let commit = async |slot: &Arc<Slot>| {
            let volume = slot.lock().await.clone().filter(|volume| volume.is_usable())?;
            volume.commit().await.inspect_err(|failure| tracing::warn!(check = %failure.check, "{failure}")).ok()
        };
        futures_util::future::join_all(slots.iter().map(commit)).await;
    }

    /// In a task of its own, so that a large volume is restored in the end though calls give up on it.
    async fn open(self: &Arc<Self>, name: &str, caller: &str) -> Result<Arc<Volume>, Failure> {
        let is_shared = matches!(self.services.deployment.volumes[name].keeping, Keeping::Folder(_));
        let key = (name.to_owned(), (!is_shared).then(|| caller.to_owned()));
        let slot = self.slots.lock().expect("no panic holds the volumes").entry(key).or_default().clone();
        let mut held = slot.clone().lock_owned().await;
        if let Some(volume) = held.as_ref().filter(|volume| volume.is_usable()) {
            return Ok(volume.clone());
        }
        // A folder that is opened again holds what it held.
        let labels = held.take().inspect(|stale| stale.tree.close()).filter(|_| is_shared).map(|it| it.labels.labels());
        let (this, name, caller) = (self.clone(), name.to_owned(), caller.to_owned());
        let opening = tokio::spawn(async move {
            let volume = Volume::open(&this.services, &this.spawner, &this.room, &name, &caller).await?;
            volume.labels.take_on(labels.unwrap_or_default());
            if let Some(lost) = volume.lost() {
                tokio::spawn(discard(slot, lost));
            }
            Ok(held.insert(volume).clone())
        });
        opening.await.expect("opening a volume does not panic")
    }
}

/// Frees a lasting volume's files as soon as they are no longer this enclave's, whether or not a call comes.
async fn discard(slot: Arc<Slot>, lost: impl Future<Output = ()>) {
    lost.await;
    slot.lock().await.take_if(|volume| !volume.is_usable());
}

/// One caller's volumes, in the order of a program's mounts. Each is with whether it was full at first.
#[derive(Clone, Default)]
pub(crate) struct Mounted(Vec<(bool, Arc<Volume>)>);

impl Mounted {
    pub(crate) fn share_labels(&self, user: &Arc<Carrier>) -> Vec<Flow> {
        self.0.iter().flat_map(|(_, volume)| volume.share_labels(user, true)).collect()
    }

    pub(crate) fn declared(&self) -> impl Iterator<Item = &deployment::Volume> {
        self.0.iter().map(|(_, volume)| &volume.declared)
    }

    /// `stored` has the volumes' labels for as long as the sandbox lasts.
    pub(crate) async fn spawn(
        &self,
        spawner: &Spawner,
        (blueprint, template): (BlueprintId, Option<&Template>),
        observer: Arc<dyn Observer>,
        stored: &Arc<Carrier>,
    ) -> Result<(Sandbox, Sockets), Failure> {
        let mut claims = Vec::new();
        for (_, volume) in &self.0 {
            claims.push(volume.claim().await?);
        }
        let trees = Vec::from_iter(self.0.iter().map(|(_, volume)| &volume.tree));
        let (sandbox, sockets) = spawner.spawn_with(blueprint, observer, &trees, template).await?;
        if !claims.is_empty() {
            // Between calls too, it can copy from one to another.
            let flows = self.share_labels(stored);
            sandbox.keep_until_gone((claims, flows)).map_err(|error| Failure::unavailable(Check::Sandbox, error))?;
        }
        Ok((sandbox, sockets))
    }

    /// Stores what a call has changed, however it ended, and returns how it has ended after all.
    pub(crate) async fn conclude(&self, ran: Result<(), Failure>) -> Result<(), Failure> {
        let own = ran.as_ref().err().filter(|failure| matches!(failure.check, Check::ExitStatus | Check::ToolError));
        // A volume that was full already can still be read, and emptied.
        let is_blamed = |(was_full, volume): &&(bool, Arc<Volume>)| {
            (own.is_some() || ran.is_ok() && !was_full) && volume.tree.is_full()
        };
        let full = self.0.iter().find(is_blamed).map(|(_, volume)| volume.full());
        let commits = Vec::from_iter(self.0.iter().map(|(_, volume)| volume.commit()));
        let committed: Result<(), Failure> = futures_util::future::join_all(commits).await.into_iter().collect();
        match ran {
            // What withdrew the call has closed its volumes too.
            Err(failure) if matches!(failure.check, Check::Revoked | Check::Lease | Check::Stopping) => Err(failure),
            ran => committed.and(full.map_or(ran, Err)),
        }
    }
}
