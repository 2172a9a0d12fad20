//! What the broker has yet to be told: writes, receipts, events and the tools' states.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use strongroom_protocol::admission::{Event, EventKind, FromEnclave, Write};
use strongroom_protocol::call::{TemplateStatus, ToolStatus};
use strongroom_protocol::receipt::{ChainHead, Receipt};
use strongroom_protocol::{Blob, Check, Digest, Failure, SigningKey};
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::sleep;

use super::unacknowledged::Unacknowledged;

/// Calls stop at either of these, so that a host that cuts the broker off cannot run up unrecorded work.
/// Requests that need not wait for the log stop at as many writes.
const MAX_UNACKNOWLEDGED: usize = 4096;
const MAX_UNACKNOWLEDGED_BYTES: usize = 16 << 20;
/// Past this events are dropped. Denials and limits are in the receipts too.
const MAX_WAITING_EVENTS: usize = 8192;
const EVENTS_PER_MESSAGE: usize = 512;
/// News waits this long for more, so that a busy enclave costs the broker few transactions. Writes do not wait.
const LINGER: Duration = Duration::from_millis(20);
/// A flood of refused calls is one entry in the log for each of these.
const COUNTING_PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Outbox {
    state: Mutex<State>,
    news: Notify,
    urgent_news: Notify,
    refusals: Notify,
    /// Changes at each answer from the broker.
    progress: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    last_call: u64,
    running_calls: usize,
    /// The digest of the newest receipt.
    newest_receipt: Option<Digest>,
    receipts: Unacknowledged<Blob>,
    /// Not numbered until a broker listens, so that a request that gave up waiting is in no log.
    new_writes: VecDeque<(Write, Option<oneshot::Sender<()>>)>,
    writes: Unacknowledged<Write>,
    /// The requests that wait for their writes, by sequence number.
    waiting_requests: BTreeMap<u64, oneshot::Sender<()>>,
    events: VecDeque<Event>,
    /// By caller and check.
    refusals: BTreeMap<(String, Check), u64>,
    tools: BTreeMap<String, ToolStatus>,
    tools_are_sent: bool,
    templates: BTreeMap<String, TemplateStatus>,
    templates_are_sent: bool,
    last_word: LastWord,
}

/// How far [`FromEnclave::Finished`] has come since the newest admission.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum LastWord {
    Owed,
    Sent,
    #[default]
    NotOwed,
}

/// A running call's promise of a receipt. The enclave does not say that it has finished while one is held.
pub(crate) struct Ticket<'a> {
    outbox: &'a Outbox,
    pub(crate) number: u64,
}

impl Ticket<'_> {
    /// Gives the receipt its place in the chain, and signs it.
    pub(crate) fn issue(self, mut receipt: Receipt, key: &SigningKey) -> Blob {
        let mut state = self.outbox.state();
        let head = state.head();
        (receipt.sequence, receipt.previous) = (head.sequence + 1, head.digest);
        let signed = Blob(receipt.sign(key));
        state.newest_receipt = Some(Digest::of(&signed));
        state.receipts.push(signed.clone(), signed.len());
        signed
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.outbox.state().running_calls -= 1;
        self.outbox.news.notify_one();
    }
}

impl Outbox {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic holds the outbox")
    }

    /// `check_lease` runs under the lock, so that no call begins after the enclave has said that it has finished.
    pub(crate) fn begin_call(&self, check_lease: impl FnOnce() -> Result<(), Failure>) -> Result<Ticket<'_>, Failure> {
        let mut state = self.state();
        check_lease()?;
        if state.receipts.len() >= MAX_UNACKNOWLEDGED || state.receipts.bytes() >= MAX_UNACKNOWLEDGED_BYTES {
            let message =
                format!("the broker has not stored the last {} receipts; check that it is up", state.receipts.len());
            return Err(Failure::unavailable(Check::ReceiptsPending, message));
        }
        state.last_call += 1;
        state.running_calls += 1;
        Ok(Ticket { outbox: self, number: state.last_call })
    }

    /// Returns once the write is durably in a broker's log.
    pub(crate) async fn log_write(&self, write: Write) {
        let (sender, recorded) = oneshot::channel();
        self.queue_write(write, Some(sender)).await;
        self.urgent_news.notify_one();
        recorded.await.expect("a request is let go only when its write is recorded");
    }

    /// Returns once the write is on its way.
    pub(crate) async fn log_write_later(&self, write: Write) {
        self.queue_write(write, None).await;
        self.news.notify_one();
    }

    async fn queue_write(&self, write: Write, request: Option<oneshot::Sender<()>>) {
        let mut progress = self.progress.subscribe();
        loop {
            {
                let mut state = self.state();
                if state.has_room_for_write() {
                    return state.new_writes.push_back((write, request));
                }
            }
            let _ = progress.changed().await;
        }
    }

    pub(crate) fn push_event(&self, event: Event) {
        let mut state = self.state();
        if state.events.len() < MAX_WAITING_EVENTS {
            state.events.push_back(event);
            self.news.notify_one();
        }
    }

    /// For a call that was turned away before it could have a receipt.
    pub(crate) fn count_refusal(&self, caller: &str, failure: &Failure) {
        *self.state().refusals.entry((caller.into(), failure.check)).or_default() += 1;
        self.refusals.notify_one();
    }

    pub(crate) fn set_status(&self, program: &str, status: ToolStatus) {
        let mut state = self.state();
        if state.tools.get(program) != Some(&status) {
            state.tools.insert(program.into(), status);
            state.tools_are_sent = false;
            self.news.notify_one();
        }
    }

    pub(crate) fn set_template(&self, program: &str, status: TemplateStatus) {
        let mut state = self.state();
        if state.templates.insert(program.into(), status.clone()) != Some(status) {
            state.templates_are_sent = false;
            self.news.notify_one();
        }
    }

    /// How many calls have no receipt in a broker's log.
    pub(crate) fn missing_receipts(&self) -> usize {
        let state = self.state();
        state.running_calls + state.receipts.len()
    }

    /// Whether a broker has logged that the enclave finished, or it was never admitted.
    pub(crate) fn is_settled(&self) -> bool {
        self.state().last_word == LastWord::NotOwed
    }

    pub(crate) async fn settled(&self) {
        let _ = self.progress.subscribe().wait_for(|()| self.is_settled()).await;
    }

    pub(crate) fn head(&self) -> ChainHead {
        self.state().head()
    }

    pub(crate) fn note_admission(&self) {
        self.state().last_word = LastWord::Owed;
    }

    pub(crate) fn acknowledge_receipts(&self, sequence: u64) {
        self.state().receipts.acknowledge(sequence);
    }

    pub(crate) fn acknowledge_writes(&self, sequence: u64) {
        let mut state = self.state();
        state.writes.acknowledge(sequence);
        for (_, request) in state.waiting_requests.extract_if(..=sequence, |_, _| true) {
            let _ = request.send(());
        }
        drop(state);
        self.progress.send_replace(());
    }

    pub(crate) fn acknowledge_finish(&self) {
        let mut state = self.state();
        if state.last_word == LastWord::Sent {
            state.last_word = LastWord::NotOwed;
        }
        drop(state);
        self.progress.send_replace(());
    }

    /// For a new connection: all that was not acknowledged is sent again.
    pub(crate) fn rewind(&self) {
        let mut state = self.state();
        state.receipts.rewind();
        state.writes.rewind();
        (state.tools_are_sent, state.templates_are_sent) = (false, false);
        if state.last_word == LastWord::Sent {
            state.last_word = LastWord::Owed;
        }
    }

    /// Returns when there may be something to send.
    pub(crate) async fn news(&self) {
        let lingered = async {
            self.news.notified().await;
            sleep(LINGER).await;
        };
        tokio::select! {
            () = self.urgent_news.notified() => {}
            () = lingered => {}
        }
    }

    /// Runs while a broker listens, as an event that is sent is not sent again.
    pub(crate) async fn report_refusals(&self) -> ! {
        loop {
            self.state().report_refusals();
            self.news.notify_one();
            sleep(COUNTING_PERIOD).await;
            self.refusals.notified().await;
        }
    }

    /// `has_lease` runs under the lock, as for [`Self::begin_call`].
    pub(crate) fn next_message(&self, has_lease: impl FnOnce() -> bool) -> Option<FromEnclave> {
        let mut state = self.state();
        state.number_writes();
        if let Some(writes) = state.writes.next_batch() {
            return Some(FromEnclave::Writes(writes));
        }
        let is_finishing = state.last_word == LastWord::Owed && state.running_calls == 0 && !has_lease();
        if is_finishing {
            state.report_refusals();
        }
        if !std::mem::replace(&mut state.templates_are_sent, true) && !state.templates.is_empty() {
            return Some(FromEnclave::Templates(state.templates.clone()));
        }
        if !std::mem::replace(&mut state.tools_are_sent, true) {
            return Some(FromEnclave::Tools(state.tools.clone()));
        }
        if !state.events.is_empty() {
            let count = state.events.len().min(EVENTS_PER_MESSAGE);
            return Some(FromEnclave::Events(state.events.drain(..count).collect()));
        }
        if let Some(receipts) = state.receipts.next_batch() {
            return Some(FromEnclave::Receipts(receipts));
        }
        is_finishing.then(|| {
            state.last_word = LastWord::Sent;
            FromEnclave::Finished(state.head())
        })
    }
}

impl State {
    fn head(&self) -> ChainHead {
        ChainHead { sequence: self.receipts.newest(), digest: self.newest_receipt.unwrap_or(Digest::ZERO) }
    }

    fn forget_abandoned_writes(&mut self) {
        self.new_writes.retain(|(_, request)| !request.as_ref().is_some_and(oneshot::Sender::is_closed));
    }

    fn has_room_for_write(&mut self) -> bool {
        let has_room = |state: &Self| state.new_writes.len() + state.writes.len() < MAX_UNACKNOWLEDGED;
        if !has_room(self) {
            self.forget_abandoned_writes();
        }
        has_room(self)
    }

    fn number_writes(&mut self) {
        self.forget_abandoned_writes();
        while let Some((mut write, request)) = self.new_writes.pop_front() {
            write.sequence = self.writes.newest() + 1;
            self.waiting_requests.extend(request.map(|request| (write.sequence, request)));
            let size = strongroom_protocol::wire::encode(&write).len();
            self.writes.push(write, size);
        }
    }

    fn report_refusals(&mut self) {
        for ((caller, check), count) in std::mem::take(&mut self.refusals) {
            let what = EventKind::CallsRefused { check, count };
            self.events.push_back(Event { call: None, caller, tool: String::new(), what });
        }
    }
}
