//! What a connection's calls wait for, and what each message from the enclave does to that.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use strongroom_protocol::call::{CallResult, Credentials, FromCaller, News, Notice, Outlook, ToCaller};
use strongroom_protocol::{Blob, Check, Failure, PublicKey, personal};
use tokio::sync::{Notify, broadcast, mpsc, oneshot};
use tokio_util::sync::DropGuard;

use super::Question;
use super::trust::Trust;
use crate::reach::{lost, now};
use crate::{Bundle, Caller, Connection};

pub(crate) const QUEUED_NEWS: usize = 256;

/// A call that the enclave answered, whether it succeeded or not.
pub struct Answer {
    pub result: CallResult,
    credentials: Arc<Credentials>,
}

impl Answer {
    pub fn receipt(&self) -> Option<Bundle> {
        let Credentials { token, proof } = (*self.credentials).clone();
        let receipt = self.result.receipt.clone()?;
        let (signed, salt) = (receipt.signed, receipt.salt);
        Some(Bundle { version: Bundle::VERSION, signed, salt, token, proof, children: Vec::new() })
    }
}

pub(super) struct Shared {
    pub(super) caller: Caller,
    peer: PublicKey,
    state: Mutex<State>,
    /// When the link last moved, by the clock that goes on while this machine sleeps.
    pub(super) moved_at: AtomicU64,
    /// Woken then, and when it ends.
    pub(super) moved: Notify,
    pub(super) news: broadcast::Sender<(String, News)>,
    pub(super) fleets_news: OnceLock<broadcast::Sender<(String, News)>>,
}

pub(super) struct State {
    expected: Connection,
    pub(super) trust: Trust,
    pub(super) outlook: Outlook,
    credentials: Arc<Credentials>,
    last_id: u64,
    pub(super) waiting: HashMap<u64, Waiting>,
    pub(super) asking: HashMap<u64, oneshot::Sender<Result<personal::Answer, Failure>>>,
    pub(super) describing: VecDeque<oneshot::Sender<Blob>>,
    broken: Option<Failure>,
}

pub(super) struct Waiting {
    pub(super) answer: oneshot::Sender<Answer>,
    pub(super) notices: Option<mpsc::Sender<Notice>>,
    pub(super) questions: Option<mpsc::Sender<Question>>,
    /// Dropping one withdraws its question.
    pub(super) asked: HashMap<u64, DropGuard>,
}

impl State {
    pub(super) fn new(expected: Connection, trust: Trust, credentials: Arc<Credentials>, outlook: Outlook) -> Self {
        let (waiting, asking, describing) = Default::default();
        Self { expected, trust, outlook, credentials, last_id: 0, waiting, asking, describing, broken: None }
    }

    pub(super) fn check_usable(&self) -> Result<(), Failure> {
        if self.outlook == Outlook::Closing {
            return Err(Failure::unavailable(Check::Stopping, "the enclave is stopping, so nothing was sent to it"));
        }
        self.broken.clone().map_or_else(|| self.trust.check_current(), Err)
    }

    /// Fails if no request may be sent.
    pub(super) fn next_id(&mut self) -> Result<u64, Failure> {
        self.check_usable()?;
        self.last_id += 1;
        Ok(self.last_id)
    }

    pub(super) fn end(&mut self, failure: Failure) {
        self.broken = Some(failure);
        (self.waiting, self.asking, self.describing) = Default::default();
    }

    pub(super) fn why_ended(&self) -> Failure {
        self.broken.clone().unwrap_or_else(|| lost("it was closed"))
    }
}

impl Shared {
    pub(super) fn new(caller: Caller, peer: PublicKey, state: State) -> Self {
        let (moved_at, news) = (now().into(), broadcast::Sender::new(QUEUED_NEWS));
        Self { caller, peer, state: state.into(), moved_at, moved: Notify::new(), news, fleets_news: OnceLock::new() }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic holds a connection's state")
    }

    /// Whether a newer connection file believes this enclave too. Its later tokens are then held to that file's keys.
    /// A pin that has moved is left to the broker, which ends the build's overlap.
    pub(super) fn follow(&self, newer: &Connection) -> bool {
        let State { expected, trust, credentials, .. } = &mut *self.state();
        if (&expected.broker_keys, &expected.name, expected.mode) == (&newer.broker_keys, &newer.name, newer.mode) {
            return true;
        }
        let newer = Connection { digest: expected.digest, ..newer.clone() };
        trust.renew(&credentials.token, &newer, self.peer).map(|_| *expected = newer).is_ok()
    }

    pub(super) fn receive(
        &self,
        message: ToCaller,
        outgoing: &mpsc::UnboundedSender<FromCaller>,
    ) -> Result<(), Failure> {
        let state = &mut *self.state();
        match message {
            ToCaller::Credentials(credentials) => {
                if state.trust.renew(&credentials.token, &state.expected, self.peer)? {
                    state.credentials = credentials.into();
                }
            }
            ToCaller::Labels(labels) => _ = self.caller.add_labels(labels),
            ToCaller::Finished { id, result } => {
                if let Some(waiting) = state.waiting.remove(&id) {
                    let _ = waiting.answer.send(Answer { result: *result, credentials: state.credentials.clone() });
                }
            }
            ToCaller::Notice { id, notice } => {
                if let Some(notices) = state.waiting.get(&id).and_then(|waiting| waiting.notices.as_ref()) {
                    let _ = notices.try_send(notice);
                }
            }
            ToCaller::Question { id, question: number, topic, params } => {
                // It refuses itself unless it is passed on.
                let (question, withdraws) = Question::new(number, topic, params, outgoing.clone());
                match state.waiting.get_mut(&id) {
                    Some(Waiting { questions: Some(questions), asked, .. }) => {
                        if questions.try_send(question).is_ok() {
                            asked.insert(number, withdraws);
                        }
                    }
                    // Before `withdraws`, or it would count as withdrawn and not answer.
                    _ => drop(question),
                }
            }
            ToCaller::Withdrawn { id, question } => {
                state.waiting.get_mut(&id).map(|waiting| waiting.asked.remove(&question));
            }
            ToCaller::News { server, news } => {
                for listeners in self.fleets_news.get().into_iter().chain([&self.news]) {
                    let _ = listeners.send((server.clone(), news.clone()));
                }
            }
            ToCaller::Outlook(outlook) => state.outlook = outlook,
            ToCaller::Refused(failure) => return Err(failure),
            ToCaller::Personal { id, answer } => _ = state.asking.remove(&id).map(|asked| asked.send(answer)),
            ToCaller::Deployment(bytes) => _ = state.describing.pop_front().map(|asked| asked.send(bytes)),
            ToCaller::Servers(_) | ToCaller::Tools(_) | ToCaller::Evidence(_) | ToCaller::Pong => {}
        }
        Ok(())
    }
}
