//! `per_caller` secrets: asked of the broker when a call needs one, and wiped with the lease, or once they lie idle.

use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use strongroom_gateway::{Keyring, Secrets};
use strongroom_protocol::admission::Subject;
use strongroom_protocol::deployment::Kind;
use strongroom_protocol::personal::broker::{Answer, Change, Changed, News, Wanted};
use strongroom_protocol::{Check, Failure, FailureKind};
use tokio::sync::broadcast;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::ring::Ring;
use super::{Leasehold, State};

const TENDING_PERIOD: Duration = Duration::from_millis(500);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);
/// Each is spent on a value that changed while it was on its way.
const MAX_TRIES: usize = 8;

impl Leasehold {
    /// A program's secrets that are `per_caller`.
    pub(crate) fn own_secrets_of(&self, program: &str) -> Vec<&str> {
        let deployment = &*self.deployment;
        if deployment.per_caller.is_empty() {
            return Vec::new();
        }
        let secrets = deployment.secrets_of(&deployment.programs[program]).into_iter();
        secrets.filter(|name| deployment.per_caller.contains(*name)).collect()
    }

    /// Whether a program can read or send a caller's own value before it is given a call.
    pub(crate) fn starts_for_one_caller(&self, program: &str) -> bool {
        let (deployment, program) = (&*self.deployment, &self.deployment.programs[program]);
        let at_start = deployment.upstreams_of(program).filter(|(_, upstream)| upstream.service.is_open_at_start());
        let sent = at_start.flat_map(|(_, upstream)| upstream.service.secrets());
        !matches!(program.kind, Kind::Command { .. })
            && deployment.readable_secrets_of(program).chain(sent).any(|name| deployment.per_caller.contains(name))
    }

    /// The secrets with which a program works for one caller.
    pub(crate) async fn keyring_for(&self, program: &str, caller: &str) -> Result<Arc<Keyring>, Failure> {
        let names = self.own_secrets_of(program);
        if names.is_empty() {
            return self.keyring(program);
        }
        for _ in 0..MAX_TRIES {
            if let Some(keyring) = self.ready_keyring(program, caller, &names)? {
                return Ok(keyring);
            }
            for name in &names {
                self.fetch(caller, name, false).await?;
            }
        }
        Err(Failure::unavailable(Check::CallerSecret, "this caller's secrets keep changing; try again"))
    }

    /// For masking alone: a caller can read its files though it lacks a value that the program needs.
    pub(crate) async fn keyring_of_given(&self, program: &str, caller: &str) -> Result<Arc<Keyring>, Failure> {
        let (shared, mut own) = (self.keyring(program)?, Secrets::new());
        let masked = self.deployment.masked_secrets_of(&self.deployment.programs[program]);
        for name in self.own_secrets_of(program).into_iter().filter(|name| masked.contains(name)) {
            match self.fetch(caller, name, false).await {
                Err(failure) if !matches!(failure.check, Check::CallerSecret | Check::LoginLost) => {
                    return Err(failure);
                }
                _ => {}
            }
            let value = |ring: &Ring| Some((name.to_owned(), ring.values.get(name)?.secret.clone()));
            own.extend(self.state().held()?.rings.get(caller).and_then(value));
        }
        Ok(if own.is_empty() { shared } else { shared.with(own, &masked).into() })
    }

    fn ready_keyring(&self, program: &str, caller: &str, names: &[&str]) -> Result<Option<Arc<Keyring>>, Failure> {
        let shared = self.keyring(program)?;
        let mut state = self.state();
        let is_ready =
            |ring: &&mut Ring| names.iter().all(|name| ring.values.get(*name).is_some_and(|it| it.is_usable()));
        Ok(state.held()?.rings.get_mut(caller).filter(is_ready).map(|ring| {
            ring.keyring(program, |ring| {
                let own = names.iter().map(|name| (name.to_string(), ring.values[*name].secret.clone()));
                shared.with(own.collect(), &self.deployment.masked_secrets_of(&self.deployment.programs[program]))
            })
        }))
    }

    /// Asks the broker, unless another call has got the value meanwhile.
    async fn fetch(&self, caller: &str, name: &str, is_renewal: bool) -> Result<(), Failure> {
        let turn = {
            let mut state = self.state();
            let held = state.held()?;
            held.check_caller(caller)?;
            if is_renewal && held.rings.get(caller).is_none_or(|ring| !ring.values.contains_key(name)) {
                return Ok(());
            }
            held.rings.entry(caller.into()).or_default().values.entry(name.into()).or_default().turn.clone()
        };
        let _turn = turn.lock().await;
        // Whatever takes a value away removes it from its ring, so a late answer finds no place.
        let is_its = |ring: &&mut Ring| ring.values.get(name).is_some_and(|value| Arc::ptr_eq(&value.turn, &turn));
        let is_wanted = |ring: &mut Ring| is_renewal || !ring.values[name].is_usable();
        if !self.state().held()?.rings.get_mut(caller).filter(is_its).is_some_and(is_wanted) {
            return Ok(());
        }
        let answer = self.personal.ask(caller, Wanted::Value(name.into())).await;
        let mut state = self.state();
        let Some(ring) = state.held()?.rings.get_mut(caller).filter(is_its) else { return Ok(()) };
        let value = ring.values.get_mut(name).expect("it was found just now");
        match answer {
            Ok(Answer::Value(lent)) => {
                if value.take_up(name, lent) {
                    // A program that was given the value itself cannot be given another.
                    ring.retire(|program, _| self.reveals(program, name));
                }
                Ok(())
            }
            Ok(Answer::Told(_)) => Err(Failure::unavailable(Check::Broker, "the broker answered another question")),
            Err(failure) if failure.kind == FailureKind::Refused && value.was_given() => {
                ring.remove(name);
                self.end_uses(state, caller, name, &failure);
                Err(failure)
            }
            Err(failure) => {
                value.try_again_in(PAUSE_AFTER_FAILURE);
                Err(failure)
            }
        }
    }

    /// Ends the caller's calls that have this secret. Takes the lock away, as a call's last handle needs it.
    fn end_uses(&self, state: MutexGuard<'_, State>, caller: &str, secret: &str, failure: &Failure) {
        let running = Vec::from_iter(state.calls.values().filter_map(std::sync::Weak::upgrade));
        drop(state);
        let subjects = [Subject::Caller(caller.into()), Subject::Secret(secret.into())];
        let users = running.iter().filter(|call| subjects.iter().all(|subject| call.depends_on(subject)));
        users.for_each(|call| call.abort(failure.clone()));
        // The gateway has connections to close.
        self.standing.send_modify(|_| {});
    }

    /// Gives the names of callers who have had their data deleted through another enclave, or under another name.
    pub(crate) fn forgotten(&self) -> broadcast::Receiver<String> {
        self.forgotten.subscribe()
    }

    pub(crate) fn take_news(&self, News { changes, mark }: News) {
        for Change { caller, mark, what } in changes {
            let mut state = self.state();
            let ring = state.held.as_mut().ok().and_then(|held| held.rings.get_mut(&caller));
            match (what, ring) {
                (Changed::Set(name), Some(ring)) => {
                    ring.values.get_mut(&name).into_iter().for_each(|it| it.outdate(mark))
                }
                (Changed::Unset(name), Some(ring)) if ring.values.get(&name).is_some_and(|it| it.is_before(mark)) => {
                    ring.remove(&name);
                    let message = format!("caller `{caller}` has deleted its value of secret `{name}`");
                    self.end_uses(state, &caller, &name, &Failure::refused(Check::CallerSecret, message));
                }
                (Changed::Forgotten, ring) => {
                    ring.into_iter().for_each(|ring| *ring = Ring::default());
                    if !self.personal.is_forgetting(&caller) {
                        drop(self.forgotten.send(caller));
                    }
                }
                _ => {}
            }
        }
        self.personal.note_heard(mark);
        self.has_changed.notify_one();
    }

    /// Wipes the values that lie idle, and keeps the others fresh for the calls and sandboxes that have them.
    pub(crate) async fn tend(&self) -> ! {
        let (mut ticks, mut renewals) = (interval(TENDING_PERIOD), FuturesUnordered::new());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = ticks.tick(), if !self.deployment.per_caller.is_empty() => {}
                () = self.has_changed.notified() => {}
                Some(_) = renewals.next() => continue,
            }
            renewals
                .extend(self.sweep().into_iter().map(async |(caller, name)| self.fetch(&caller, &name, true).await));
        }
    }

    /// Returns the callers and secrets that are due to be renewed.
    fn sweep(&self) -> Vec<(String, String)> {
        let (mut state, now, mut due) = (self.state(), Instant::now(), Vec::new());
        let Ok(held) = state.held() else { return due };
        let before = held.rings.len();
        held.rings.retain(|_, ring| !ring.is_idle(now));
        for (caller, ring) in &mut held.rings {
            let names = ring.values.iter_mut().filter_map(|(name, value)| value.take_renewal(now).then_some(name));
            due.extend(names.map(|name| (caller.clone(), name.clone())));
        }
        let has_wiped = held.rings.len() < before;
        drop(state);
        if has_wiped {
            self.standing.send_modify(|_| {});
        }
        due
    }
}
