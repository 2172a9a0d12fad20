//! An instance of a program: one sandbox together with the gateway that serves it, and the calls that it is working on.

use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use strongroom_gateway::{Account, Actor, Entry, Keyring, Note, Outgoing, Tenant, no_call};
use strongroom_protocol::admission::{ApprovalRequest, Event, EventKind};
use strongroom_protocol::receipt::Denial;
use strongroom_protocol::{Check, Failure};
use strongroom_sandbox::{Ending, Observer, Sandbox, Stdio};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::account::CallAccount;
use crate::call::Call;
use crate::factory::InstanceFactory;
use crate::peer::Peer;
use crate::services::Services;

/// What a sandbox's denials are recorded under when it serves no call.
const NO_CALLER: &str = "";
const MAX_DENIALS_BETWEEN_CALLS: u32 = 16;

pub(crate) struct Instance {
    sandbox: Sandbox,
    calls: Arc<ActiveCalls>,
    /// Set if the program was given real values. Cancelled when they are out of date.
    revealed: Option<CancellationToken>,
    _gateway: AbortOnDropHandle<()>,
}

impl Instance {
    pub(crate) async fn open(factory: &InstanceFactory) -> Result<Self, Failure> {
        let calls = Arc::new(ActiveCalls {
            program: factory.name.clone(),
            services: factory.services.clone(),
            state: Mutex::default(),
        });
        let (sandbox, sockets) = factory.spawn(calls.clone()).await?;
        let tenant = Tenant::new({
            let calls = calls.clone();
            move || calls.current().map_or_else(|| calls.clone() as Arc<dyn Account>, |account| Arc::new(account))
        });
        let serving = factory.routes.clone().serve(sockets.names, sockets.listeners, tenant);
        let _gateway = AbortOnDropHandle::new(tokio::spawn(serving));
        Ok(Self { sandbox, calls, revealed: None, _gateway })
    }

    pub(crate) fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    pub(crate) fn peer(&self) -> &dyn Peer {
        &self.sandbox
    }

    /// See [`Sandbox::rest`].
    pub(crate) fn rest(&self) -> u64 {
        self.sandbox.rest()
    }

    pub(crate) fn wake(&self) {
        self.sandbox.wake();
    }

    /// Executes the program.
    pub(crate) async fn start(&mut self, keyring: &Keyring) -> Result<Stdio, Failure> {
        let revealed = keyring.revealed(&self.calls.services.deployment.programs[&self.calls.program])?;
        self.revealed = (!revealed.is_empty()).then(|| keyring.retired.clone());
        self.sandbox.start(revealed).await
    }

    /// Opens the gateway to the sandbox, on this call's account, until the call is over.
    pub(crate) fn admit(&self, call: &Arc<Call>) {
        self.sandbox.wake();
        let mut state = self.calls.state();
        state.stays.retain(|earlier| earlier.running().is_some() || earlier.may_linger());
        state.stays.push(Stay {
            call: Arc::downgrade(call),
            number: call.number,
            cut_short: call.cut_short.clone(),
            until: Instant::now() + Duration::from_millis(self.sandbox.limits().time_ms),
        });
    }

    /// Ends the sandbox, and with this failure the calls that it is working on.
    pub(crate) fn end(&self, failure: &Failure) {
        self.calls.note(Note::Fatal(failure));
        self.sandbox.end(Ending::Killed);
    }

    /// For a program that was given real values: cancelled when they are out of date.
    pub(crate) fn outdated(&self) -> Option<CancellationToken> {
        self.revealed.clone()
    }

    /// False once the sandbox has died, or holds a secret that has been rotated or wiped.
    pub(crate) fn is_usable(&self) -> bool {
        !self.sandbox.has_ended() && !self.revealed.as_ref().is_some_and(CancellationToken::is_cancelled)
    }
}

/// The calls that an instance is working on. Only a `session` server's instance ever has more than one.
struct ActiveCalls {
    program: String,
    services: Arc<Services>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    stays: Vec<Stay>,
    denials_between_calls: u32,
}

/// One call's use of an instance.
struct Stay {
    call: Weak<Call>,
    number: u64,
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
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic holds an instance's calls")
    }

    /// The calls that are not over. What the sandbox does now goes on their record.
    fn current(&self) -> Option<CallAccount> {
        let state = self.state();
        let lingering = state.stays.iter().rev().filter(|stay| stay.may_linger()).map(|stay| stay.number);
        CallAccount::new(state.stays.iter().filter_map(Stay::running).collect(), lingering)
    }

    fn deny_between_calls(&self, check: Check) {
        let mut state = self.state();
        if state.denials_between_calls < MAX_DENIALS_BETWEEN_CALLS {
            state.denials_between_calls += 1;
            // With no call there is no scrubber at hand, so nothing that the tool wrote is kept.
            let message = "denied while the sandbox served no call".into();
            self.report(EventKind::Denied(Denial { check: check.name().into(), subject: String::new(), message }));
        }
    }

    fn report(&self, what: EventKind) {
        self.services.outbox.push_event(Event {
            call: None,
            caller: NO_CALLER.into(),
            tool: self.program.clone(),
            what,
        });
    }
}

/// The sandbox's own account, which grants nothing. It answers for the sandbox between calls.
impl Account for ActiveCalls {
    fn actor(&self) -> Option<Arc<Actor>> {
        None
    }

    fn closed(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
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
            (None, Note::Denied { check, .. }) => self.deny_between_calls(check),
            (None, Note::Masked(_) | Note::Fatal(_)) => {}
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
