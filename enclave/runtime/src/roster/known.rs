//! One caller that has proved who it is: its share of the enclave, and its conversations.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use strongroom_protocol::Failure;
use strongroom_protocol::deployment::Caller;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::budget::Share;
use crate::conversation::Conversation;
use crate::drain;
use crate::labels::Carrier;
use crate::needs::Needs;
use crate::quota::Quota;
use crate::services::Services;

const MAX_NAMED: usize = 256;
const IDLE_TIME: Duration = Duration::from_mins(30);

pub(crate) struct Known {
    pub(crate) name: String,
    pub(crate) quota: Quota,
    pub(crate) share: Share,
    /// Its running calls that may use a lasting volume.
    pub(crate) volume_users: TaskTracker,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Those of the front door. The one without a name is under "".
    named: BTreeMap<String, Named>,
    live: Vec<Weak<Conversation>>,
}

struct Named {
    labels: Arc<Carrier>,
    /// Kept only once a call has left something in it.
    kept: Option<Arc<Conversation>>,
    used: Instant,
}

/// What a running call holds.
pub(crate) struct Admitted {
    /// Its input's memory, and its mark among [`Known::volume_users`].
    pub(crate) held: ([OwnedSemaphorePermit; 2], Option<TaskTrackerToken>),
    pub(crate) place: OwnedSemaphorePermit,
}

impl Known {
    pub(super) fn new(name: &str, caller: &Caller, share: Share) -> Arc<Self> {
        let (quota, volume_users) = (Quota::new(caller), drain::counter());
        Arc::new(Self { name: name.into(), quota, share, volume_users, state: Mutex::default() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic holds a caller")
    }

    /// A refusal here leaves no receipt, so it is counted.
    pub(crate) fn admit(&self, services: &Services, tool: &str, input_bytes: usize) -> Result<Admitted, Failure> {
        let admit = || {
            let needs = Needs::of(&services.deployment, tool).unwrap_or_default();
            let mark = needs.uses_lasting_volume.then(|| self.volume_users.token());
            let admitted = Admitted { held: (self.share.hold(input_bytes)?, mark), place: self.quota.call()? };
            let left_out = tool.split_once("__").and_then(|(server, _)| services.deployment.left_out.get(server));
            left_out.cloned().map_or(Ok(admitted), Err)
        };
        admit().inspect_err(|failure| services.outbox.count_refusal(&self.name, failure))
    }

    /// So that [`Self::end_conversations`] reaches it.
    pub(crate) fn enrol(&self, conversation: Arc<Conversation>) -> Arc<Conversation> {
        let live = &mut self.state().live;
        live.retain(|conversation| conversation.strong_count() > 0);
        live.push(Arc::downgrade(&conversation));
        conversation
    }

    fn with_named<T>(&self, name: &str, work: impl FnOnce(&mut Named) -> T) -> T {
        let named = &mut self.state().named;
        if named.len() >= MAX_NAMED && !named.contains_key(name) {
            // The one without a name has no client that carries its labels.
            let others = named.iter().filter(|(name, _)| !name.is_empty());
            let oldest = others.min_by_key(|(_, named)| named.used).map(|(name, _)| name.clone());
            oldest.and_then(|oldest| named.remove(&oldest));
        }
        let fresh = || Named { labels: Arc::default(), kept: None, used: Instant::now() };
        let entry = named.entry(name.into()).or_insert_with(fresh);
        entry.used = Instant::now();
        work(entry)
    }

    pub(crate) fn labels_of(&self, name: &str) -> Arc<Carrier> {
        self.with_named(name, |named| named.labels.clone())
    }

    /// `keep` is for a call that leaves something for the next, such as a `session` server.
    pub(crate) fn conversation(&self, name: &str, keep: bool) -> Arc<Conversation> {
        let (conversation, is_new) = self.with_named(name, |named| match &named.kept {
            Some(kept) => (kept.clone(), false),
            None => {
                let conversation = Conversation::unheard(&self.name, None, named.labels.clone());
                named.kept = keep.then(|| conversation.clone());
                (conversation, true)
            }
        });
        if is_new { self.enrol(conversation) } else { conversation }
    }

    pub(crate) fn end_conversations(&self) {
        let mut state = self.state();
        let live = Vec::from_iter(state.live.iter().filter_map(Weak::upgrade));
        state.named.clear();
        drop(state);
        live.iter().for_each(|conversation| conversation.reset());
    }

    /// Ends what has been idle, and says whether anything is left to remember.
    pub(super) fn sweep(&self) -> bool {
        let mut state = self.state();
        state.named.retain(|_, named| {
            named.kept.take_if(|kept| named.used.elapsed() > IDLE_TIME && Arc::strong_count(kept) == 1);
            named.kept.is_some() || Arc::strong_count(&named.labels) > 1 || !named.labels.labels().is_empty()
        });
        !state.named.is_empty()
    }
}
