//! What an instance is working on, and so whose account its requests are on.

use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use strongroom_gateway::{Account, Actor, Entry, Keyring, Masked, Note, Outgoing, Tenant, no_call};
use strongroom_protocol::admission::{ApprovalRequest, Event, EventKind};
use strongroom_protocol::deployment::{Kind, Program};
use strongroom_protocol::receipt::Denial;
use strongroom_protocol::{Check, Failure};
use strongroom_sandbox::Observer;
use tokio_util::sync::CancellationToken;

use super::denied::DeniedAtStart;
use super::lines::Purpose;
use super::own::{OwnAccount, OwnRequests};
use crate::account::CallAccount;
use crate::call::Call;
use crate::factory::InstanceFactory;
use crate::labels::Carrier;
use crate::lease::Epoch;
use crate::services::Services;

const MAX_DENIALS_WITHOUT_CALL: usize = 16;

/// The calls that an instance is working on. Only a `session` server's instance ever has more than one.
pub(super) struct ActiveCalls {
    pub(super) program: String,
    pub(super) services: Arc<Services>,
    /// From before it was made.
    pub(super) since: Epoch,
    /// Cancelled once a server has been greeted and listed, or an agent is well. Any other program has no such time.
    pub(super) started: CancellationToken,
    pub(super) denied_at_start: Arc<DeniedAtStart>,
    /// Set if it started with a caller's own values, which are not wiped as idle for as long as this is kept.
    pub(super) callers_keyring: Option<Arc<Keyring>>,
    /// The labels of its volumes.
    pub(super) stored: Arc<Carrier>,
    /// The labels of what it has read for no caller. Each call gets them.
    pub(super) fetched: Arc<Carrier>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    stays: Vec<Stay>,
    /// How many calls have been admitted.
    turns: u64,
    /// The turn of the newest call that found the instance idle.
    busy_since: u64,
    denials_without_call: usize,
    /// What was masked while no call ran. The next call reports it.
    masked: Masked,
    pub(super) own: OwnRequests,
    /// Set in `lock`, which shows what a server was denied even if it starts.
    denied_in_trial: Vec<Denial>,
}

/// One call's use of an instance.
struct Stay {
    call: Weak<Call>,
    number: u64,
    turn: u64,
    cut_short: CancellationToken,
    /// When its time would have run out.
    until: Instant,
}

impl Stay {
    fn running(&self) -> Option<Arc<Call>> {
        self.call.upgrade().filter(|call| !call.over.is_cancelled())
    }

    /// A server need not heed a cancellation, nor say whether it has.
    fn may_linger(&self) -> bool {
        self.cut_short.is_cancelled() && Instant::now() < self.until
    }
}

impl ActiveCalls {
    pub(super) fn new(factory: &InstanceFactory) -> Arc<Self> {
        let this = Self {
            program: factory.name.clone(),
            services: factory.services.clone(),
            since: factory.services.lease.epoch(),
            started: CancellationToken::new(),
            denied_at_start: factory.denied_at_start.clone(),
            callers_keyring: factory.callers_keyring.clone(),
            stored: Arc::default(),
            fetched: Arc::default(),
            state: Mutex::default(),
        };
        if !matches!(factory.program().kind, Kind::Server(_) | Kind::Agent(_)) {
            this.end_start();
        }
        this.into()
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic holds an instance's calls")
    }

    pub(super) fn grants(&self) -> &Program {
        &self.services.deployment.programs[&self.program]
    }

    pub(super) fn tenant(self: &Arc<Self>) -> Arc<Tenant> {
        let this = self.clone();
        Tenant::new(move || match this.current() {
            Some(account) => Arc::new(account),
            None => OwnAccount::open(&this, Purpose::Work).unwrap_or_else(|| this.clone()),
        })
    }

    pub(super) fn end_start(&self) {
        self.started.cancel();
    }

    /// It has started well, so what it was denied explains no failure.
    pub(super) fn forgive_denials(&self) {
        let denials = self.denied_at_start.take();
        if matches!(&self.grants().kind, Kind::Server(server) if server.trial) {
            self.state().denied_in_trial = denials;
        }
    }

    pub(super) fn own_requests(&self) -> u32 {
        self.state().own.count()
    }

    /// Whether no call has used it, and it has reached an upstream with something that has since been taken away.
    pub(super) fn has_stale_start(&self) -> bool {
        let state = self.state();
        let Some(retired) = state.own.first_keyring.clone().filter(|_| state.turns == 0) else { return false };
        drop(state);
        retired.is_cancelled() || !OwnAccount::stands(self)
    }

    pub(super) fn admit(&self, call: &Arc<Call>) {
        call.keep([self.fetched.flow_into(&call.labels)]);
        let mut state = self.state();
        state.turns += 1;
        if state.stays.iter().all(|earlier| earlier.running().is_none()) {
            state.busy_since = state.turns;
        }
        state.stays.retain(|earlier| earlier.running().is_some() || earlier.may_linger());
        let stay = Stay {
            call: Arc::downgrade(call),
            number: call.number,
            turn: state.turns,
            cut_short: call.cut_short.clone(),
            until: Instant::now() + Duration::from_millis(self.grants().limits.time_ms),
        };
        state.stays.push(stay);
        call.record_masked(&std::mem::take(&mut state.masked));
        for Denial { check, subject, message } in std::mem::take(&mut state.denied_in_trial) {
            call.record_denial(Check::named(&check), &subject, &message);
        }
        self.end_start();
    }

    /// The calls that are not over. What the sandbox does now goes on their record.
    pub(super) fn current(&self) -> Option<CallAccount> {
        let state = self.state();
        let lingering = state.stays.iter().rev().filter(|stay| stay.may_linger()).map(|stay| stay.number);
        CallAccount::new(state.stays.iter().filter_map(Stay::running).collect(), lingering)
            .map(|account| account.at_turn(state.turns))
    }

    pub(super) fn deny_without_call(&self, denial: Denial) {
        let mut state = self.state();
        if state.denials_without_call < MAX_DENIALS_WITHOUT_CALL {
            state.denials_without_call += 1;
            self.report(EventKind::Denied(denial));
        }
    }

    fn report(&self, what: EventKind) {
        let (caller, tool) = (Actor::NO_CALLER.into(), self.program.clone());
        self.services.outbox.push_event(Event { call: None, caller, tool, what });
    }
}

/// The account that grants nothing. It answers for the sandbox between calls.
impl Account for ActiveCalls {
    fn actor(&self) -> Option<Arc<Actor>> {
        None
    }

    fn closed(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    fn was_cut_short(&self) -> bool {
        let state = self.state();
        state.stays.iter().any(|stay| stay.turn >= state.busy_since && stay.cut_short.is_cancelled())
    }

    fn approve(&self, _: ApprovalRequest) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(async { Err(no_call()) })
    }

    fn record<'a>(&'a self, _: Outgoing<'a>) -> BoxFuture<'a, Result<Entry, Failure>> {
        Box::pin(async { Err(no_call()) })
    }

    fn note(&self, note: Note<'_>) {
        match (self.current(), note) {
            (Some(account), note) => account.note(note),
            (None, Note::Denied { check, .. }) => {
                // With no call there is no scrubber at hand, so nothing that the tool wrote is kept.
                let message = "denied while the sandbox served no call".into();
                self.deny_without_call(Denial { check: check.name().into(), subject: String::new(), message });
            }
            (None, Note::Masked(masked)) => self.state().masked.add(masked),
            (None, Note::Fatal(_)) => {}
        }
    }
}

impl Observer for ActiveCalls {
    fn blocked(&self, system_call: &'static str) {
        let message = "the sandbox does not allow this system call";
        self.note(Note::Denied { check: Check::SystemCall, subject: system_call, message });
    }

    fn drifted(&self, what: &str) {
        let drift = EventKind::Drift(what.into());
        match self.current() {
            Some(account) => account.calls().iter().for_each(|call| call.report(drift.clone())),
            None => self.report(drift),
        }
    }
}
