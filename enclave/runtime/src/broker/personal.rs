//! The requests about callers' own secrets that wait for a broker.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use strongroom_protocol::admission::FromEnclave;
use strongroom_protocol::personal::Request as Asked;
use strongroom_protocol::personal::broker::{Answer, MAX_WAITING, Request, Wanted};
use strongroom_protocol::{Check, Failure};
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio::time::timeout;

/// Long enough for a broker to restart.
const ANSWER_TIME: Duration = Duration::from_secs(30);

type Answerer = oneshot::Sender<Result<Answer, Failure>>;

pub(crate) struct PersonalLink {
    state: Mutex<State>,
    places: Semaphore,
    news: Notify,
}

#[derive(Default)]
struct State {
    last_id: u64,
    /// The newest that has been sent on the present connection.
    sent_id: u64,
    waiting: BTreeMap<u64, (Arc<Request>, Answerer)>,
    /// The mark of the newest change that a broker has told of.
    heard: Option<u64>,
    /// The present connection's broker knows that.
    is_following: bool,
}

/// A request that nobody waits for is not sent again.
struct Withdrawal<'a>(&'a PersonalLink, u64);

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        self.0.state().waiting.remove(&self.1);
    }
}

impl Default for PersonalLink {
    fn default() -> Self {
        // The broker may still be working on as many that were withdrawn.
        Self { state: Mutex::default(), places: Semaphore::new(MAX_WAITING / 2), news: Notify::new() }
    }
}

impl PersonalLink {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic holds the callers' requests")
    }

    pub(crate) async fn ask(&self, caller: &str, what: Wanted) -> Result<Answer, Failure> {
        let asking = async {
            let _place = self.places.acquire().await;
            let (answer, answered) = oneshot::channel();
            let _withdrawal = {
                let mut state = self.state();
                state.last_id += 1;
                let id = state.last_id;
                state.waiting.insert(id, (Request { caller: caller.into(), what }.into(), answer));
                Withdrawal(self, id)
            };
            self.news.notify_one();
            answered.await.ok()
        };
        timeout(ANSWER_TIME, asking).await.ok().flatten().unwrap_or_else(|| {
            let message =
                "no broker has answered about what it holds for this caller; check that one runs, and try again";
            Err(Failure::unavailable(Check::Broker, message))
        })
    }

    pub(crate) fn settle(&self, id: u64, answer: Result<Answer, Failure>) {
        if let Some((_, waiting)) = self.state().waiting.remove(&id) {
            let _ = waiting.send(answer);
        }
    }

    pub(crate) fn note_heard(&self, mark: u64) {
        self.state().heard = Some(mark);
    }

    /// Whether this very enclave is asking for the caller to be forgotten.
    pub(crate) fn is_forgetting(&self, caller: &str) -> bool {
        let is_it =
            |request: &Request| request.caller == caller && matches!(request.what, Wanted::Asked(Asked::Forget));
        self.state().waiting.values().any(|(request, _)| is_it(request))
    }

    /// For a new connection: what still waits is asked again. A provider may end a login whose code it sees twice.
    pub(crate) fn rewind(&self) {
        let mut state = self.state();
        let sent_id = std::mem::take(&mut state.sent_id);
        state
            .waiting
            .retain(|id, (request, _)| *id > sent_id || !matches!(request.what, Wanted::Asked(Asked::Login { .. })));
        state.is_following = false;
    }

    pub(crate) async fn news(&self) {
        self.news.notified().await;
    }

    pub(crate) fn next_message(&self) -> Option<FromEnclave> {
        let mut state = self.state();
        if !std::mem::replace(&mut state.is_following, true) {
            return Some(FromEnclave::FollowCallers(state.heard));
        }
        let (id, request) =
            state.waiting.range(state.sent_id + 1..).next().map(|(id, (request, _))| (*id, request.clone()))?;
        state.sent_id = id;
        Some(FromEnclave::Personal { id, request })
    }
}
