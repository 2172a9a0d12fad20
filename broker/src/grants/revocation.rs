//! Making and lifting revocations, and saying what they mean for one enclave.

use std::collections::{BTreeMap, BTreeSet};

use strongroom_protocol::admission::Subject;
use strongroom_protocol::deployment::{split_person, table_of};
use strongroom_protocol::{Check, Failure, PublicKey};

use super::identity::is_sub;
use super::{Entitlement, Grants, Release, Source};

const MAX_REVOCATIONS: usize = 10_000;
const NAMES_SUGGESTED: usize = 20;

impl Grants {
    /// As the owner is shown them. A value or a key that has been replaced stays revoked, and is left out.
    pub(crate) fn revocations(&self) -> BTreeSet<Subject> {
        let secrets = self.values.revoked_names().cloned().map(Subject::Secret);
        let people = self.people.revoked_names(self.pushed_build());
        let callers = self.caller_keys.revoked_names().cloned().chain(people).map(Subject::Caller);
        self.revoked_names.iter().cloned().chain(secrets).chain(callers).collect()
    }

    /// The revocation that shuts this enclave out altogether, if there is one.
    pub(crate) fn barring(&self, deployment: &str, enclave: PublicKey) -> Option<Subject> {
        let subjects = [Subject::Deployment(deployment.into()), Subject::Enclave(enclave.id())];
        subjects.into_iter().find(|subject| self.revoked_names.contains(subject))
    }

    /// What an admitted enclave must refuse, by its own build's names.
    pub(crate) fn denied_to(&self, entitlement: &Entitlement) -> BTreeSet<Subject> {
        let values = entitlement.values.iter().filter(|(_, value)| self.values.is_revoked(**value));
        let mut denied = BTreeSet::from_iter(values.map(|(name, _)| Subject::Secret(name.clone())));
        let Some(build) = &entitlement.build else { return denied };

        let callers = build.callers.iter().filter(|(_, key)| self.caller_keys.is_revoked((*key).into()));
        denied.extend(callers.map(|(name, _)| Subject::Caller(name.clone())));
        denied.extend(self.people.denied_in(build).into_iter().map(Subject::Caller));
        denied.extend(self.revoked_names.iter().filter(|subject| matches!(subject, Subject::Tool(_))).cloned());
        let is_its = |release: &&Release| release.build.as_ref().is_some_and(|own| own.reference == build.reference);
        denied.extend(self.releases.iter().filter(is_its).flat_map(|release| release.withdrawn.iter().cloned()));
        denied
    }

    /// The secrets that a revocation has taken a value of since then, even if they have a new one by now.
    pub(crate) fn secrets_revoked_since(&self, since_ms: u64) -> impl Iterator<Item = Subject> {
        let names = self.values.names().filter(move |name| self.values.mark(name).is_some_and(|at| at >= since_ms));
        names.cloned().map(Subject::Secret)
    }

    /// Whether [`Self::denied_to`] has this caller or its table. It costs no more for many revocations.
    pub(crate) fn denies_caller(&self, entitlement: &Entitlement, caller: &str) -> bool {
        let Some(build) = &entitlement.build else { return true };
        let is_its = |release: &&Release| release.build.as_ref().is_some_and(|own| own.reference == build.reference);
        let table = Subject::Caller(table_of(caller).into());
        build.callers.get(caller).is_some_and(|key| self.caller_keys.is_revoked(key.into()))
            || self.people.denies(build, caller)
            || self.releases.iter().filter(is_its).any(|release| release.withdrawn.contains(&table))
    }

    pub(crate) fn denies_secret(&self, entitlement: &Entitlement, secret: &str) -> bool {
        entitlement.values.get(secret).is_none_or(|value| self.values.is_revoked(*value))
    }

    pub(crate) fn withholds(&self, source: &Source) -> bool {
        self.values.is_revoked(source.fingerprint)
    }

    /// See [`strongroom_protocol::admission::Lease::revocation_marks`].
    pub(crate) fn marks_for(&self, entitlement: &Entitlement) -> BTreeMap<String, u64> {
        entitlement.values.keys().filter_map(|name| Some((name.clone(), self.values.mark(name)?))).collect()
    }

    /// Returns false if it stood revoked already.
    pub(crate) fn revoke(&mut self, subject: &Subject, now_ms: u64) -> Result<bool, Failure> {
        if self.revoked_names.contains(subject) {
            return Ok(self.note_for_review(subject, false));
        }
        // These are what an emergency needs, however many others stand.
        let is_table = matches!(subject, Subject::Caller(name) if self.people.tables().any(|table| table == name));
        let is_limited = !is_table && !matches!(subject, Subject::Secret(_) | Subject::Deployment(_));
        let count = self.revoked_names.len() + self.caller_keys.revoked_count() + self.people.count();
        if is_limited && count >= MAX_REVOCATIONS {
            let message =
                format!("{MAX_REVOCATIONS} revocations stand; lift some with --undo, or revoke the deployment");
            return Err(Failure::usage(Check::Revocations, message));
        }
        let is_new = self.add_revocation(subject, now_ms);
        Ok(self.note_for_review(subject, is_new) || is_new)
    }

    fn add_revocation(&mut self, subject: &Subject, now_ms: u64) -> bool {
        let standing = self.releases.iter().filter(|release| release.stands_at(now_ms));
        match subject {
            Subject::Secret(name) => {
                let standing = Vec::from_iter(standing.map(|release| release.values().collect()));
                self.values.revoke(name, &standing, now_ms) | self.custody.waiting.remove(name).is_some()
            }
            Subject::Caller(name) => {
                let builds = Vec::from_iter(standing.clone().filter_map(|release| release.build.as_deref()));
                let keys = Vec::from_iter(standing.map(|release| release.caller_keys().collect()));
                self.people.revoke(name, &builds) | self.caller_keys.revoke(name, &keys, now_ms)
            }
            _ => self.revoked_names.insert(subject.clone()),
        }
    }

    /// Returns false if it was not revoked.
    pub(crate) fn lift(&mut self, subject: &Subject) -> bool {
        match subject {
            _ if self.revoked_names.remove(subject) => true,
            Subject::Secret(name) => self.values.lift(name),
            Subject::Caller(name) => self.people.lift(name) | self.caller_keys.lift(name),
            _ => false,
        }
    }

    /// A version 1 store revoked secrets and callers by name. Each such revocation passes to the value or the key, once a
    /// push has shown what that is.
    pub(super) fn revoke_behind_names(&mut self, now_ms: u64) {
        let is_known = |subject: &Subject| match subject {
            Subject::Secret(name) => self.values.latest(name).is_some(),
            Subject::Caller(name) => self.caller_keys.latest(name).is_some(),
            _ => false,
        };
        for subject in Vec::from_iter(self.revoked_names.extract_if(.., is_known)) {
            self.add_revocation(&subject, now_ms);
        }
    }

    /// Refuses a name that is not known, so that a slip in an emergency does not pass for a revocation.
    pub(crate) fn check_known(&self, own_name: &str, subject: &Subject, enclaves: &[String]) -> Result<(), Failure> {
        if self.revoked_names.contains(subject) {
            return Ok(());
        }
        if let Subject::Caller(name) = subject
            && let Some((table, sub)) = split_person(name)
            && self.people.tables().any(|known| known == table)
        {
            let message =
                format!("name one person as `{table}/SUB`, with a `sub` of 1 to 255 bytes, or all as `{table}`");
            return if is_sub(sub) { Ok(()) } else { Err(Failure::usage(Check::Unknown, message)) };
        }
        let builds = self.releases.iter().filter_map(|release| release.build.as_ref());
        let (name, known): (_, BTreeSet<&String>) = match subject {
            Subject::Secret(name) => (name, self.values.names().collect()),
            Subject::Caller(name) => (name, self.caller_keys.names().chain(self.people.tables()).collect()),
            Subject::Tool(name) => (name, builds.flat_map(|build| &build.tools).collect()),
            Subject::Enclave(name) => (name, enclaves.iter().collect()),
            Subject::Deployment(name) if name == own_name => return Ok(()),
            Subject::Deployment(name) | Subject::Grant { caller: name, .. } => (name, BTreeSet::new()),
        };
        if known.contains(name) {
            return Ok(());
        }
        let some = Vec::from_iter(known.iter().take(NAMES_SUGGESTED).map(|name| name.as_str())).join(", ");
        let known = if some.is_empty() { "none".into() } else { some };
        Err(Failure::usage(Check::Unknown, format!("the deployment has no {subject}; it has {known}")))
    }
}
