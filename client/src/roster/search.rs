//! Finding the enclave for one request. It moves on only from an enclave that was sent nothing, or that declined.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use strongroom_protocol::call::{Declined, Placement};
use strongroom_protocol::{Check, Failure};
use tokio::time::{Instant, timeout};

use super::{Member, Roster, Way, locked, rank};

/// After this long the next address is tried too, and the first to answer gets the request.
const PATIENCE: Duration = Duration::from_millis(300);
/// A caller that moves loses its sessions, so its home gets longer.
const PATIENCE_WITH_HOME: Duration = Duration::from_secs(5);
const PATIENCE_WITH_PINNED_HOME: Duration = Duration::from_secs(30);
/// An address may lead to a new enclave the next time, after a restart or behind a load balancer.
const MAX_ROUNDS: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Errand<'a> {
    /// A call of this tool, which goes round the enclaves unless one says that it belongs at home.
    Call(&'a str),
    /// It needs the caller's sessions.
    AtHome,
    /// Any enclave will do.
    Anywhere,
}

pub(crate) struct Found<W: Way> {
    pub(crate) member: Arc<Member<W>>,
    pub(crate) line: W::Line,
    /// `None` if there is no better place to go, so that the enclave takes the call if it can.
    pub(crate) placement: Option<Placement>,
}

pub(crate) struct Search<'a, W> {
    roster: &'a Roster<W>,
    errand: Errand<'a>,
    /// In this round.
    tried: Vec<Arc<Member<W>>>,
    /// Those that would take the call if nobody else does.
    reluctant: Vec<(Declined, Arc<Member<W>>)>,
    /// An enclave lacked the tool, which is no reason for the caller's other sessions to move.
    is_visiting: bool,
    failures: Vec<Failure>,
    round: usize,
    is_worth_another_round: bool,
}

impl<W: Way> Roster<W> {
    pub(crate) fn search<'a>(&'a self, errand: Errand<'a>) -> Search<'a, W> {
        self.revisit(false);
        let errand = match errand {
            Errand::Call(tool) if self.state().stateful.contains(tool) => Errand::AtHome,
            errand => errand,
        };
        let (tried, reluctant, failures, is_visiting, is_worth_another_round) = Default::default();
        Search { roster: self, errand, tried, reluctant, is_visiting, failures, round: 1, is_worth_another_round }
    }
}

impl<W: Way> Search<'_, W> {
    /// If no address is left, a refusal is reported before an outage.
    pub(crate) async fn next(&mut self) -> Result<Found<W>, Failure> {
        loop {
            let placement = match self.errand {
                _ if self.roster.state().members.len() == 1 => None,
                Errand::Call(_) => Some(Placement::Spread),
                Errand::AtHome => Some(Placement::Home),
                Errand::Anywhere => None,
            };
            let can_do_without = self.reluctant.iter().any(|(why, _)| *why == Declined::Retiring);
            if let Some((member, line)) = self.first_to_answer(self.untried(), can_do_without).await {
                if self.reluctant.is_empty() {
                    self.settle_at(&member);
                }
                return Ok(Found { member, line, placement });
            }
            self.reluctant.sort_by_key(|(why, _)| *why == Declined::Missing);
            let reluctant = Vec::from_iter(self.reluctant.iter().map(|(_, member)| member.clone()));
            if let Some((member, line)) = self.first_to_answer(reluctant, false).await {
                return Ok(Found { member, line, placement: None });
            }
            if can_do_without {
                continue;
            }
            if !std::mem::take(&mut self.is_worth_another_round) || self.round == MAX_ROUNDS {
                let failure = self.failures.drain(..).rev().min_by_key(|failure| failure.kind as u8);
                let none = "the connection file has no address; give `push` the launcher's";
                return Err(failure.unwrap_or_else(|| Failure::usage(Check::Input, none)));
            }
            (self.tried, self.round) = (Vec::new(), self.round + 1);
        }
    }

    /// The enclave has taken the call.
    pub(crate) fn taken(self, member: &Member<W>) {
        if !self.reluctant.is_empty() && !self.is_visiting {
            self.settle_at(member);
        }
    }

    pub(crate) fn declined(&mut self, member: Arc<Member<W>>, why: Declined) {
        let was_last_resort = self.reluctant.iter().any(|(_, other)| Arc::ptr_eq(other, &member));
        match (why, self.errand) {
            (Declined::Stateful, Errand::Call(tool)) => {
                self.roster.state().stateful.insert(tool.into());
                (self.errand, self.tried, self.reluctant) = (Errand::AtHome, Vec::new(), Vec::new());
                self.is_visiting = false;
            }
            (Declined::Retiring | Declined::Missing, _) if !was_last_resort => {
                self.is_visiting |= why == Declined::Missing;
                self.tried.push(member.clone());
                self.reluctant.push((why, member));
            }
            _ => {
                self.is_worth_another_round |= why == Declined::Stopping;
                member.shun();
                locked(&member.health).last_attempt = Some(Instant::now());
                self.give_up_on(member);
            }
        }
    }

    /// The connection ended before a byte of the request had left.
    pub(crate) fn unsent(&mut self, member: Arc<Member<W>>, failure: Failure) {
        self.is_worth_another_round = true;
        self.failures.push(failure);
        self.give_up_on(member);
    }

    fn give_up_on(&mut self, member: Arc<Member<W>>) {
        self.reluctant.retain(|(_, other)| !Arc::ptr_eq(other, &member));
        self.tried.push(member);
    }

    fn settle_at(&self, member: &Member<W>) {
        if self.errand == Errand::AtHome {
            self.roster.state().home = Some(member.address.clone());
        }
    }

    /// The best first.
    fn untried(&self) -> Vec<Arc<Member<W>>> {
        let mut members = self.roster.members();
        members.retain(|member| !self.tried.iter().any(|tried| Arc::ptr_eq(tried, member)));
        if members.len() < 2 {
            return members;
        }
        if let Errand::Call(_) = self.errand {
            // Under the roster's lock, so that calls that come together take different turns.
            let mut state = self.roster.state();
            members.sort_by_cached_key(|member| {
                let health = locked(&member.health);
                (health.is_shunned, health.last_turn)
            });
            state.turns += 1;
            locked(&members[0].health).last_turn = state.turns;
            return members;
        }
        let (identity, home) = (self.roster.caller.identity(), self.roster.state().home.clone());
        members.sort_by_cached_key(|member| {
            let comes_last = self.errand == Errand::Anywhere && locked(&member.health).is_shunned;
            (comes_last, home.as_ref() != Some(&member.address), rank(&identity, &member.address))
        });
        members
    }

    /// With `can_do_without`, it does not wait for those that are slow.
    async fn first_to_answer(
        &mut self,
        members: Vec<Arc<Member<W>>>,
        can_do_without: bool,
    ) -> Option<(Arc<Member<W>>, W::Line)> {
        let patience = match (self.errand, &self.roster.caller.pin) {
            (Errand::AtHome, None) => PATIENCE_WITH_HOME,
            (Errand::AtHome, Some(_)) => PATIENCE_WITH_PINNED_HOME,
            _ => PATIENCE,
        };
        let is_alone = self.roster.state().members.len() == 1;
        let (mut members, mut waiting) = (members.into_iter(), FuturesUnordered::new());
        loop {
            let newest = members.next();
            if let Some(member) = newest.clone() {
                let reaching = match is_alone {
                    true => self.roster.open(member.clone(), false).boxed(),
                    false => self.roster.reach(member.clone()).boxed(),
                };
                waiting.push(async move { (member, reaching.await) });
            }
            let answered = match &newest {
                Some(member) => timeout(patience, waiting.next()).await.inspect_err(|_| member.shun()).ok().flatten(),
                None if can_do_without => return None,
                None => Some(waiting.next().await?),
            };
            match answered {
                Some((member, Ok(line))) => {
                    let mut state = self.roster.state();
                    state.turns += 1;
                    locked(&member.health).last_turn = state.turns;
                    return Some((member, line));
                }
                Some((member, Err(failure))) => {
                    self.failures.push(failure);
                    self.give_up_on(member);
                }
                None => {}
            }
        }
    }
}
