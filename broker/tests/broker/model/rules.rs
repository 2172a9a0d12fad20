//! Who gets what, as the manual states it. This shares no code with the broker.

use std::collections::{BTreeMap, BTreeSet};

use strongroom_protocol::admission::Subject;

/// Values and keys are known by number.
pub(super) type Named = BTreeMap<&'static str, u8>;
type Callers = &'static [(&'static str, u8)];

/// Each build's secrets, and its callers with their keys. Key 1 changes its name, and the name `ci` changes its key.
pub(super) const BUILDS: [(&[&str], Callers); 3] = [
    (&["api", "db"], &[("agent", 1), ("ci", 2)]),
    (&["api"], &[("bot", 1), ("ci", 3)]),
    (&["db", "token"], &[("agent", 1), ("ci", 2), ("extra", 3)]),
];
pub(super) const JOB_SECRET: &str = "api";

#[derive(Clone, Copy, Debug)]
pub(super) enum Image {
    Build(usize),
    Job(usize),
}

#[derive(Clone, Debug)]
pub(super) struct Push {
    pub(super) build: usize,
    /// The VM that the workload is pinned to.
    pub(super) job: usize,
    pub(super) values: Named,
    pub(super) waives_debug: bool,
    pub(super) overlaps: bool,
}

/// Secrets' values, or callers' keys.
#[derive(Clone, Default)]
pub(super) struct Things {
    pushed: Vec<(&'static str, u8)>,
    /// What each revocation took.
    revocations: Vec<BTreeSet<u8>>,
}

impl Things {
    pub(super) fn latest(&self, name: &str) -> Option<u8> {
        self.pushed.iter().rfind(|(own, _)| *own == name).map(|(_, thing)| *thing)
    }

    fn is_revoked(&self, thing: u8) -> bool {
        self.revocations.iter().any(|taken| taken.contains(&thing))
    }

    /// `standing` has the newest push last.
    fn revoke(&mut self, name: &'static str, standing: &[Named]) -> BTreeSet<u8> {
        let newest = standing.last().unwrap();
        let mut names = BTreeSet::from([name]);
        let had = |names: &BTreeSet<&str>| {
            Vec::from_iter(self.pushed.iter().filter(|(own, _)| names.contains(own)).map(|(_, thing)| *thing))
        };
        // A name that is gone, and whose last thing this one has had, is an earlier name of it.
        while let Some((earlier, _)) = self.pushed.iter().find(|(other, _)| {
            !names.contains(other) && !newest.contains_key(other) && had(&names).contains(&self.latest(other).unwrap())
        }) {
            names.insert(earlier);
        }
        let counts = |thing: &u8| {
            let has_moved = newest.values().any(|used| used == thing);
            !has_moved || standing.iter().any(|push| push.get(name) == Some(thing)) || self.latest(name) == Some(*thing)
        };
        let taken = BTreeSet::from_iter(had(&names).into_iter().filter(|it| counts(it) && !self.is_revoked(*it)));
        self.revocations.push(taken.clone());
        taken
    }

    pub(super) fn undo(&mut self, name: &str) {
        if let Some(latest) = self.latest(name) {
            self.revocations.retain(|taken| !taken.contains(&latest));
        }
    }
}

#[derive(Clone)]
struct Standing {
    push: Push,
    removed_keys: BTreeSet<u8>,
}

#[derive(Clone, Default)]
pub(super) struct Model {
    /// Newest last.
    standing: Vec<Standing>,
    pub(super) values: Things,
    pub(super) keys: Things,
    pub(super) is_revoked: bool,
    pub(super) is_restored: bool,
}

#[derive(Debug, PartialEq)]
pub(super) struct Gets {
    pub(super) values: BTreeMap<String, u8>,
    pub(super) revoked: BTreeSet<Subject>,
}

impl Model {
    /// Returns whether the push is taken.
    pub(super) fn push(&mut self, push: Push) -> bool {
        let returns =
            |name, value| self.values.is_revoked(value) && self.values.latest(name).is_some_and(|now| now != value);
        if push.values.iter().any(|(name, value)| returns(name, *value)) {
            return false;
        }
        let callers = BUILDS[push.build].1;
        self.standing.retain(|earlier| push.overlaps && earlier.push.build != push.build);
        for earlier in &mut self.standing {
            earlier.removed_keys.extend((1..=3).filter(|key| callers.iter().all(|(_, kept)| kept != key)));
            earlier.push.values.retain(|name, _| BUILDS[earlier.push.build].0.contains(name));
        }
        self.values.pushed.extend(push.values.clone());
        self.keys.pushed.extend(callers);
        self.standing.push(Standing { push, removed_keys: BTreeSet::new() });
        true
    }

    /// Returns the values that this takes.
    pub(super) fn revoke_secret(&mut self, name: &'static str) -> BTreeSet<u8> {
        let in_use = Vec::from_iter(self.standing.iter().map(|standing| standing.push.values.clone()));
        self.values.revoke(name, &in_use)
    }

    pub(super) fn revoke_caller(&mut self, name: &'static str) {
        let callers = |standing: &Standing| BUILDS[standing.push.build].1.iter().copied().collect();
        let in_use = Vec::from_iter(self.standing.iter().map(callers));
        self.keys.revoke(name, &in_use);
    }

    /// What it would get if the owner resumed now.
    pub(super) fn gets_after_review(&self, image: Image, is_debugged: bool) -> Option<Gets> {
        Self { is_restored: false, ..self.clone() }.gets(image, is_debugged)
    }

    /// `None` if it gets no lease.
    pub(super) fn gets(&self, image: Image, is_debugged: bool) -> Option<Gets> {
        let newest = self.standing.last()?;
        if self.is_revoked || self.is_restored || (is_debugged && !newest.push.waives_debug) {
            return None;
        }
        let (own, (secrets, callers)) = match image {
            Image::Build(build) => (self.standing.iter().find(|own| own.push.build == build)?, BUILDS[build]),
            Image::Job(job) => (Some(newest).filter(|newest| newest.push.job == job)?, (&[JOB_SECRET][..], &[][..])),
        };
        let mut gets = Gets { values: BTreeMap::new(), revoked: BTreeSet::new() };
        for name in secrets {
            match own.push.values[name] {
                value if self.values.is_revoked(value) => _ = gets.revoked.insert(Subject::Secret(name.to_string())),
                value => _ = gets.values.insert(name.to_string(), value),
            }
        }
        let is_out = |key: &u8| self.keys.is_revoked(*key) || own.removed_keys.contains(key);
        let out = callers.iter().filter(|(_, key)| is_out(key));
        gets.revoked.extend(out.map(|(name, _)| Subject::Caller(name.to_string())));
        Some(gets)
    }
}
