//! Which values, or which keys, each name has had, and which of them are revoked.
//!
//! The owner revokes by name, and what is revoked is the thing behind the name. So no rename and no stale push brings it
//! back, and something new under the old name works.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::fingerprint::Fingerprint;

const REMEMBERED_PER_NAME: usize = 32;
/// Past this, names that no build uses are forgotten. What is revoked never is.
const REMEMBERED_NAMES: usize = 1024;

/// The values, or the keys, of one push.
pub(super) type Named<'a> = BTreeMap<&'a String, Fingerprint>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    names: BTreeMap<String, History>,
    /// Each with the mark of the revocation that took it.
    revoked: BTreeMap<Fingerprint, u64>,
    newest_mark: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct History {
    /// Oldest first.
    had: Vec<Fingerprint>,
    /// Of the latest revocation that took any of them, even if it was lifted.
    mark: Option<u64>,
}

impl Ledger {
    pub(super) fn note(&mut self, name: &str, fingerprint: Fingerprint) {
        let had = &mut self.names.entry(name.into()).or_default().had;
        had.retain(|earlier| *earlier != fingerprint);
        had.push(fingerprint);
        had.drain(..had.len().saturating_sub(REMEMBERED_PER_NAME));
    }

    pub(super) fn forget_unused(&mut self, is_used: impl Fn(&str) -> bool) {
        if self.names.len() > REMEMBERED_NAMES {
            self.names.retain(|name, _| is_used(name));
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        self.names.keys()
    }

    /// What the latest push that had this name gave it.
    pub(super) fn latest(&self, name: &str) -> Option<Fingerprint> {
        self.names.get(name)?.had.last().copied()
    }

    pub(super) fn mark(&self, name: &str) -> Option<u64> {
        self.names.get(name)?.mark
    }

    pub(super) fn is_revoked(&self, fingerprint: Fingerprint) -> bool {
        self.revoked.contains_key(&fingerprint)
    }

    pub(super) fn revoked_count(&self) -> usize {
        self.revoked.len()
    }

    pub(super) fn revoked_names(&self) -> impl Iterator<Item = &String> {
        self.names().filter(|name| self.latest(name).is_some_and(|latest| self.is_revoked(latest)))
    }

    /// The names that the latest revocation took something from.
    pub(super) fn last_marked(&self) -> impl Iterator<Item = &String> {
        self.names().filter(|name| self.mark(name) == Some(self.newest_mark))
    }

    /// All that `name` has had, also under the names that it had before.
    pub(super) fn past(&self, name: &str, newest: &Named<'_>) -> BTreeSet<Fingerprint> {
        let mut past = BTreeSet::from_iter(self.names.get(name).into_iter().flat_map(|own| own.had.iter().copied()));
        let mut dropped = Vec::from_iter(self.names.iter().filter(|(other, _)| !newest.contains_key(other)));
        let passed_on = |history: &History, past: &BTreeSet<_>| history.had.last().is_some_and(|it| past.contains(it));
        while let Some(at) = dropped.iter().position(|(_, history)| passed_on(history, &past)) {
            past.extend(&dropped.swap_remove(at).1.had);
        }
        past
    }

    /// Revokes all that `name` has in the builds that stand, and all that it had before, unless the newest push has that
    /// under another name. `standing` is newest first. Returns false if all was revoked already.
    pub(super) fn revoke(&mut self, name: &str, standing: &[Named<'_>], now_ms: u64) -> bool {
        let before_any_push = Named::new();
        let newest = standing.first().unwrap_or(&before_any_push);
        let mut taken = self.past(name, newest);
        taken.retain(|earlier| newest.values().all(|used| used != earlier));
        taken.extend(self.latest(name));
        taken.extend(standing.iter().flatten().filter(|(user, _)| **user == name).map(|(_, used)| used));
        taken.retain(|fingerprint| !self.is_revoked(*fingerprint));
        if taken.is_empty() {
            return false;
        }
        // A time, so that a restored store does not give out a mark that a holder has seen.
        let mark = now_ms.max(self.newest_mark + 1);
        self.newest_mark = mark;
        for (other, history) in &mut self.names {
            if other == name || history.had.iter().any(|had| taken.contains(had)) {
                history.mark = Some(mark);
            }
        }
        self.revoked.extend(taken.into_iter().map(|fingerprint| (fingerprint, mark)));
        true
    }

    /// Takes back the one revocation that holds what `name` has now. Earlier ones stand.
    pub(super) fn lift(&mut self, name: &str) -> bool {
        let Some(&lifted) = self.latest(name).and_then(|latest| self.revoked.get(&latest)) else { return false };
        self.revoked.retain(|_, mark| *mark != lifted);
        true
    }
}
