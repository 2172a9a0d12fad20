//! A room: one sandbox together with the gateway that serves it, and the calls that it is working on.

use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use strongroom_protocol::Failure;
use strongroom_protocol::admission::{Event, Happening};
use strongroom_protocol::deployment::Program;
use strongroom_protocol::receipt::Denial;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::call::Call;
use crate::gateway::Routes;
use crate::keyring::Keyring;
use crate::requester::Requester;
use crate::sandbox::{BlueprintId, Ending, Observer, Sandbox, Spawner, Stdio};
use crate::services::Services;

/// What a sandbox's denials are recorded under when it serves no call.
const NO_CALLER: &str = "";
const MAX_DENIALS_BETWEEN_CALLS: u32 = 16;

/// Makes the rooms of one program.
pub(crate) struct Plan {
    pub(crate) name: String,
    pub(crate) services: Arc<Services>,
    pub(crate) spawner: Arc<Spawner>,
    pub(crate) blueprint: BlueprintId,
    pub(crate) routes: Arc<Routes>,
}

impl Plan {
    pub(crate) fn program(&self) -> &Program {
        &self.services.deployment.programs[&self.name]
    }

    pub(crate) async fn open(&self) -> Result<Room, Failure> {
        let occupants = Arc::new(Occupants {
            program: self.name.clone(),
            services: self.services.clone(),
            state: Mutex::default(),
        });
        let (sandbox, sockets) = self.spawner.spawn(self.blueprint, occupants.clone()).await?;
        let _gateway = AbortOnDropHandle::new(tokio::spawn(self.routes.clone().serve(sockets, occupants.clone())));
        Ok(Room { sandbox, occupants, revealed: None, _gateway })
    }
}

pub(crate) struct Room {
    pub(crate) sandbox: Sandbox,
    occupants: Arc<Occupants>,
    /// Set if the program was given real values. Cancelled when they are out of date.
    revealed: Option<CancellationToken>,
    _gateway: AbortOnDropHandle<()>,
}

impl Room {
    /// Executes the program.
    pub(crate) async fn start(&mut self, keyring: &Keyring) -> Result<Stdio, Failure> {
        let revealed = keyring.revealed(&self.occupants.services.deployment.programs[&self.occupants.program])?;
        self.revealed = (!revealed.is_empty()).then(|| keyring.retired.clone());
        self.sandbox.start(revealed).await
    }

    /// Opens the gateway to the sandbox, on this call's account, until the call is over.
    pub(crate) fn admit(&self, call: &Arc<Call>) {
        self.sandbox.wake();
        let mut state = self.occupants.state();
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
        self.occupants.current().inspect(|requester| requester.abort(failure));
        self.sandbox.end(Ending::Killed);
    }

    /// False once the sandbox has died, or holds a secret that has been rotated or wiped.
    pub(crate) fn is_usable(&self) -> bool {
        !self.sandbox.has_ended() && !self.revealed.as_ref().is_some_and(CancellationToken::is_cancelled)
    }
}

/// The calls that a room is working on. Only a `session` server's room ever has more than one.
pub(crate) struct Occupants {
    program: String,
    services: Arc<Services>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    stays: Vec<Stay>,
    denials_between_calls: u32,
}

/// One call's use of a room.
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

impl Occupants {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic holds a room's calls")
    }

    /// The calls that are not over. What the sandbox does now goes on their record.
    pub(crate) fn current(&self) -> Option<Requester> {
        let state = self.state();
        let lingering = state.stays.iter().rev().filter(|stay| stay.may_linger()).map(|stay| stay.number);
        Requester::new(state.stays.iter().filter_map(Stay::running).collect(), lingering)
    }

    /// Returns once the sandbox works on no call.
    pub(crate) async fn idle(&self) {
        while let Some(requester) = self.current() {
            requester.over().await;
        }
    }

    pub(crate) fn record_denial(&self, check: &str, subject: &str, message: &str) {
        if let Some(requester) = self.current() {
            return requester.record_denial(check, subject, message);
        }
        let mut state = self.state();
        if state.denials_between_calls < MAX_DENIALS_BETWEEN_CALLS {
            state.denials_between_calls += 1;
            // With no call there is no scrubber at hand, so nothing that the tool wrote is kept.
            let message = "denied while the sandbox served no call".into();
            self.report(Happening::Denied(Denial { check: check.into(), subject: String::new(), message }));
        }
    }

    fn report(&self, what: Happening) {
        self.services.outbox.push_event(Event {
            call: None,
            caller: NO_CALLER.into(),
            tool: self.program.clone(),
            what,
        });
    }
}

impl Observer for Occupants {
    fn blocked(&self, system_call: &'static str) {
        self.record_denial("system_call", system_call, "the sandbox does not allow this system call");
    }

    fn drifted(&self, what: &str) {
        let drift = Happening::Drift(what.into());
        match self.current() {
            Some(requester) => requester.calls().iter().for_each(|call| call.report(drift.clone())),
            None => self.report(drift),
        }
    }
}
