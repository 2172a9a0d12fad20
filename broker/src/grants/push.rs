//! What a push changes.

use std::collections::BTreeSet;
use std::sync::Arc;

use strongroom_protocol::admission::Subject;
use strongroom_protocol::minting::Minted;
use strongroom_protocol::owner::{Build, Granted, Push};
use strongroom_protocol::{Check, Failure, Secret};

use super::custody::Held;
use super::fingerprint::Fingerprint;
use super::removals::Allowed;
use super::scopes::Scopes;
use super::withdrawal::withdrawn;
use super::{Grants, Release, Source, Sources, Values, minted};

/// Pushes that are admitted at one time: the newest, and those in their overlap.
const MAX_RELEASES: usize = 16;

/// What the broker knows of a push, beside the push itself.
pub(crate) struct Pusher<'a> {
    pub(crate) owner: &'a str,
    /// When its manifest was last edited, by the broker's clock.
    pub(crate) edited_ms: u64,
    pub(crate) described: Option<Vec<Granted>>,
}

/// What the owner is told of a push.
pub(crate) struct Changes {
    /// Those that it adds or changes.
    pub(crate) secrets: BTreeSet<String>,
    pub(crate) given_back: BTreeSet<String>,
}

impl Grants {
    pub(crate) fn new(owner: String, restored: bool) -> Self {
        Self { owner: Some(owner), restored, ..Self::default() }
    }

    /// A push that keeps its secrets has been [filled in](Self::fill_in).
    pub(crate) fn after(mut self, push: Push, pusher: Pusher<'_>, now_ms: u64) -> Result<(Self, Changes), Failure> {
        self.check_newer(push.serial)?;
        self.check_no_return(&push)?;
        let given_back = self.follow_removals(&push, pusher.edited_ms, now_ms)?;
        let (give_back, keep_secrets, values_before) = (push.give_back, push.keep_secrets, self.all_values());
        let Push { name: deployment, serial, overlap_ms, build, policy, workloads, secrets, minted, terms, .. } = push;
        let changed = secrets.iter().filter(|(name, value)| !self.has_value(name, value));
        let mut changes = Changes { secrets: changed.map(|(name, _)| name.clone()).collect(), given_back };
        let source = |(name, minted): (String, Minted)| {
            let source = self.same_source(&name, &minted).unwrap_or_else(|| {
                changes.secrets.insert(name.clone());
                Source::new(&deployment, &name, minted).into()
            });
            (name, source)
        };

        let newest = Release::new(serial, build, secrets, minted.into_iter().map(source).collect());
        let current = self.parts_in_use();
        changes.given_back.extend(self.custody.admit(&newest.parts(), &current, give_back)?);
        // A value goes on waiting only if this push kept another one, for another service.
        let is_over = |name: &str, waiting: &Held| {
            newest.held(name).is_some_and(|own| !keep_secrets || own.parts(name) == waiting.parts(name))
        };
        self.custody.waiting.retain(|name, waiting| !is_over(name, waiting));
        let earlier = self.standing(now_ms).filter_map(|release| release.superseded(&newest, now_ms + overlap_ms));
        let earlier = earlier.collect();
        self.note(&newest);
        self.remember(&newest, pusher.owner, pusher.described, now_ms);
        self.make_current(newest, earlier, now_ms)?;
        self.note_arrivals(&values_before, pusher.owner, now_ms);
        self.forget_unused_names();
        self.revoke_behind_names(now_ms);
        self.review.has_begun |= self.restored;
        Ok((Self { serial, pushed_ms: now_ms, terms, policy, workloads, ..self }, changes))
    }

    /// `earlier` is what is left of the releases that stood.
    pub(super) fn make_current(&mut self, current: Release, earlier: Vec<Release>, now_ms: u64) -> Result<(), Failure> {
        let earlier = earlier.into_iter().filter(|release| release.stands_at(now_ms));
        let earlier = earlier.map(|left| Release { superseded_ms: left.superseded_ms.or(Some(now_ms)), ..left });
        self.releases = [current].into_iter().chain(earlier).collect();
        if self.releases.len() > MAX_RELEASES {
            let message = format!("{MAX_RELEASES} pushes are in their overlap; wait, or give `--overlap 0s`");
            return Err(Failure::usage(Check::Overlap, message));
        }
        Ok(())
    }

    fn follow_removals(&mut self, push: &Push, edited_ms: u64, now_ms: u64) -> Result<BTreeSet<String>, Failure> {
        let Some(newest) = self.releases.first() else { return Ok(BTreeSet::new()) };
        let had = Scopes::of(newest.minted.iter().map(|(name, source)| (name, source.recipe())));
        let asks = Scopes::of(push.minted.iter().map(|(name, minted)| (name, &minted.recipe))).following(&had);
        let before = Allowed::by(self.pushed_build(), self.policy.as_ref(), &self.workloads, had);
        let after = Allowed::by(push.build.as_deref(), push.policy.as_ref(), &push.workloads, asks);
        self.removals.follow(&before, &after, edited_ms, now_ms)
    }

    fn check_newer(&self, serial: u64) -> Result<(), Failure> {
        if serial > self.serial {
            return Ok(());
        }
        let message = format!(
            "this push has serial {serial}, and the broker has taken serial {} already; \
             if you mean to replace that push, push again with a higher serial",
            self.serial
        );
        Err(Failure::refused(Check::Serial, message))
    }

    /// The revoked value would be withheld in any case. Refusing the push keeps the value that replaced it.
    fn check_no_return(&self, push: &Push) -> Result<(), Failure> {
        // A role or a login has no new value to take its place. It comes back revoked, so that `--undo` can lift that.
        let is_value = |name: &String| push.minted.get(name).is_none_or(|minted| minted::credential(minted).is_some());
        for (name, value) in fingerprints(push).filter(|(name, _)| is_value(name)) {
            let was_replaced = self.values.latest(name).is_some_and(|latest| latest != value);
            if was_replaced && self.values.is_revoked(value) {
                let message = format!(
                    "this push brings back a value of secret `{name}` that was revoked and replaced; \
                     put the present value, or a new one, in its source"
                );
                return Err(Failure::refused(Check::Revoked, message));
            }
        }
        Ok(())
    }

    /// A secret or a caller that `push` adds to this deployment, and that stands revoked in one of `others`, with that one's name.
    pub(crate) fn imports_from<'a>(
        &self,
        others: impl IntoIterator<Item = (&'a String, &'a Self)>,
        push: &Push,
    ) -> Option<(Subject, &'a String)> {
        let values =
            Vec::from_iter(fingerprints(push).filter(|(name, value)| self.values.latest(name) != Some(*value)));
        let keys = push.build.iter().flat_map(|build| &build.callers).map(|(name, key)| (name, key.into()));
        let keys = Vec::from_iter(keys.filter(|(name, key)| self.caller_keys.latest(name) != Some(*key)));
        others.into_iter().find_map(|(deployment, other)| {
            let secret = values.iter().find(|(_, value)| other.values.is_revoked(*value));
            let caller = keys.iter().find(|(_, key)| other.caller_keys.is_revoked(*key));
            let secret = secret.map(|(name, _)| Subject::Secret(name.to_string()));
            let caller = caller.map(|(name, _)| Subject::Caller(name.to_string()));
            Some((secret.or(caller)?, deployment))
        })
    }

    fn has_value(&self, name: &str, value: &Secret) -> bool {
        let latest = self.releases.iter().find_map(|release| release.secrets.get(name));
        latest.is_some_and(|latest| latest.expose() == value.expose())
    }

    fn same_source(&self, name: &str, minted: &Minted) -> Option<Arc<Source>> {
        self.releases.iter().find_map(|release| release.minted.get(name)).filter(|latest| latest.is(minted)).cloned()
    }

    pub(super) fn note(&mut self, release: &Release) {
        for (name, value) in release.values() {
            self.values.note(name, value);
        }
        for (name, key) in release.caller_keys() {
            self.caller_keys.note(name, key);
        }
        if let Some(build) = &release.build {
            let before = self.pushed_build().map(|before| before.people.clone()).unwrap_or_default();
            self.people.note(&before, build);
        }
    }

    fn forget_unused_names(&mut self) {
        let builds = || self.releases.iter().filter_map(|release| release.build.as_ref());
        let secrets = || self.releases.iter().flat_map(Release::secret_names).chain(self.custody.waiting.keys());
        self.values.forget_unused(|name| secrets().any(|own| own == name));
        self.caller_keys.forget_unused(|name| builds().any(|build| build.callers.contains_key(name)));
        self.people.forget_unused(|name| builds().any(|build| build.people.contains_key(name)));
    }
}

/// Of the owner's own secrets.
fn fingerprints(push: &Push) -> impl Iterator<Item = (&String, Fingerprint)> {
    let minted = push.minted.iter().filter(|(name, _)| !is_per_caller(push.build.as_deref(), name));
    let minted = minted.map(|(name, minted)| (name, minted::fingerprint(&push.name, name, minted)));
    push.secrets.iter().map(|(name, value)| (name, Fingerprint::from(&**value))).chain(minted)
}

pub(super) fn is_per_caller(build: Option<&Build>, secret: &str) -> bool {
    build.is_some_and(|build| build.per_caller.contains_key(secret))
}

impl Release {
    pub(super) fn new(serial: u64, build: Option<Arc<Build>>, secrets: Values, minted: Sources) -> Self {
        Self { serial, retires_ms: None, superseded_ms: None, build, secrets, minted, withdrawn: BTreeSet::new() }
    }

    pub(super) fn values(&self) -> impl Iterator<Item = (&String, Fingerprint)> {
        let minted = self.minted.iter().filter(|(name, _)| !is_per_caller(self.build.as_deref(), name));
        let minted = minted.map(|(name, source)| (name, source.fingerprint));
        // Callers' logins too, or an edit of their table would lift a revocation.
        let per_caller = self.build.iter().flat_map(|build| build.per_caller.keys());
        let given = per_caller.map(|name| (name, Fingerprint::of_callers_values(name)));
        self.secrets.iter().map(|(name, value)| (name, Fingerprint::from(&**value))).chain(minted).chain(given)
    }

    pub(super) fn caller_keys(&self) -> impl Iterator<Item = (&String, Fingerprint)> {
        self.build.iter().flat_map(|build| &build.callers).map(|(name, key)| (name, key.into()))
    }

    /// What is left of it after a newer push.
    pub(super) fn superseded(&self, newest: &Self, retires_ms: u64) -> Option<Self> {
        let mut left = self.replaced_by(newest, retires_ms)?;
        left.withdrawn.extend(withdrawn(self.build.as_ref()?, newest.build.as_deref()));
        Some(left)
    }

    /// It keeps its own values until it retires. A build that becomes current again is judged as that alone.
    pub(super) fn replaced_by(&self, newest: &Self, retires_ms: u64) -> Option<Self> {
        let build = self.build.as_ref()?;
        if newest.build.as_ref().is_some_and(|new| new.reference == build.reference) {
            return None;
        }
        let mut left = self.clone();
        left.retires_ms = Some(self.retires_ms.map_or(retires_ms, |sooner| sooner.min(retires_ms)));
        left.secrets.retain(|name, _| build.secrets.contains(name));
        left.minted.retain(|name, _| build.secrets.contains(name) || build.per_caller.contains_key(name));
        Some(left)
    }
}
