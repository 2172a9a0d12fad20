//! The builds of the latest pushes, which a rollback can return to. No value of a secret is kept with them.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strongroom_protocol::admission::Subject;
use strongroom_protocol::deployment::as_grantee;
use strongroom_protocol::owner::{Build, Change, Granted, PastPush, Section};

use super::withdrawal::still_withdrawn;
use super::{Grants, Release, scopes};
use crate::clock::rfc3339;
use crate::granted;

const REMEMBERED: usize = 10;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Past {
    pub(super) serial: u64,
    pushed_ms: u64,
    owner: Option<String>,
    pub(super) build: Option<Arc<Build>>,
    /// Absent if its push brought no deployment, or one too large to describe.
    pub(super) described: Option<Arc<Vec<Granted>>>,
    /// The serial of the build that was current when this one came.
    pub(super) replaced: Option<u64>,
    /// Its callers, and callers' tools, that later pushes took away and have not given back.
    pub(super) withdrawn: BTreeSet<Subject>,
}

impl Past {
    pub(super) fn is_of(&self, release: &Release) -> bool {
        self.build.as_ref().map(|build| &build.reference) == release.build.as_ref().map(|build| &build.reference)
    }
}

impl Grants {
    /// Newest first. A store of an earlier release has only its newest push.
    pub(super) fn past(&self) -> Vec<Past> {
        let Some(newest) = self.releases.first().filter(|_| self.history.is_empty()) else {
            return self.history.clone();
        };
        let (described, replaced, withdrawn, owner) = Default::default();
        let (serial, pushed_ms, build) = (self.serial, self.pushed_ms, newest.build.clone());
        vec![Past { serial, pushed_ms, owner, build, described, replaced, withdrawn }]
    }

    /// The owner's latest word on callers and secrets. After a rollback it is not the current build.
    pub(crate) fn pushed_build(&self) -> Option<&Build> {
        self.history.first().map_or(self.newest_build(), |newest| newest.build.as_deref())
    }

    /// Call this before `pushed` becomes the current release. A build that is pushed again takes no second place, so that
    /// rotations do not crowd out the builds before it.
    pub(super) fn remember(&mut self, pushed: &Release, owner: &str, described: Option<Vec<Granted>>, now_ms: u64) {
        let mut history = self.past();
        let current = self.releases.first().and_then(|current| history.iter().find(|it| it.serial == current.serial));
        let replaced = current.and_then(|it| if it.is_of(pushed) { it.replaced } else { Some(it.serial) });
        if history.first().is_some_and(|newest| newest.is_of(pushed)) {
            history.remove(0);
        }
        for Past { build, withdrawn, .. } in &mut history {
            if let Some(build) = build {
                *withdrawn = still_withdrawn(build, withdrawn, pushed.build.as_deref());
            }
        }
        let newest = Past {
            serial: pushed.serial,
            pushed_ms: now_ms,
            owner: Some(owner.into()),
            build: pushed.build.clone(),
            described: described.map(Arc::new),
            replaced,
            withdrawn: BTreeSet::new(),
        };
        history.insert(0, newest);
        // After many pushes that were each rolled back, the oldest build is the one to return to.
        let is_spare = |past: &Past| Some(past.serial) != replaced;
        if let Some(oldest) = history.iter().rposition(is_spare).filter(|_| history.len() > REMEMBERED) {
            history.remove(oldest);
        }
        self.history = history;
    }

    /// Newest first.
    pub(crate) fn pushes(&self, now_ms: u64) -> Vec<PastPush> {
        self.past().iter().map(|past| self.shown(past, now_ms)).collect()
    }

    pub(super) fn shown(&self, past: &Past, now_ms: u64) -> PastPush {
        let release = self.standing(now_ms).find(|release| release.serial == past.serial);
        let reference = past.build.as_ref().map(|build| &build.reference);
        PastPush {
            serial: past.serial,
            pushed: rfc3339(past.pushed_ms),
            owner: past.owner.clone(),
            digest: reference.map(|reference| reference.deployment_digest),
            mode: reference.map(|reference| reference.mode),
            is_current: release.is_some_and(|release| release.retires_ms.is_none()),
            retires: release.and_then(|release| release.retires_ms).map(rfc3339),
        }
    }

    /// A build is not, if an earlier release pushed it or if it is too large.
    fn is_described(&self) -> bool {
        let Some(current) = self.releases.first().filter(|current| current.build.is_some()) else { return true };
        self.history.iter().any(|past| past.serial == current.serial && past.described.is_some())
    }

    /// With whether the two could not be compared. All that is known to be granted then counts as added.
    pub(crate) fn changes_since(&self, before: &Self) -> (Vec<Change>, bool) {
        let uncompared = !(before.is_described() && self.is_described());
        let before = if uncompared { Vec::new() } else { before.granted() };
        (granted::between(&before, &self.granted()), uncompared)
    }

    /// What the current build grants, less what has been withdrawn from it, and then what the newest push decides.
    pub(crate) fn granted(&self) -> Vec<Granted> {
        let Some(current) = self.releases.first() else { return Vec::new() };
        let past = self.history.iter().find(|past| past.serial == current.serial);
        let mut all = past.and_then(|past| past.described.as_deref()).cloned().unwrap_or_default();
        current.withdrawn.iter().for_each(|subject| leave_out(&mut all, subject));
        for (name, source) in &current.minted {
            all.push(granted::of_recipe(name, source.recipe(), scopes::lists(source.recipe()).1));
        }
        all.extend(self.workloads.iter().map(|(name, workload)| granted::of_workload(name, workload)));
        all.extend(self.policy.iter().map(granted::of_policy));
        all.push(granted::of_terms(self.terms));
        all
    }
}

fn leave_out(all: &mut Vec<Granted>, subject: &Subject) {
    let is_of = |entry: &Granted, grantee: &String| match entry.section {
        Section::Caller => entry.name == *grantee,
        Section::Program => as_grantee(&entry.name) == *grantee,
        _ => false,
    };
    match subject {
        Subject::Caller(caller) => all.retain(|entry| !is_of(entry, caller)),
        Subject::Grant { caller, tool } => {
            for entry in all.iter_mut().filter(|entry| is_of(entry, caller)) {
                granted::leave_out_tool(entry, tool);
            }
        }
        _ => {}
    }
}
