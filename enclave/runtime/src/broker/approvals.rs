//! Requests that wait for the owner's approval.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use strongroom_protocol::Digest;
use strongroom_protocol::admission::{ApprovalRequest, FromEnclave, Verdict};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

/// For each caller, so that one cannot crowd out the others.
const MAX_WAITING: usize = 16;
/// Lets a broker that can be heard be the first to end a wait.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Approvals {
    state: Mutex<State>,
    news: Notify,
}

#[derive(Default)]
struct State {
    timeout: Duration,
    last_id: u64,
    waiting: BTreeMap<u64, Waiting>,
    withdrawn: Vec<u64>,
}

struct Waiting {
    request: ApprovalRequest,
    is_sent: bool,
    /// When it was asked, or last sent: a broker's deadline runs from when it hears of it.
    since: Instant,
    answer: oneshot::Sender<Verdict>,
}

/// Withdraws a request whose call no longer waits.
struct Withdrawal<'a>(&'a Approvals, u64);

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state();
        if state.waiting.remove(&self.1).is_some_and(|waiting| waiting.is_sent) {
            state.withdrawn.push(self.1);
            self.0.news.notify_one();
        }
    }
}

impl Approvals {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic holds the approvals")
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.state().timeout
    }

    pub(crate) fn set_timeout(&self, timeout: Duration) {
        self.state().timeout = timeout;
    }

    /// Gives the request its id and waits. `None` if too many of this caller's requests wait already.
    pub(crate) async fn ask(&self, mut request: ApprovalRequest) -> Option<Verdict> {
        let (answer, mut answered) = oneshot::channel();
        let withdrawal = {
            let mut state = self.state();
            if state.waiting.values().filter(|other| other.request.caller == request.caller).count() >= MAX_WAITING {
                return None;
            }
            state.last_id += 1;
            let id = state.last_id;
            request.id = id;
            state.waiting.insert(id, Waiting { request, is_sent: false, since: Instant::now(), answer });
            Withdrawal(self, id)
        };
        self.news.notify_one();
        // One that no longer waits has its answer.
        let deadline = || {
            let state = self.state();
            state.waiting.get(&withdrawal.1).map_or_else(Instant::now, |waiting| waiting.since) + state.timeout + GRACE
        };
        loop {
            match timeout_at(deadline(), &mut answered).await {
                Ok(verdict) => return verdict.ok(),
                Err(_) if deadline() <= Instant::now() => return Some(Verdict::TimedOut),
                Err(_) => {}
            }
        }
    }

    /// An answer is spent on the one request that it names, if that is byte for byte the one that waits.
    pub(crate) fn settle(&self, id: u64, request: Digest, verdict: Verdict) {
        if let Some(waiting) = self.state().waiting.remove(&id) {
            let _ = waiting.answer.send(if waiting.request.digest() == request { verdict } else { Verdict::Denied });
        }
    }

    /// For a new connection: what still waits is asked again.
    pub(crate) fn rewind(&self) {
        self.state().waiting.values_mut().for_each(|waiting| waiting.is_sent = false);
    }

    pub(crate) async fn news(&self) {
        self.news.notified().await;
    }

    pub(crate) fn next_message(&self) -> Option<FromEnclave> {
        let mut state = self.state();
        if let Some(id) = state.withdrawn.pop() {
            return Some(FromEnclave::Withdraw { id });
        }
        let unsent = state.waiting.values_mut().find(|waiting| !waiting.is_sent)?;
        (unsent.is_sent, unsent.since) = (true, Instant::now());
        Some(FromEnclave::Ask(unsent.request.clone().into()))
    }
}
