//! Keeps fresh instances of one program ready: as many as its demand has lately needed, within a shared memory budget.
//!
//! A program that mounts volumes has none ready. Each instance is one caller's, and a server that started early would have
//! read files that may since have changed. Nor has one that starts with a caller's own secret.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use strongroom_protocol::admission::EventKind;
use strongroom_protocol::call::ToolStatus;
use strongroom_protocol::{Check, Failure};
use strongroom_sandbox::{Limit, RESULT_TIME};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::call::Call;
use crate::factory::InstanceFactory;
use crate::instance::Instance;
use crate::volumes::Mounted;

const MAX_WARM: usize = 32;
/// What the kernel and the two waiting processes of an empty sandbox take, in KiB.
const SANDBOX_KIB: u32 = 1024;
/// A pool shrinks by half of the instances that went unused for this long.
const DEMAND_PERIOD: Duration = Duration::from_secs(30);
/// Refilling waits this long for a call to end, so that it does not compete with a short one.
const REFILL_DELAY: Duration = Duration::from_millis(20);
/// A stack that is started for one call is not slowed by the other programs' first instances.
const FIRST_FILL_DELAY: Duration = Duration::from_millis(250);
const FIRST_BACK_OFF: Duration = Duration::from_millis(250);
const LAST_BACK_OFF: Duration = Duration::from_secs(60);

/// KiB that the instances waiting in all pools may hold: a quarter of the machine's memory.
pub(crate) fn memory_budget() -> Arc<Semaphore> {
    let memory = rustix::system::sysinfo();
    Semaphore::new((memory.totalram * u64::from(memory.mem_unit) / 4 / 1024) as usize).into()
}

/// A fresh instance, as far along as it can be without a call.
pub(crate) trait Prepared: Sized + Send {
    fn prepare(factory: &InstanceFactory) -> impl Future<Output = Result<Self, Failure>> + Send;

    fn instance(&self) -> &Instance;
}

pub(crate) struct Pool<P> {
    pub(crate) factory: InstanceFactory,
    is_for_one_caller: bool,
    budget: Arc<Semaphore>,
    state: Mutex<State<P>>,
    taken: Notify,
    call_ended: Notify,
}

struct State<P> {
    ready: VecDeque<(P, Option<OwnedSemaphorePermit>)>,
    wanted: usize,
    /// The fewest instances that were ready at any time in this demand period.
    fewest: usize,
    failing: Option<Failing>,
    /// Its first instance is on its way.
    is_starting: bool,
}

struct Failing {
    failure: Failure,
    back_off: Duration,
    until: Instant,
}

impl<P: Prepared> Pool<P> {
    pub(crate) fn new(factory: InstanceFactory, budget: Arc<Semaphore>) -> Self {
        factory.services.outbox.set_status(&factory.name, ToolStatus::Starting);
        let is_for_one_caller = factory.is_for_one_caller();
        let wanted = if is_for_one_caller { 0 } else { factory.program().warm.map_or(1, |warm| warm as usize) };
        let state = State { ready: VecDeque::new(), wanted, fewest: 0, failing: None, is_starting: wanted > 0 }.into();
        Self { factory, is_for_one_caller, budget, state, taken: Notify::new(), call_ended: Notify::new() }
    }

    fn state(&self) -> MutexGuard<'_, State<P>> {
        self.state.lock().expect("no panic holds a pool")
    }

    fn is_pinned(&self) -> bool {
        self.factory.program().warm.is_some() || self.is_for_one_caller
    }

    /// An instance that no call has used, admitted to this one. It is made on the spot if none is ready.
    pub(crate) async fn take(&self, call: &Arc<Call>, mounted: &Mounted) -> Result<P, Failure> {
        let prepared: P = if self.is_for_one_caller {
            // A failure may come of this caller's files or secrets, so no other caller hears of it or waits for it.
            let factory = self.factory.with(mounted, &call.actor.keyring);
            start(&factory).await.inspect_err(|_| factory.denied_at_start.tell(call))?
        } else {
            let prepared = match self.take_ready().transpose() {
                Some(ready) => ready,
                None => self.prepare().await,
            };
            prepared.inspect_err(|_| self.factory.denied_at_start.tell(call))?
        };
        prepared.instance().admit(call);
        call.report(EventKind::SandboxStarted);
        Ok(prepared)
    }

    fn take_ready(&self) -> Result<Option<P>, Failure> {
        self.taken.notify_one();
        let mut state = self.state();
        let ready =
            std::iter::from_fn(|| state.ready.pop_front()).find(|(prepared, _)| prepared.instance().is_usable());
        state.fewest = state.fewest.min(state.ready.len());
        if ready.is_none() {
            if let Some(failing) = state.failing.as_ref().filter(|failing| failing.until > Instant::now()) {
                let Failure { kind, check, message } = &failing.failure;
                return Err(Failure::new(
                    *kind,
                    *check,
                    format!("{message} (it is tried again every {:?})", failing.back_off),
                ));
            }
            if !self.is_pinned() {
                state.wanted = (state.wanted + 1).min(MAX_WARM);
            }
        }
        Ok(ready.map(|(prepared, _)| prepared))
    }

    pub(crate) fn call_ended(&self) {
        self.call_ended.notify_waiters();
    }

    /// Discards the instances that hold a secret that is no longer leased.
    pub(crate) fn forget_retired(&self) {
        let mut state = self.state();
        state.ready.retain(|(prepared, _)| prepared.instance().is_usable());
        self.report_status(&state);
        self.taken.notify_one();
    }

    fn report_status(&self, state: &State<P>) {
        let status = match state.failing {
            _ if !self.factory.services.lease.covers(&self.factory.name) => ToolStatus::Stopped,
            Some(_) => ToolStatus::Failed,
            None if state.is_starting || self.factory.layout.is_loading() => ToolStatus::Starting,
            None => ToolStatus::Ready,
        };
        self.factory.services.outbox.set_status(&self.factory.name, status);
    }

    async fn prepare(&self) -> Result<P, Failure> {
        let prepared = start(&self.factory).await;
        let mut state = self.state();
        state.failing = prepared.as_ref().err().map(|failure| {
            let back_off = state.failing.as_ref().map_or(FIRST_BACK_OFF, |last| (last.back_off * 2).min(LAST_BACK_OFF));
            Failing { failure: failure.clone(), back_off, until: Instant::now() + back_off }
        });
        state.is_starting = false;
        self.report_status(&state);
        prepared
    }

    pub(crate) async fn maintain(&self) {
        if !self.is_pinned() {
            sleep(FIRST_FILL_DELAY).await;
        }
        let templates = &self.factory.templates;
        // Instances that were started before the template would each repeat its work.
        templates.make(&self.factory, &self.budget).await;
        tokio::join!(templates.renew(&self.factory, &self.budget), self.keep_filled());
    }

    async fn keep_filled(&self) {
        let mut period_ends = Instant::now() + DEMAND_PERIOD;
        loop {
            self.fill().await;
            if tokio::time::timeout_at(period_ends, self.taken.notified()).await.is_ok() {
                let _ = timeout(REFILL_DELAY, self.call_ended.notified()).await;
                sleep(RESULT_TIME).await;
            }
            if period_ends <= Instant::now() {
                self.shrink();
                period_ends = Instant::now() + DEMAND_PERIOD;
            }
        }
    }

    async fn fill(&self) {
        loop {
            let retry_at = {
                let state = self.state();
                if state.ready.len() >= state.wanted {
                    return;
                }
                state.failing.as_ref().map(|failing| failing.until)
            };
            if let Some(retry_at) = retry_at {
                sleep_until(retry_at).await;
            }
            // Without its secrets a program is neither ready nor at fault. Each new lease wakes the pool.
            if !self.factory.services.lease.covers(&self.factory.name) {
                return;
            }
            let Ok(prepared) = self.prepare().await else { continue };
            let kib = SANDBOX_KIB.saturating_add((prepared.instance().rest() >> 10) as u32);
            let share = self.budget.clone().try_acquire_many_owned(kib).ok();
            let mut state = self.state();
            if share.is_none() && !self.is_pinned() {
                state.wanted = state.ready.len();
                return;
            }
            state.ready.push_back((prepared, share));
        }
    }

    fn shrink(&self) {
        let mut state = self.state();
        state.ready.retain(|(prepared, _)| prepared.instance().is_usable());
        if !self.is_pinned() {
            state.wanted = state.wanted.saturating_sub(state.fewest / 2).max(1);
            let wanted = state.wanted;
            state.ready.truncate(wanted);
        }
        state.fewest = state.ready.len();
    }
}

async fn start<P: Prepared>(factory: &InstanceFactory) -> Result<P, Failure> {
    let has_template = factory.templates.is_used();
    match start_once(factory).await {
        Err(failure) if has_template && failure.check == Check::ExitStatus => {}
        started => return started,
    }
    start_once(&factory.without_template()).await.inspect(|_| factory.templates.give_up(factory))
}

async fn start_once<P: Prepared>(factory: &InstanceFactory) -> Result<P, Failure> {
    // The time that its files take to arrive is not the program's.
    factory.layout.ready().await?;
    let limits = &factory.program().limits;
    let prepared =
        timeout(factory.start_time(), P::prepare(factory)).await.unwrap_or_else(|_| Err(Limit::Time.failure(limits)));
    let prepared = prepared
        .map_err(|failure| factory.denied_at_start.explain(failure, &factory.services.deployment, factory.program()));
    let started = prepared.as_ref().ok().map(P::instance);
    if let Some(instance) = started {
        instance.finish_starting().await;
    }
    prepared
}
