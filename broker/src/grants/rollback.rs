//! Returning to an earlier build. Only the build goes back: secrets, policy, workloads, terms and revocations stay.

use std::collections::BTreeSet;

use serde_json::json;
use strongroom_protocol::admission::Subject;
use strongroom_protocol::owner::{Build, PastPush, Rollback};
use strongroom_protocol::{Check, Failure};

use super::history::Past;
use super::withdrawal::table_for;
use super::{Grants, Release};
use crate::granted;

const NAMED_IN_A_REFUSAL: usize = 16;
const NOT_COMPARED: &str = "its hosts and rules, which the broker cannot compare with today's";

/// What the owner is told of a rollback.
pub(crate) struct Return {
    pub(crate) to: PastPush,
    pub(crate) changed: bool,
    pub(crate) given_back: BTreeSet<String>,
}

fn refused(message: String) -> Failure {
    Failure::refused(Check::Rollback, message)
}

impl Grants {
    /// It takes no serial, so a pipeline's next run is taken, and a repeat of its last one is not.
    pub(crate) fn rolled_back(mut self, asked: &Rollback, now_ms: u64) -> Result<(Self, Return), Failure> {
        let history = self.past();
        let target = target(&history, asked.to)?;
        let current = self.releases.first().expect("a deployment that was pushed has a release").clone();
        if target.is_of(&current) {
            let own = history.iter().find(|past| past.serial == current.serial).unwrap_or(target);
            let to = self.shown(own, now_ms);
            return Ok((self, Return { to, changed: false, given_back: BTreeSet::new() }));
        }
        let Some(build) = &target.build else {
            return Err(refused(format!("push {} had only workloads, and those are not rolled back", target.serial)));
        };
        self.check_pins(build)?;
        let (secrets, minted) = self.values_for(build, now_ms)?;
        let in_force = history.iter().find(|past| past.serial == current.serial).unwrap_or(&history[0]);
        let mut given_back = returning(&history[0], target);
        if in_force.described.is_some() {
            // What an earlier rollback has given back is not asked about again.
            let lacking = returning(in_force, target);
            given_back.retain(|what| what == NOT_COMPARED || lacking.contains(what));
        }
        if !given_back.is_empty() && !asked.give_back {
            return Err(would_give_back(target.serial, &given_back));
        }

        let release = Release::new(target.serial, Some(build.clone()), secrets, minted);
        let release = Release { withdrawn: &target.withdrawn | &self.revoked_as_others(build), ..release };
        // A rollback says nothing against a caller, so the build that it leaves keeps its own for the overlap.
        let left = self.standing(now_ms).filter_map(|left| left.replaced_by(&release, now_ms + asked.overlap_ms));
        let left = left.collect();
        let used_before = self.parts_in_use();
        self.make_current(release, left, now_ms)?;
        let used = self.parts_in_use();
        given_back.extend(self.custody.admit(&used, &used_before, asked.give_back)?);
        self.revision += 1;
        self.history = history.clone();
        self.review.has_begun |= self.restored;
        let to = self.shown(target, now_ms);
        Ok((self, Return { to, changed: true, given_back }))
    }

    /// The tables of an earlier build whose people have since become part of another table, which is revoked.
    fn revoked_as_others(&self, earlier: &Build) -> BTreeSet<Subject> {
        let Some(pushed) = self.pushed_build() else { return BTreeSet::new() };
        let (today, by_itself) = (self.people.denied_in(pushed), self.people.denied_in(earlier));
        let tables = earlier.people.iter().filter(|(name, _)| !by_itself.contains(name));
        let tables =
            tables.filter(|(name, people)| table_for(pushed, name, people).is_some_and(|it| today.contains(it)));
        tables.map(|(name, _)| Subject::Caller(name.clone())).collect()
    }

    /// A policy that lists the newer build alone would leave no enclave once the overlap ends.
    fn check_pins(&self, build: &Build) -> Result<(), Failure> {
        let (reference, policy) = (&build.reference, self.policy.clone().unwrap_or_default());
        reference.pinned_build(&policy).map_err(|remedy| refused(format!("that build is not pinned: {remedy}")))?;
        let policy = json!(policy);
        let launch = reference.launch_digest.iter().map(|digest| (&policy["measurements"], json!(digest)));
        let pcrs = reference.pcrs.iter().flat_map(|(bank, pcrs)| {
            let listed = &policy["pcrs"][bank];
            pcrs.iter().map(move |(index, value)| (&listed[index.to_string()], json!(value)))
        });
        if launch.chain(pcrs).all(|(listed, own)| listed.as_array().is_none_or(|listed| listed.contains(&own))) {
            return Ok(());
        }
        let remedy = "list them there too, and push";
        Err(refused(format!("today's [policy] pins other measurements or PCRs than that build has; {remedy}")))
    }
}

fn target(history: &[Past], to: Option<u64>) -> Result<&Past, Failure> {
    let serial = to.or_else(|| history.first()?.replaced);
    history.iter().find(|past| Some(past.serial) == serial).ok_or_else(|| {
        let known = Vec::from_iter(history.iter().map(|past| past.serial.to_string())).join(", ");
        refused(match to {
            _ if history.is_empty() => "nothing has been pushed".into(),
            Some(serial) => format!("the broker keeps no push with serial {serial}; it keeps {known}"),
            None => format!("the broker keeps no build that the newest push replaced; it keeps serial {known}"),
        })
    })
}

/// What `to` has and `from` lacks, of that which a broker cannot withhold from a build.
fn returning(from: &Past, to: &Past) -> BTreeSet<String> {
    if from.serial == to.serial {
        return BTreeSet::new();
    }
    let tools = |past: &Past| past.build.as_ref().map(|build| build.tools.clone()).unwrap_or_default();
    let mut all = match from.described.as_ref().zip(to.described.as_ref()) {
        Some((from, to)) => granted::widenings(from, to),
        None => [NOT_COMPARED.into()].into(),
    };
    all.extend(tools(to).difference(&tools(from)).map(|tool| format!("tool `{tool}`")));
    all
}

fn would_give_back(serial: u64, given_back: &BTreeSet<String>) -> Failure {
    let line = |what: &String| format!("\n  {}", strongroom_local::visible_line(what.as_bytes()));
    let mut named = String::from_iter(given_back.iter().take(NAMED_IN_A_REFUSAL).map(line));
    if given_back.len() > NAMED_IN_A_REFUSAL {
        named += &format!("\n  and {} more", given_back.len() - NAMED_IN_A_REFUSAL);
    }
    let message = format!(
        "the build of push {serial} would give back what a later push has removed:{named}\n\
         Roll back with --give-back if you mean that"
    );
    Failure::refused(Check::StalePush, message)
}
