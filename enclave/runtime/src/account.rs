//! The calls that answer for a sandbox's requests: asking for their approvals, and putting requests on their record.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, select_all};
use strongroom_gateway::{Account, Actor, Entry, Note, Outgoing, no_call};
use strongroom_protocol::admission::{ApprovalRequest, Verdict, Write};
use strongroom_protocol::deployment::{Kind, Record};
use strongroom_protocol::labels::{self, Labels};
use strongroom_protocol::receipt::UpstreamRequest;
use strongroom_protocol::{Check, Failure};

use crate::call::{AwaitingApproval, Call, Listing};
use crate::lease::Dependant;
use crate::services::Services;

/// How long a request that may write waits for a broker.
const RECORDING_TIME: Duration = Duration::from_secs(20);
/// Keeps a receipt small however many calls a caller may make at once.
const MAX_SHARERS_LISTED: usize = 64;
/// A tool chooses the paths and names that are recorded, so each is cut to this.
const MAX_RECORDED_BYTES: usize = 512;

/// The calls that a sandbox was working on when it began a request, oldest first. There is at least one.
///
/// Only a `session` server has several, all of one caller. Nothing shows which of them a request is for, so it goes on
/// the record of each, and may go on until the last of them is over.
pub(crate) struct CallAccount {
    calls: Vec<Arc<Call>>,
    /// The numbers of calls that were cut short, and that the server may still be working on.
    lingering: Vec<u64>,
    turn: u64,
}

impl Account for CallAccount {
    fn actor(&self) -> Option<Arc<Actor>> {
        Some(self.newest().actor.clone())
    }

    fn closed(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            for call in &self.calls {
                call.over.cancelled().await;
            }
        })
    }

    fn turn(&self) -> u64 {
        self.turn
    }

    fn was_cut_short(&self) -> bool {
        self.calls.iter().any(|call| call.cut_short.is_cancelled())
    }

    /// A remote server gets only its call's input, and that was held back whole.
    fn is_restrained(&self) -> bool {
        let is_remote = matches!(&self.newest().actor.grants().kind, Kind::Server(it) if it.transport.is_remote());
        !is_remote && self.calls.iter().any(|call| call.labels.labels().restrains())
    }

    fn is_cleared(&self) -> bool {
        self.calls.iter().all(|call| call.is_cleared.load(Ordering::SeqCst))
    }

    fn take_on(&self, labels: Labels) {
        self.calls.iter().for_each(|call| call.labels.take_on(labels));
    }

    fn approve(&self, request: ApprovalRequest) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(async move {
            let is_for_labels = request.rule == labels::RULE;
            // Unless an answer comes, nothing was sent.
            let mut judged = Judged { calls: if is_for_labels { &self.calls } else { &[] }, is_approved: false };
            self.ask(ApprovalRequest { tool: self.tool().into(), ..request }).await?;
            judged.approve();
            Ok(())
        })
    }

    /// Charges the request to the lease and lists it for the receipts. One that may write goes to the broker's log first.
    fn record<'a>(&'a self, request: Outgoing<'a>) -> BoxFuture<'a, Result<Entry, Failure>> {
        Box::pin(async move {
            self.services().lease.charge_request().inspect_err(|failure| self.note(Note::Fatal(failure)))?;
            if request.may_write {
                self.log(&request).await?;
            }
            self.list(&request)
        })
    }

    fn note(&self, note: Note<'_>) {
        for call in &self.calls {
            match note {
                Note::Denied { check, subject, message } => call.record_denial(check, subject, message),
                Note::Masked(masked) => call.record_masked(masked),
                Note::Fatal(failure) => call.abort(failure.clone()),
            }
        }
    }
}

/// Puts the labels' verdict on the record, however the wait for it ends.
struct Judged<'a> {
    calls: &'a [Arc<Call>],
    is_approved: bool,
}

impl Judged<'_> {
    fn approve(&mut self) {
        self.is_approved = true;
    }
}

impl Drop for Judged<'_> {
    fn drop(&mut self) {
        let verdict = if self.is_approved { labels::Verdict::Approved } else { labels::Verdict::Refused };
        self.calls.iter().for_each(|call| call.record_verdict(verdict));
    }
}

impl CallAccount {
    pub(crate) fn new(calls: Vec<Arc<Call>>, lingering: impl Iterator<Item = u64>) -> Option<Self> {
        (!calls.is_empty()).then(|| Self { calls, lingering: lingering.take(MAX_SHARERS_LISTED).collect(), turn: 0 })
    }

    /// See [`Account::turn`].
    pub(crate) fn at_turn(self, turn: u64) -> Self {
        Self { turn, ..self }
    }

    pub(crate) fn calls(&self) -> &[Arc<Call>] {
        &self.calls
    }

    fn newest(&self) -> &Call {
        &self.calls[self.calls.len() - 1]
    }

    fn services(&self) -> &Services {
        &self.newest().services
    }

    /// The server's name, if the calls are of different tools.
    fn tool(&self) -> &str {
        let Call { tool, actor, .. } = self.newest();
        if self.calls.iter().all(|call| call.tool == *tool) { tool } else { &actor.program }
    }

    async fn ask(&self, request: ApprovalRequest) -> Result<(), Failure> {
        let why = match request.rule.as_str() {
            labels::RULE => format!("{}, so this", labels::RULE),
            rule => format!("\"{rule}\" in `ask`"),
        };
        let refusal = |check, outcome| Err(Failure::refused(check, format!("{why} needs approval, and {outcome}")));
        if self.services().approvals.timeout().is_zero() {
            let outcome =
                "only a stack that `strongroom up` keeps running can be given one; start that, and call again";
            return refusal(Check::ApprovalTimeout, outcome);
        }
        let pauses = Vec::from_iter(self.calls.iter().filter_map(|call| call.await_approval()));
        if pauses.is_empty() {
            return refusal(Check::ApprovalTimeout, "no answer came in time for an earlier request of this call");
        }
        let verdict = tokio::select! {
            biased;
            // It may be that very call's request, and nobody who cancels a payment expects it to be approved later.
            _ = select_all(self.calls.iter().map(|call| call.cut_short.cancelled().boxed())) => {
                return refusal(Check::ApprovalWithdrawn, "a call that it may belong to was cut short; send it again");
            }
            verdict = self.services().approvals.ask(request) => verdict,
        };
        if matches!(verdict, Some(Verdict::Approved | Verdict::Denied)) {
            pauses.into_iter().for_each(AwaitingApproval::answered);
        }
        match verdict {
            Some(Verdict::Approved) => Ok(()),
            Some(Verdict::Denied) => refusal(Check::ApprovalDenied, "the owner denied it"),
            Some(Verdict::TimedOut) => refusal(Check::ApprovalTimeout, "no answer came in time"),
            None => refusal(Check::ApprovalQueue, "too many of this caller's requests wait already"),
        }
    }

    async fn log(&self, request: &Outgoing<'_>) -> Result<(), Failure> {
        let (actor, oldest) = (&self.newest().actor, &self.calls[0]);
        let author =
            Author { actor, tool: self.tool(), call: Some(oldest.number), shared_with: self.numbers_but(oldest) };
        log_write(self.services(), author, request).await
    }

    fn list(&self, request: &Outgoing<'_>) -> Result<Entry, Failure> {
        let secrets = self.services().deployment.upstreams[request.upstream].service.secrets();
        let mut listings = Vec::new();
        for call in &self.calls {
            let listed = UpstreamRequest {
                upstream: request.upstream.into(),
                method: request.method.into(),
                host: call.recordable(request.host),
                path: request.path.into(),
                status: None,
                shared_with: self.numbers_but(call),
            };
            listings.push((call.clone(), call.list_request(listed, request.may_write, &secrets)));
        }
        if listings.iter().all(|(_, listing)| *listing == Listing::TooLate) {
            return Err(no_call());
        }
        Ok(Box::new(move |status| listings.iter().for_each(|(call, listing)| call.record_status(*listing, status))))
    }

    fn numbers_but(&self, own: &Call) -> Vec<u64> {
        let others = self.calls.iter().map(|call| call.number).chain(self.lingering.iter().copied());
        others.filter(|number| *number != own.number).take(MAX_SHARERS_LISTED).collect()
    }
}

/// Whom the log names for a request.
pub(crate) struct Author<'a> {
    pub(crate) actor: &'a Actor,
    pub(crate) tool: &'a str,
    /// `None` for a server's own request.
    pub(crate) call: Option<u64>,
    pub(crate) shared_with: Vec<u64>,
}

/// Returns once the request may be sent.
pub(crate) async fn log_write(services: &Services, author: Author<'_>, request: &Outgoing<'_>) -> Result<(), Failure> {
    let (Author { actor, tool, call, shared_with }, upstream) =
        (author, &services.deployment.upstreams[request.upstream]);
    let write = Write {
        sequence: 0,
        call: call.unwrap_or(0),
        shared_with,
        caller: actor.caller.clone(),
        tool: tool.into(),
        upstream: request.upstream.into(),
        method: recordable(actor, request.method),
        host: recordable(actor, request.host),
        path: actor.keyring.scrubber.scrub_text(request.path),
        secrets: upstream.service.secrets().into_iter().map(String::from).collect(),
    };
    let logged = async {
        match upstream.record {
            Record::Before => services.outbox.log_write(write).await,
            Record::After => services.outbox.log_write_later(write).await,
        }
    };
    tokio::time::timeout(RECORDING_TIME, logged).await.map_err(|_| {
        let message = format!(
            "it may change something, and no broker has logged it within {RECORDING_TIME:?}, so it was not sent; \
             check that the enclave reaches a broker"
        );
        Failure::unavailable(Check::Record, message)
    })
}

/// Text from a tool, made fit for the record.
pub(crate) fn recordable(actor: &Actor, text: &str) -> String {
    let mut text = actor.keyring.scrubber.scrub_text(text);
    text.truncate(text.floor_char_boundary(MAX_RECORDED_BYTES));
    text
}
