//! Lasting volumes' keys while the enclave has them, and the requests about them that wait for a broker.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use strongroom_protocol::admission::FromEnclave;
use strongroom_protocol::sealed::VolumeId;
use strongroom_protocol::sealed::broker::{Answer, MAX_WAITING, News, Request, Turn};
use strongroom_protocol::{Check, Failure, PublicKey};
use tokio::sync::{Notify, RwLock, Semaphore, oneshot};
use tokio::time::timeout;

use super::Hold;

/// Long enough for a broker to restart.
const ANSWER_TIME: Duration = Duration::from_secs(30);

pub(crate) struct VolumeLink {
    state: Mutex<State>,
    places: Semaphore,
    news: Notify,
    has_deleted: Notify,
    /// An export reads this. No block is removed meanwhile, as the version that it sends may need it.
    pub(crate) exports: RwLock<()>,
}

#[derive(Default)]
struct State {
    last_id: u64,
    /// The newest that has been sent on the present connection.
    sent_id: u64,
    waiting: BTreeMap<u64, (Request, oneshot::Sender<Result<Answer, Failure>>)>,
    /// By claim.
    holds: BTreeMap<u64, Weak<Hold>>,
    /// The present connection's broker knows which turns to watch.
    has_told_turns: bool,
    deleted: BTreeSet<VolumeId>,
    exporters: BTreeSet<PublicKey>,
}

impl State {
    fn holds(&self) -> impl Iterator<Item = Arc<Hold>> {
        self.holds.values().filter_map(Weak::upgrade)
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

/// A request that nobody waits for is not sent again.
struct Withdrawal<'a>(&'a VolumeLink, u64);

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        self.0.state().waiting.remove(&self.1);
    }
}

impl Default for VolumeLink {
    fn default() -> Self {
        let (state, news, has_deleted, exports) = Default::default();
        // The broker may still be working on as many that were withdrawn.
        Self { state, places: Semaphore::new(MAX_WAITING / 2), news, has_deleted, exports }
    }
}

impl VolumeLink {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic holds the volumes")
    }

    /// Made before its key is asked for, so that nothing that takes the key away can be missed.
    pub(crate) fn hold(&self, caller: Option<&str>) -> Arc<Hold> {
        let mut state = self.state();
        let hold = Arc::new(Hold::new(state.next_id(), caller));
        state.holds.retain(|_, hold| hold.strong_count() > 0);
        state.holds.insert(hold.claim, Arc::downgrade(&hold));
        hold
    }

    /// Ends each hold that `check` refuses, given its caller.
    pub(crate) fn review(&self, check: impl Fn(Option<&str>) -> Result<(), Failure>) {
        let holds = Vec::from_iter(self.state().holds());
        for hold in holds {
            if let Err(failure) = check(hold.caller.as_deref()) {
                hold.lose(failure);
            }
        }
    }

    pub(crate) async fn ask(&self, request: Request) -> Result<Answer, Failure> {
        let asking = async {
            let _place = self.places.acquire().await;
            let (answer, answered) = oneshot::channel();
            let _withdrawal = {
                let mut state = self.state();
                let id = state.next_id();
                state.waiting.insert(id, (request, answer));
                Withdrawal(self, id)
            };
            self.news.notify_one();
            answered.await.ok()
        };
        timeout(ANSWER_TIME, asking).await.ok().flatten().unwrap_or_else(|| {
            let message = format!(
                "no broker has answered about the volume in {ANSWER_TIME:?}, so the latest changes may or may not be kept; \
                 check that a broker runs"
            );
            Err(Failure::unavailable(Check::VolumeCommit, message))
        })
    }

    pub(crate) fn settle(&self, id: u64, answer: Result<Answer, Failure>) {
        if let Some((_, waiting)) = self.state().waiting.remove(&id) {
            let _ = waiting.send(answer);
        }
    }

    pub(crate) fn take_news(&self, news: News) {
        let mut state = self.state();
        match news {
            News::Lost { claim, failure } => {
                state.holds.get(&claim).and_then(Weak::upgrade).inspect(|hold| hold.lose(failure));
            }
            News::Deleted(id) => {
                let deleted = Failure::unavailable(Check::VolumeTaken, "the volume's owner has deleted it");
                state.holds().filter(|hold| hold.volume() == Some(id)).for_each(|hold| hold.lose(deleted.clone()));
                state.deleted.insert(id);
                self.has_deleted.notify_one();
            }
            News::Exporters(keys) => state.exporters = keys,
        }
    }

    /// Whether it is worth asking a broker for this key's permit.
    pub(crate) fn expects_exporter(&self, key: PublicKey) -> bool {
        self.state().exporters.contains(&key)
    }

    /// A volume that the host has yet to remove.
    pub(crate) async fn next_deleted(&self) -> VolumeId {
        loop {
            if let Some(id) = self.state().deleted.pop_first() {
                return id;
            }
            self.has_deleted.notified().await;
        }
    }

    /// For a new connection: what still waits is asked again.
    pub(crate) fn rewind(&self) {
        let mut state = self.state();
        (state.sent_id, state.has_told_turns) = (0, false);
        state.exporters.clear();
    }

    pub(crate) async fn news(&self) {
        self.news.notified().await;
    }

    pub(crate) fn next_message(&self) -> Option<FromEnclave> {
        let mut state = self.state();
        if !std::mem::replace(&mut state.has_told_turns, true) {
            let turns: Vec<Turn> = state.holds().filter_map(|hold| hold.turn().ok()).collect();
            if !turns.is_empty() {
                return Some(FromEnclave::Turns(turns));
            }
        }
        let (id, request) =
            state.waiting.range(state.sent_id + 1..).next().map(|(id, (request, _))| (*id, request.clone()))?;
        state.sent_id = id;
        Some(FromEnclave::Volume { id, request })
    }
}
