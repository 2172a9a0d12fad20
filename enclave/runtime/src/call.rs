//! One call in flight: who made it, which secrets it may use, and the record of what it did.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use strongroom_gateway::{Actor, Masked};
use strongroom_protocol::admission::{Event, EventKind, Subject};
use strongroom_protocol::call::{Notice, ToCaller};
use strongroom_protocol::deployment::{Deployment, Role, as_grantee, stands_for, table_of};
use strongroom_protocol::labels::Verdict;
use strongroom_protocol::receipt::{Activity, Denial, MAX_LISTED, UpstreamRequest};
use strongroom_protocol::{Check, Failure};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::dialogue::Dialogue;
use crate::labels::{Carrier, Flow};
use crate::lease::{Dependant, Epoch};
use crate::services::Services;
use crate::thinking::Questions;

/// A tool chooses the paths and names that are recorded, so each is cut to this.
const MAX_RECORDED_BYTES: usize = 512;

/// A caller's connection, or an agent's sandbox, as its calls see it.
pub(crate) struct Session {
    pub(crate) caller: String,
    /// Set if an agent makes the calls for that caller.
    pub(crate) agent: Option<String>,
    pub(crate) labels: Arc<Carrier>,
    pub(crate) outgoing: mpsc::Sender<ToCaller>,
    /// Cancelled when the connection ends.
    pub(crate) closed: CancellationToken,
    pub(crate) dialogue: Dialogue,
}

impl Session {
    /// An agent has its own list, whatever its caller has.
    pub(crate) fn tools<'a>(&self, deployment: &'a Deployment) -> &'a BTreeSet<String> {
        let agent = self.agent.as_ref().and_then(|name| deployment.programs[name].agent());
        agent.map_or(&deployment.caller(&self.caller).tools, |agent| &agent.tools)
    }

    /// Whose grants it uses, as [`Subject::Grant`] names them.
    pub(crate) fn grantee(&self) -> String {
        self.agent.as_deref().map_or_else(|| table_of(&self.caller).into(), as_grantee)
    }
}

pub(crate) struct Call {
    /// The caller's number for it.
    pub(crate) id: u64,
    /// The enclave's number for it, on its receipt and in the log.
    pub(crate) number: u64,
    /// From before it took its keyring.
    pub(crate) epoch: Epoch,
    pub(crate) session: Arc<Session>,
    pub(crate) tool: String,
    pub(crate) actor: Arc<Actor>,
    pub(crate) services: Arc<Services>,
    /// Cancelled when the call is aborted or done. Its upstream requests end then.
    pub(crate) over: CancellationToken,
    /// Cancelled only when it is aborted. A server may then still be working on it.
    pub(crate) cut_short: CancellationToken,
    abort_reason: OnceLock<Failure>,
    record: Mutex<Record>,
    approvals: watch::Sender<Approvals>,
    pub(crate) questions: Mutex<Questions>,
    /// Joined to its conversation's, and to those of the volumes and the sandbox that it uses.
    pub(crate) labels: Arc<Carrier>,
    flows: Mutex<Vec<Flow>>,
    /// See [`strongroom_gateway::Account::is_cleared`].
    pub(crate) is_cleared: AtomicBool,
}

#[derive(Default)]
pub(crate) struct Record {
    pub(crate) activity: Activity,
    reads: usize,
    /// The requests that may write.
    pub(crate) writes: usize,
}

#[derive(Default)]
struct Approvals {
    waiting: usize,
    /// Spent on requests that timed out or were given up.
    in_vain: Duration,
}

/// Stops the call's clock for as long as it is held.
pub(crate) struct AwaitingApproval<'a> {
    call: &'a Call,
    /// Until the owner has answered.
    since: Option<Instant>,
}

impl AwaitingApproval<'_> {
    pub(crate) fn answered(mut self) {
        self.since = None;
    }
}

impl Drop for AwaitingApproval<'_> {
    fn drop(&mut self) {
        self.call.approvals.send_modify(|approvals| {
            approvals.waiting -= 1;
            approvals.in_vain += self.since.map(|since| since.elapsed()).unwrap_or_default();
        });
    }
}

impl Call {
    pub(crate) async fn begin(
        services: &Arc<Services>,
        session: &Arc<Session>,
        id: u64,
        number: u64,
        tool: &str,
    ) -> Result<Arc<Self>, Failure> {
        let program = &services.deployment.tools[tool].program;
        let revealed = services.deployment.programs[program].revealed().map(|(_, secret)| secret.to_owned());
        let activity = Activity { secrets: revealed.collect(), ..Activity::default() };
        let epoch = services.lease.epoch();
        let actor = Actor {
            caller: session.caller.clone(),
            program: program.clone(),
            deployment: services.deployment.clone(),
            keyring: services.lease.keyring_for(program, &session.caller).await?,
        };
        let labels = Arc::<Carrier>::default();
        let call = Arc::new(Self {
            id,
            number,
            epoch,
            session: session.clone(),
            tool: tool.into(),
            actor: actor.into(),
            services: services.clone(),
            over: CancellationToken::new(),
            cut_short: CancellationToken::new(),
            abort_reason: OnceLock::new(),
            record: Record { activity, ..Record::default() }.into(),
            approvals: watch::Sender::default(),
            questions: Mutex::default(),
            flows: Vec::from(labels.join(&session.labels)).into(),
            labels,
            is_cleared: false.into(),
        });
        services.lease.enrol(call.clone()).map(|()| call)
    }

    /// Until it is dropped.
    pub(crate) fn keep(&self, flows: impl IntoIterator<Item = Flow>) {
        self.flows.lock().expect("no panic holds a call's flows").extend(flows);
    }

    pub(crate) async fn aborted(&self) -> Failure {
        self.over.cancelled().await;
        self.abort_reason.get_or_init(|| Failure::tool(Check::Cancelled, "the call was cancelled")).clone()
    }

    /// Returns when the call has run for this long. Waiting for an approval or an answer does not count.
    pub(crate) async fn out_of_time(&self, mut left: Duration) {
        let mut approvals = self.approvals.subscribe();
        loop {
            let _ = approvals.wait_for(|approvals| approvals.waiting == 0).await;
            let resumed = Instant::now();
            if timeout(left, approvals.wait_for(|approvals| approvals.waiting > 0)).await.is_err() {
                return;
            }
            left = left.saturating_sub(resumed.elapsed());
        }
    }

    /// `None` once the call has waited in vain for as long as one request may, or a tool could ask again and again and
    /// so run for ever.
    pub(crate) fn await_approval(&self) -> Option<AwaitingApproval<'_>> {
        let timeout = self.services.approvals.timeout();
        let may_wait = self.approvals.send_if_modified(|approvals| {
            approvals.waiting += usize::from(approvals.in_vain < timeout);
            approvals.in_vain < timeout
        });
        may_wait.then(|| AwaitingApproval { call: self, since: Some(Instant::now()) })
    }

    /// Whether another tool stands revoked, for all or for this caller.
    pub(crate) fn lacks(&self, tool: &str) -> bool {
        let grant = Subject::Grant { caller: self.session.grantee(), tool: tool.into() };
        [grant, Subject::Tool(tool.into())].iter().any(|subject| self.services.lease.is_revoked(subject))
    }

    pub(crate) fn role(&self) -> Role {
        self.services.deployment.tools[&self.tool].role
    }

    /// For a wait that is bounded elsewhere.
    pub(crate) fn stop_clock(&self) -> AwaitingApproval<'_> {
        self.approvals.send_modify(|approvals| approvals.waiting += 1);
        AwaitingApproval { call: self, since: None }
    }

    pub(crate) fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().expect("no panic holds a call's record")
    }

    /// Text from a tool, made fit for the record.
    pub(crate) fn recordable(&self, text: &str) -> String {
        let mut text = self.actor.keyring.scrubber.scrub_text(text);
        text.truncate(text.floor_char_boundary(MAX_RECORDED_BYTES));
        text
    }

    /// Reads and writes each have their own room, so that no number of reads hides a write.
    pub(crate) fn list_request(&self, mut request: UpstreamRequest, may_write: bool, secrets: &[&str]) -> Listing {
        (request.method, request.path) = (self.recordable(&request.method), self.recordable(&request.path));
        let Record { activity, reads, writes } = &mut *self.record();
        // The receipt is made only after this is cancelled, and under this lock.
        if self.over.is_cancelled() {
            return Listing::TooLate;
        }
        activity.secrets.extend(secrets.iter().map(|name| name.to_string()));
        let count = if may_write { writes } else { reads };
        *count += 1;
        if *count > MAX_LISTED {
            // The gateway bounds how many hosts a sandbox reaches.
            if activity.requests.iter().all(|listed| listed.host != request.host) {
                activity.other_hosts.insert(request.host);
            }
            activity.unlisted_requests += 1;
            return Listing::Counted;
        }
        activity.requests.push(request);
        Listing::At(activity.requests.len() - 1)
    }

    pub(crate) fn record_status(&self, listing: Listing, status: u16) {
        if let Listing::At(place) = listing
            && let Some(request) = self.record().activity.requests.get_mut(place)
        {
            request.status = Some(status);
        }
    }

    pub(crate) fn record_verdict(&self, verdict: Verdict) {
        let activity = &mut self.record().activity;
        activity.verdict = activity.verdict.max(Some(verdict));
    }

    pub(crate) fn record_masked(&self, masked: &Masked) {
        for (secret, count) in &masked.0 {
            *self.record().activity.masked.entry(secret.clone()).or_default() += count;
        }
    }

    /// Scrubs what the tool wrote for its caller.
    pub(crate) fn scrub(&self, bytes: &mut [u8]) {
        self.record_masked(&self.actor.keyring.scrubber.scrub(bytes));
    }

    pub(crate) fn scrub_text(&self, text: &mut String) {
        let mut bytes = std::mem::take(text).into_bytes();
        self.scrub(&mut bytes);
        *text = String::from_utf8_lossy(&bytes).into_owned();
    }

    pub(crate) fn record_denial(&self, check: Check, subject: &str, message: &str) {
        if check == Check::Labels || check == Check::ApprovalBody && self.labels.labels().restrains() {
            self.record_verdict(Verdict::Refused);
        }
        let denial =
            Denial { check: check.name().into(), subject: self.recordable(subject), message: self.recordable(message) };
        let activity = &mut self.record().activity;
        if activity.denials.len() == MAX_LISTED || activity.denials.contains(&denial) {
            activity.unlisted_denials += 1;
            return;
        }
        activity.denials.push(denial.clone());
        self.report(EventKind::Denied(denial));
    }

    pub(crate) fn report(&self, what: EventKind) {
        let (caller, tool) = (self.actor.caller.clone(), self.tool.clone());
        self.services.outbox.push_event(Event { call: Some(self.number), caller, tool, what });
    }

    /// Passes news to the caller, scrubbed. News is dropped when the caller is slow to read.
    pub(crate) fn notify(&self, mut notice: Notice) {
        let texts = match &mut notice {
            Notice::Progress { message, .. } => [message.as_mut(), None],
            Notice::Log { logger, data, .. } => [logger.as_mut(), Some(data)],
        };
        texts.into_iter().flatten().for_each(|text| self.scrub_text(text));
        let _ = self.session.outgoing.try_send(ToCaller::Notice { id: self.id, notice });
    }
}

impl Dependant for Call {
    fn since(&self) -> Epoch {
        self.epoch
    }

    fn depends_on(&self, subject: &Subject) -> bool {
        match subject {
            Subject::Secret(name) => self.actor.keyring.names().any(|held| held == name),
            Subject::Caller(name) => stands_for(name, &self.actor.caller),
            Subject::Tool(name) => *name == self.tool || *name == self.actor.program,
            Subject::Grant { caller, tool } => *tool == self.tool && *caller == self.session.grantee(),
            Subject::Enclave(_) | Subject::Deployment(_) => true,
        }
    }

    fn abort(&self, failure: Failure) {
        let _ = self.abort_reason.set(failure);
        self.cut_short.cancel();
        self.over.cancel();
    }
}

/// What became of a request on a call's receipt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Listing {
    At(usize),
    Counted,
    /// The call is over.
    TooLate,
}

impl Drop for Call {
    fn drop(&mut self) {
        self.services.lease.sign_off(self);
    }
}
