//! A server that cannot be installed or listed costs only itself.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use strongroom_protocol::listing::Offer;
use strongroom_protocol::{Check, Failure};

use crate::manifest::{Pattern, Program, Runs};
use crate::memo::Recipe;
use crate::progress;

/// Faults of the project or of the cache, which are no one server's.
const SHARED_CHECKS: [Check; 4] = [Check::Manifest, Check::Lock, Check::Archive, Check::ArchiveDigest];
const HANG_REMEMBERED: Duration = Duration::from_hours(24);

/// Why, by server.
#[derive(Default)]
pub(crate) struct LeftOut(pub(crate) BTreeMap<String, Failure>);

impl LeftOut {
    /// Runs a step for one program. `None` if that is a server, and this step or an earlier one has failed.
    pub(crate) fn attempt<T>(
        &mut self,
        (name, declared): (&str, &Program),
        step: impl FnOnce() -> Result<T, Failure>,
    ) -> Result<Option<T>, Failure> {
        if self.0.contains_key(name) {
            return Ok(None);
        }
        match step() {
            Err(failure) if matches!(declared.runs, Runs::Server(_)) && !SHARED_CHECKS.contains(&failure.check) => {
                self.0.insert(name.into(), failure);
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// The names that callers' patterns are held against. What a server that was left out offers is not known.
    pub(crate) fn beside(&self, tools: &BTreeSet<String>) -> BTreeSet<String> {
        tools.iter().cloned().chain(self.0.keys().map(|server| Pattern::all_of(server))).collect()
    }

    /// A local stack serves the rest. A build that could be shipped is whole, or is not made.
    pub(crate) fn check(servers: &BTreeMap<String, Failure>, is_for_local_stack: bool) -> Result<(), Failure> {
        for (name, failure) in servers {
            if !is_for_local_stack {
                return Err(failure.clone());
            }
            progress::warn(&format!("server `{name}` is left out [{}]: {failure}", failure.check));
        }
        Ok(())
    }
}

/// Waiting for the same server at each start would outlast clients' patience, and so cost every other server. Only
/// `strongroom lock`, which is a review, asks it again at once.
pub(super) fn unless_it_hung(
    trial: Recipe,
    is_review: bool,
    ask: impl FnOnce() -> Result<Offer, Failure>,
) -> Result<Offer, Failure> {
    type Hang = Option<(SystemTime, Failure)>;

    let is_recent =
        |hang: &Hang| hang.as_ref().is_some_and(|(at, _)| at.elapsed().is_ok_and(|age| age < HANG_REMEMBERED));
    let mut asked = None;
    let hang = trial.remember(
        |hang| !is_review && is_recent(hang),
        || {
            let failure = asked.insert(ask()).as_ref().err().filter(|failure| failure.check == Check::TimeLimit);
            Ok(failure.map(|failure| (SystemTime::now(), failure.clone())))
        },
    )?;
    asked.unwrap_or_else(|| {
        let (_, failure) = hang.expect("only a hang is recalled");
        Err(Failure {
            message: format!("{failure}\nThat was at an earlier try; `strongroom lock` tries again"),
            ..failure
        })
    })
}
