//! The sandboxes of one agent: which caller has which, and when each ends.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use strongroom_protocol::admission::EventKind;
use strongroom_protocol::deployment::{Agent, AgentLifetime};
use strongroom_protocol::{Check, Failure};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::Agents;
use super::family::Family;
use super::process::{Connection, Process, settings};
use super::residence::{Residence, Stay};
use crate::call::Call;
use crate::factory::InstanceFactory;
use crate::pool::Pool;
use crate::roster::Known;
use crate::volumes::Mounted;

/// How often a sandbox is looked at, and its CPU budget renewed.
const LOOK_INTERVAL: Duration = Duration::from_secs(10);
const FAILED_CHECKS: u32 = 2;
/// For the place of a sandbox that has been ended to come free.
const EVICTION_TIME: Duration = Duration::from_secs(10);

pub(super) struct Residents {
    pub(super) pool: Pool<Process>,
    places: Arc<Semaphore>,
    by_caller: Mutex<HashMap<String, Arc<Residence>>>,
    doors: Mutex<HashMap<String, Weak<Door>>>,
}

/// One for each caller who has a request on its way in.
#[derive(Default)]
struct Door {
    /// Locked while the sandbox is found or started, so that requests that come together share one.
    turn: tokio::sync::Mutex<()>,
    /// Whether the caller has ended its sandbox during this turn.
    is_ended: AtomicBool,
}

/// A request that needs a sandbox.
pub(super) struct Guest<'a> {
    pub(super) agents: &'a Arc<Agents>,
    pub(super) known: &'a Arc<Known>,
    pub(super) call: &'a Arc<Call>,
    pub(super) mounted: &'a Mounted,
    pub(super) family: &'a Arc<Family>,
}

impl Residents {
    pub(super) fn new(factory: InstanceFactory, budget: Arc<Semaphore>) -> Self {
        let places = Semaphore::new(settings(factory.program()).sandboxes as usize).into();
        Self { pool: Pool::new(factory, budget), places, by_caller: Mutex::default(), doors: Mutex::default() }
    }

    fn settings(&self) -> &Agent {
        settings(self.pool.factory.program())
    }

    fn by_caller(&self) -> MutexGuard<'_, HashMap<String, Arc<Residence>>> {
        self.by_caller.lock().expect("no panic holds an agent's sandboxes")
    }

    /// A sandbox that the call is admitted to, and a connection to its server. Another agent's call gets a fresh one, so
    /// that receipts form a tree.
    pub(super) async fn receive(self: &Arc<Self>, guest: Guest<'_>) -> Result<(Stay, Connection), Failure> {
        let Guest { call, family, known, .. } = guest;
        if self.settings().lifetime == AgentLifetime::Request || call.session.agent.is_some() {
            return connect(self.start(&guest).await?.enter(call, family), call).await;
        }
        let door = self.door(&known.name);
        let _turn = door.turn.lock().await;
        door.is_ended.store(false, Ordering::SeqCst);
        // It is entered under the lock, so that it is not ended as idle meanwhile.
        let stay = self.by_caller().get(&known.name).map(|residence| residence.enter(call, family));
        if let Some(stay) = stay {
            let Residence { process, .. } = &*stay.residence;
            if stay.residence.check().is_ok()
                && process.instance.is_usable()
                && let Some(connection) = process.connect().await
            {
                process.instance.admit(call);
                call.report(EventKind::CallStarted);
                return Ok((stay, connection));
            }
            self.remove(&stay.residence, |_| true);
        }
        let stay = self.start(&guest).await?.enter(call, family);
        {
            let mut all = self.by_caller();
            if door.is_ended.load(Ordering::SeqCst) {
                return Err(ended_by_caller());
            }
            all.insert(known.name.clone(), stay.residence.clone());
        }
        tokio::spawn(self.clone().look_after(Arc::downgrade(&stay.residence)));
        connect(stay, call).await
    }

    fn door(&self, caller: &str) -> Arc<Door> {
        let mut doors = self.doors.lock().expect("no panic holds the doors");
        doors.retain(|_, door| door.strong_count() > 0);
        let door = doors.get(caller).and_then(Weak::upgrade).unwrap_or_default();
        doors.insert(caller.into(), Arc::downgrade(&door));
        door
    }

    async fn start(&self, guest: &Guest<'_>) -> Result<Arc<Residence>, Failure> {
        let place = self.place().await?;
        let process = self.pool.take(guest.call, guest.mounted).await?;
        Ok(Residence::new(process, (guest.agents, guest.known), guest.call, guest.mounted, place))
    }

    async fn place(&self) -> Result<OwnedSemaphorePermit, Failure> {
        if let Ok(place) = self.places.clone().try_acquire_owned() {
            return Ok(place);
        }
        let full = || {
            let (name, most) = (&self.pool.factory.name, self.settings().sandboxes);
            let message = format!("all {most} sandboxes of agent `{name}` are busy; try again, or raise `sandboxes`");
            Failure::unavailable(Check::AgentCapacity, message)
        };
        {
            let mut all = self.by_caller();
            let idle = all.iter().filter_map(|(caller, residence)| Some((residence.idle_since()?, caller)));
            let longest = idle.min().ok_or_else(full)?.1.clone();
            all.remove(&longest);
        }
        timeout(EVICTION_TIME, self.places.clone().acquire_owned()).await.ok().and_then(Result::ok).ok_or_else(full)
    }

    /// Its sandbox ends with its last request.
    fn remove(&self, residence: &Arc<Residence>, is_due: impl FnOnce(&Residence) -> bool) {
        let mut all = self.by_caller();
        if all.get(&residence.caller).is_some_and(|own| Arc::ptr_eq(own, residence)) && is_due(residence) {
            all.remove(&residence.caller);
        }
    }

    pub(super) fn end(&self, caller: &str) {
        self.door(caller).is_ended.store(true, Ordering::SeqCst);
        let ended = self.by_caller().remove(caller);
        ended.inspect(|residence| residence.process.instance.end(&ended_by_caller()));
    }

    async fn look_after(self: Arc<Self>, residence: Weak<Residence>) {
        let idle = Duration::from_millis(self.settings().idle_ms);
        let mut standing = self.pool.factory.services.lease.standing();
        let mut looks = tokio::time::interval(LOOK_INTERVAL.min(idle / 4));
        looks.reset();
        let (mut failed_checks, mut checked) = (0, std::time::Instant::now());
        loop {
            let is_look = tokio::select! {
                _ = standing.changed() => false,
                _ = looks.tick() => true,
            };
            let Some(residence) = residence.upgrade() else { return };
            let Process { instance, settings, .. } = &residence.process;
            if let Err(failure) = residence.check() {
                instance.end(&failure);
            }
            if is_look {
                instance.rest();
                if residence.idle_since().is_none() {
                    instance.wake();
                } else if settings.health.is_some() && checked.elapsed() >= LOOK_INTERVAL.min(idle) {
                    checked = std::time::Instant::now();
                    failed_checks = if residence.process.is_well().await { 0 } else { failed_checks + 1 };
                }
            }
            let is_spent = |since: std::time::Instant| since.elapsed() >= idle || failed_checks >= FAILED_CHECKS;
            self.remove(&residence, |it| !instance.is_usable() || it.idle_since().is_some_and(is_spent));
        }
    }
}

fn ended_by_caller() -> Failure {
    Failure::tool(Check::Cancelled, "the caller ended the agent's sandbox")
}

async fn connect(stay: Stay, call: &Call) -> Result<(Stay, Connection), Failure> {
    let process = &stay.residence.process;
    match process.connect().await {
        Some(connection) => Ok((stay, connection)),
        None => {
            let failure = Failure::tool(Check::Agent, format!("agent `{}` has stopped listening", call.tool));
            Err(process.with_log(failure, &call.actor.keyring.scrubber).await)
        }
    }
}
