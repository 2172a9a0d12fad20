//! The lease: which secrets the enclave holds, for how much longer, and which calls depend on them.

mod own;
mod ring;
mod supplies;
mod tokens;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::take;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use strongroom_client::lease::{Grant, Term};
use strongroom_gateway::{Keyring, LeasedSecret, Secrets};
use strongroom_protocol::admission::Subject;
use strongroom_protocol::call::Credentials;
use strongroom_protocol::deployment::{Deployment, table_of};
use strongroom_protocol::token::Claims;
use strongroom_protocol::{Check, Failure, Secret};
use tokio::sync::{Notify, broadcast, watch};

use crate::broker::PersonalLink;
use ring::Ring;
use supplies::Supplies;

/// Forgotten callers whose sandboxes and volumes have yet to be cleared out.
const MAX_FORGOTTEN: usize = 4096;

/// Work that must end with what it depends on.
pub(crate) trait Dependant: Send + Sync {
    /// From before it took its keyring.
    fn since(&self) -> Epoch;

    fn depends_on(&self, subject: &Subject) -> bool;

    /// Ends it with this failure, unless it has one already.
    fn abort(&self, failure: Failure);
}

/// What callers are shown: the token, or why there is none.
pub(crate) type Standing = Result<Arc<Credentials>, Failure>;

pub(crate) struct Leasehold {
    deployment: Arc<Deployment>,
    state: Mutex<State>,
    /// `None` until the first attempt at a lease has ended.
    standing: watch::Sender<Option<Standing>>,
    /// Half of the calls or requests that the lease allows are spent.
    running_low: Notify,
    pub(crate) personal: PersonalLink,
    /// A caller has changed a value.
    has_changed: Notify,
    forgotten: broadcast::Sender<String>,
}

/// A place in the order of withdrawals. What began before a withdrawal is ended by it, even once that is lifted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Epoch(u64);

struct State {
    held: Result<Held, Failure>,
    /// The enclave is stopping, and takes no more leases.
    is_closed: bool,
    calls: HashMap<usize, Weak<dyn Dependant>>,
    epoch: Epoch,
    /// The newest withdrawal of each subject.
    withdrawals: BTreeMap<Subject, (Epoch, Failure)>,
}

struct Held {
    term: Term,
    /// When the build's overlap ends, by the broker's clock.
    retires_ms: Option<u64>,
    calls: Allowance,
    requests: Allowance,
    /// A `per_caller` one is blank here.
    secrets: Secrets,
    /// By caller.
    rings: BTreeMap<String, Ring>,
    /// Of those secrets that are minted.
    supplies: Supplies,
    revoked: BTreeSet<Subject>,
    /// By program, made when first needed.
    keyrings: BTreeMap<String, Arc<Keyring>>,
}

struct Allowance {
    spent: u64,
    granted: u64,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.keyrings.values().for_each(|keyring| keyring.retired.cancel());
    }
}

impl Held {
    fn retire_stale_keyrings(&mut self) {
        let stale = self.keyrings.extract_if(.., |_, keyring| !keyring.is_part_of(&self.secrets));
        stale.for_each(|(_, keyring)| keyring.retired.cancel());
    }

    fn check_caller(&self, caller: &str) -> Result<(), Failure> {
        let subjects = [caller, table_of(caller)].map(|name| Subject::Caller(name.into()));
        subjects.iter().find(|subject| self.revoked.contains(subject)).map_or(Ok(()), |subject| Err(revoked(subject)))
    }

    /// Wipes the values of revoked callers, and all callers' values of a secret that the lease no longer has.
    fn wipe_revoked_values(&mut self) {
        let mut rings = take(&mut self.rings);
        rings.retain(|caller, _| self.check_caller(caller).is_ok());
        for ring in rings.values_mut() {
            ring.values.retain(|name, _| self.secrets.contains_key(name));
            ring.drop_retired();
        }
        self.rings = rings;
    }
}

fn expired() -> Failure {
    Failure::refused(
        Check::Lease,
        "the enclave's lease has ended, and its secrets are wiped; check that it reaches a broker",
    )
}

pub(crate) fn stopping() -> Failure {
    Failure::unavailable(Check::Stopping, "the enclave is stopping")
}

fn revoked(subject: &Subject) -> Failure {
    Failure::refused(Check::Revoked, format!("the owner has revoked {subject}"))
}

impl State {
    fn held(&mut self) -> Result<&mut Held, Failure> {
        match &mut self.held {
            Ok(held) if held.term.has_ended() => Err(expired()),
            Ok(held) => Ok(held),
            Err(failure) => Err(failure.clone()),
        }
    }

    fn withdraw(&mut self, subject: Subject, failure: Failure) {
        self.epoch.0 += 1;
        self.withdrawals.insert(subject, (self.epoch, failure));
    }

    fn check_not_withdrawn(&self, since: Epoch, depends_on: impl Fn(&Subject) -> bool) -> Result<(), Failure> {
        if since == self.epoch {
            return Ok(());
        }
        let mut later = self.withdrawals.iter().filter(|(_, (epoch, _))| *epoch > since);
        later.find(|(subject, _)| depends_on(subject)).map_or(Ok(()), |(_, (_, failure))| Err(failure.clone()))
    }

    /// Takes the lock away, as a call's last handle needs it to sign off.
    fn end_withdrawn_calls(state: MutexGuard<'_, Self>) {
        let running = Vec::from_iter(state.calls.values().filter_map(Weak::upgrade));
        for call in &running {
            if let Err(failure) = state.check_not_withdrawn(call.since(), |subject| call.depends_on(subject)) {
                call.abort(failure);
            }
        }
        drop(state);
    }
}

impl Leasehold {
    pub(crate) fn new(deployment: Arc<Deployment>) -> Self {
        let state = Mutex::new(State {
            held: Err(Failure::unavailable(Check::Lease, "the enclave has not been admitted yet")),
            is_closed: false,
            calls: HashMap::new(),
            epoch: Epoch::default(),
            withdrawals: BTreeMap::new(),
        });
        let (running_low, personal, has_changed) = Default::default();
        let (standing, forgotten) = (watch::Sender::new(None), broadcast::Sender::new(MAX_FORGOTTEN));
        Self { deployment, state, standing, running_low, personal, has_changed, forgotten }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic holds the lease")
    }

    pub(crate) fn standing(&self) -> watch::Receiver<Option<Standing>> {
        self.standing.subscribe()
    }

    pub(crate) fn check_held(&self) -> Result<(), Failure> {
        self.state().held().map(drop)
    }

    /// Fails without a lease, or if this caller stands revoked.
    pub(crate) fn check_caller(&self, caller: &str) -> Result<(), Failure> {
        self.state().held()?.check_caller(caller)
    }

    pub(crate) fn is_revoked(&self, subject: &Subject) -> bool {
        self.state().held().is_ok_and(|held| held.revoked.contains(subject))
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.state().is_closed
    }

    pub(crate) fn retires_ms(&self) -> Option<u64> {
        self.state().held().ok()?.retires_ms
    }

    pub(crate) fn epoch(&self) -> Epoch {
        self.state().epoch
    }

    /// Fails if something that `depends_on` picks has been revoked, or lost with its lease, since then.
    pub(crate) fn check_not_withdrawn(
        &self,
        since: Epoch,
        depends_on: impl Fn(&Subject) -> bool,
    ) -> Result<(), Failure> {
        self.state().check_not_withdrawn(since, depends_on)
    }

    pub(crate) fn grant(&self, grant: Grant) {
        let Grant { lease, term, proof, missed_revocations } = grant;
        let claims = Claims::signed_by(&lease.token, &self.deployment.broker_keys);
        let mut state = self.state();
        if state.is_closed {
            return;
        }
        let (before, mut supplies, keyrings, revoked_before) = match &mut state.held {
            Ok(held) => {
                (take(&mut held.secrets), take(&mut held.supplies), take(&mut held.keyrings), take(&mut held.revoked))
            }
            Err(_) => Default::default(),
        };
        let mut rings = state.held.as_mut().map(|held| take(&mut held.rings)).unwrap_or_default();
        for subject in lease.revoked.difference(&revoked_before) {
            state.withdraw(subject.clone(), revoked(subject));
        }
        for name in missed_revocations {
            supplies.remove(&name);
            rings.values_mut().for_each(|ring| ring.remove(&name));
            let subject = Subject::Secret(name);
            let failure = revoked(&subject);
            state.withdraw(subject, failure);
        }
        let keep_if_same = |(name, secret): (String, Secret)| {
            let same = before.get(&name).filter(|old| old.is(&secret)).cloned();
            (name, same.unwrap_or_else(|| LeasedSecret::new(secret).into()))
        };
        let keep_if_minted = |name: &String| {
            let same = before.get(name).filter(|_| supplies.has(name)).cloned();
            (name.clone(), same.unwrap_or_else(|| LeasedSecret::minted().into()))
        };
        let is_standing = |name: &&String| !lease.revoked.contains(&Subject::Secret(name.to_string()));
        let blank =
            |name: &String| (name.clone(), before.get(name).cloned().unwrap_or_else(|| LeasedSecret::minted().into()));
        let mut held = Held {
            term,
            retires_ms: claims.ok().and_then(|claims| claims.retires).map(|seconds| seconds.saturating_mul(1000)),
            calls: Allowance { spent: 0, granted: lease.max_calls },
            requests: Allowance { spent: 0, granted: lease.max_requests },
            secrets: lease
                .secrets
                .into_iter()
                .map(keep_if_same)
                .chain(lease.minted.keys().map(keep_if_minted))
                .chain(self.deployment.per_caller.iter().filter(is_standing).map(blank))
                .collect(),
            rings,
            supplies: supplies.under(&lease.minted),
            revoked: lease.revoked,
            keyrings,
        };
        held.retire_stale_keyrings();
        held.wipe_revoked_values();
        held.rings.values_mut().for_each(Ring::doubt);
        state.held = Ok(held);
        State::end_withdrawn_calls(state);
        self.standing.send_replace(Some(Ok(Credentials { token: lease.token, proof }.into())));
    }

    /// Wipes every secret and ends every call.
    fn end(&self, failure: Failure) {
        let mut state = self.state();
        let failure = if state.is_closed { stopping() } else { failure };
        for name in self.deployment.secrets() {
            state.withdraw(Subject::Secret(name.into()), failure.clone());
        }
        state.held = Err(failure.clone());
        let running = Vec::from_iter(state.calls.values().filter_map(Weak::upgrade));
        drop(state);
        running.iter().for_each(|call| call.abort(failure.clone()));
        self.standing.send_replace(Some(Err(failure)));
    }

    /// The lease stands, so what they have written to lasting volumes is still committed.
    pub(crate) fn stop_calls(&self) {
        let running = Vec::from_iter(self.state().calls.values().filter_map(Weak::upgrade));
        running.iter().for_each(|call| call.abort(stopping()));
    }

    /// Ends the lease for good.
    pub(crate) fn close(&self) {
        self.state().is_closed = true;
        self.end(stopping());
    }

    /// The broker has turned against the whole enclave, so even sandboxes that use no secret end.
    pub(crate) fn refuse(&self, failure: Failure) {
        self.state().withdraw(Subject::Deployment(self.deployment.name.clone()), failure.clone());
        self.end(failure);
    }

    /// Records why there is no lease. One that is held stands until it expires.
    pub(crate) fn note_setback(&self, failure: Failure) {
        if self.state().held.is_err() {
            self.end(failure);
        }
    }

    pub(crate) fn revoke(&self, subject: Subject) {
        let failure = revoked(&subject);
        if matches!(subject, Subject::Enclave(_) | Subject::Deployment(_)) {
            return self.refuse(failure);
        }
        let mut state = self.state();
        if let Ok(held) = &mut state.held {
            if let Subject::Secret(name) = &subject {
                held.secrets.remove(name);
                held.supplies.remove(name);
                held.retire_stale_keyrings();
            }
            held.revoked.insert(subject.clone());
            held.wipe_revoked_values();
        }
        state.withdraw(subject, failure);
        State::end_withdrawn_calls(state);
        // The lease stands, and what follows it has instances and connections to drop.
        self.standing.send_modify(|_| {});
    }

    /// Whether the lease has all of a program's secrets, and the program is not revoked.
    pub(crate) fn covers(&self, program: &str) -> bool {
        let subject = Subject::Tool(program.into());
        self.keyring(program).is_ok()
            && self.lack(program).is_none()
            && self.state().held().is_ok_and(|held| !held.revoked.contains(&subject))
    }

    pub(crate) fn expire(&self) {
        self.end(expired());
    }

    pub(crate) async fn running_low(&self) {
        self.running_low.notified().await;
    }

    /// A program's secrets, if the lease has them all. It has no caller's own value: see [`Self::keyring_for`].
    pub(crate) fn keyring(&self, program: &str) -> Result<Arc<Keyring>, Failure> {
        let mut state = self.state();
        let held = state.held()?;
        if let Some(keyring) = held.keyrings.get(program) {
            return Ok(keyring.clone());
        }
        let secret = |name: &str| match held.secrets.get(name) {
            Some(secret) => Ok((name.to_owned(), secret.clone())),
            None if held.revoked.contains(&Subject::Secret(name.into())) => Err(revoked(&Subject::Secret(name.into()))),
            None => Err(Failure::unavailable(Check::Secret, format!("the broker has no secret `{name}`; push again"))),
        };
        let definition = &self.deployment.programs[program];
        let secrets = self.deployment.secrets_of(definition).into_iter().map(secret).collect::<Result<_, _>>()?;
        let keyring = Arc::new(Keyring::new(secrets, &self.deployment.masked_secrets_of(definition)));
        held.keyrings.insert(program.into(), keyring.clone());
        Ok(keyring)
    }

    /// Charges a call to the lease, and from now on ends it if anything that it depends on is revoked.
    pub(crate) fn enrol(&self, call: Arc<dyn Dependant>) -> Result<(), Failure> {
        let mut state = self.state();
        state.check_not_withdrawn(call.since(), |subject| call.depends_on(subject))?;
        let held = state.held()?;
        if let Some(subject) = held.revoked.iter().find(|subject| call.depends_on(subject)) {
            return Err(revoked(subject));
        }
        self.spend(&mut held.calls, "calls")?;
        state.calls.insert(Arc::as_ptr(&call).addr(), Arc::downgrade(&call));
        Ok(())
    }

    pub(crate) fn sign_off(&self, call: &impl Dependant) {
        self.state().calls.remove(&std::ptr::from_ref(call).addr());
    }

    pub(crate) fn charge_request(&self) -> Result<(), Failure> {
        self.spend(&mut self.state().held()?.requests, "upstream requests")
    }

    fn spend(&self, allowance: &mut Allowance, what: &str) -> Result<(), Failure> {
        if allowance.spent >= allowance.granted {
            let message = format!("the lease's {} {what} are spent; try again once it is renewed", allowance.granted);
            return Err(Failure::unavailable(Check::LeaseSpent, message));
        }
        allowance.spent += 1;
        if allowance.spent == allowance.granted.div_ceil(2) {
            self.running_low.notify_one();
        }
        Ok(())
    }
}
