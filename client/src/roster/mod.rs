//! The enclaves of a connection file: which of them answer, whose turn it is, and where the caller's sessions are.

mod search;

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use strongroom_protocol::{Digest, Failure, random};
use tokio::time::{Instant, timeout};

pub(crate) use self::search::{Errand, Found};
use crate::reach::unreachable;
use crate::{Caller, Connection};

const CONNECT_TIME: Duration = Duration::from_secs(15);
/// A TPM may take seconds over a quote, and other callers' challenges may come first.
const PINNED_CONNECT_TIME: Duration = Duration::from_secs(60);
/// An address that is passed over is tried again this often, beside the calls.
const REVISIT_INTERVAL: Duration = Duration::from_secs(1);

/// The connections to one address.
pub(crate) trait Way: Default + Send + Sync + 'static {
    type Line: Send + 'static;

    /// A connection to a checked enclave.
    fn open(&self, target: Target<'_>) -> impl Future<Output = Result<Self::Line, Failure>> + Send;
}

#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub(crate) address: &'a str,
    pub(crate) expected: &'a Connection,
    pub(crate) caller: &'a Caller,
    /// The enclave must be heard from first. A call that is sent to a frozen one could not be made anywhere else.
    pub(crate) must_answer: bool,
}

pub(crate) struct Member<W> {
    pub(crate) address: String,
    pub(crate) way: W,
    health: Mutex<Health>,
}

#[derive(Default)]
struct Health {
    last_turn: u64,
    /// It has failed, declined or been slow, so it comes last.
    is_shunned: bool,
    /// Attempts to reach it that are under way.
    attempts: usize,
    last_attempt: Option<Instant>,
}

pub(crate) struct Roster<W> {
    pub(crate) caller: Caller,
    state: Mutex<State<W>>,
}

struct State<W> {
    expected: Arc<Connection>,
    members: Vec<Arc<Member<W>>>,
    /// The address where the caller's sessions are, once a call has needed one.
    home: Option<String>,
    /// The tools that an enclave has said belong there.
    stateful: HashSet<String>,
    turns: u64,
}

pub(crate) fn locked<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().expect("no panic holds a fleet's state")
}

impl<W> Member<W> {
    fn shun(&self) {
        locked(&self.health).is_shunned = true;
    }
}

impl<W: Way> Roster<W> {
    pub(crate) fn new(expected: Connection, caller: Caller) -> Self {
        let (members, home, stateful, turns) = Default::default();
        let mut state = State { expected: expected.into(), members, home, stateful, turns };
        state.list_members();
        Self { caller, state: state.into() }
    }

    fn state(&self) -> MutexGuard<'_, State<W>> {
        locked(&self.state)
    }

    pub(crate) fn expected(&self) -> Arc<Connection> {
        self.state().expected.clone()
    }

    /// Connections to the addresses that stay are kept.
    pub(crate) fn follow(&self, expected: Connection) {
        let mut state = self.state();
        if *state.expected != expected {
            state.expected = expected.into();
            state.list_members();
        }
    }

    /// A copy for another connection file. It shares the connections only if that believes the same enclaves.
    pub(crate) fn moved_to(&self, expected: Connection) -> Self {
        let State { expected: before, members, home, stateful, turns } = &*self.state();
        let believes_the_same = Connection { addresses: before.addresses.clone(), ..expected.clone() } == **before;
        let members = if believes_the_same { members.clone() } else { Vec::new() };
        let mut state =
            State { expected: expected.into(), members, home: home.clone(), stateful: stateful.clone(), turns: *turns };
        state.list_members();
        Self { caller: self.caller.clone(), state: state.into() }
    }

    pub(crate) fn members(&self) -> Vec<Arc<Member<W>>> {
        self.state().members.clone()
    }

    pub(crate) fn home(&self) -> Option<Arc<Member<W>>> {
        let State { members, home, .. } = &*self.state();
        members.iter().find(|member| members.len() == 1 || home.as_ref() == Some(&member.address)).cloned()
    }

    /// Opens a line, with no look at the member's health.
    pub(crate) fn open(
        &self,
        member: Arc<Member<W>>,
        must_answer: bool,
    ) -> impl Future<Output = Result<W::Line, Failure>> + Send + use<W> {
        let (expected, caller) = (self.expected(), self.caller.clone());
        async move {
            let target = Target { address: &member.address, expected: &expected, caller: &caller, must_answer };
            let time = if caller.pin.is_some() { PINNED_CONNECT_TIME } else { CONNECT_TIME };
            let opened = timeout(time, member.way.open(target)).await;
            opened.unwrap_or_else(|_| Err(unreachable(&member.address, "it does not answer")))
        }
    }

    /// In a task of its own, so that a slow member's health is learnt though another has got the call.
    pub(crate) fn reach(
        &self,
        member: Arc<Member<W>>,
    ) -> impl Future<Output = Result<W::Line, Failure>> + Send + use<W> {
        let (opening, address) = (self.open(member.clone(), true), member.address.clone());
        locked(&member.health).attempts += 1;
        let task = tokio::spawn(async move {
            let opened = opening.await;
            let mut health = locked(&member.health);
            health.attempts -= 1;
            (health.is_shunned, health.last_attempt) = (opened.is_err(), Some(Instant::now()));
            opened
        });
        async move { task.await.unwrap_or_else(|error| Err(unreachable(&address, error))) }
    }

    /// Tries the shunned members again without waiting for them, or with `all` every one.
    pub(crate) fn revisit(&self, all: bool) {
        let is_due = |member: &&Arc<Member<W>>| {
            let health = locked(&member.health);
            let has_rested = health.last_attempt.is_none_or(|last| last.elapsed() >= REVISIT_INTERVAL);
            (all || health.is_shunned) && health.attempts == 0 && has_rested
        };
        if let members @ [_, _, ..] = &self.members()[..] {
            members.iter().filter(is_due).for_each(|member| drop(self.reach(member.clone())));
        }
    }
}

impl<W: Way> State<W> {
    fn list_members(&mut self) {
        let (before, mut seen) = (std::mem::take(&mut self.members), HashSet::new());
        for address in self.expected.addresses.iter().filter(|address| seen.insert(*address)) {
            let new = || Member { address: address.clone(), way: W::default(), health: Mutex::default() }.into();
            self.members.push(before.iter().find(|member| member.address == *address).cloned().unwrap_or_else(new));
        }
        // So that commands which make one call each do not all begin at one address.
        self.members.sort_by_cached_key(|_| random::<8>());
    }
}

/// Where an address stands among a caller's homes, the lowest first. An address that comes or goes changes the home of
/// only those callers for whom it is first.
fn rank(identity: &str, address: &str) -> [u8; 32] {
    Digest::of_parts([identity.as_bytes(), b"\n", address.as_bytes()]).0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn homes_are_ranked_as_the_manual_says() {
        let mut addresses = ["a:1", "b:1", "c:1", "d:1"];
        // Its claims are {"sub":"ada"}.
        let ada = Caller::with_id_token(|| Ok(crate::Secret::new(b"e30.eyJzdWIiOiJhZGEifQ.c2ln".to_vec())));
        addresses.sort_by_key(|address| rank(&ada.identity(), address));
        assert_eq!(addresses, ["b:1", "c:1", "a:1", "d:1"]);
    }
}
