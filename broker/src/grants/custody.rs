//! The values that the broker holds apart from builds: when each came, which wait for a push, and which were replaced.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strongroom_protocol::minting::{Lasting, Minted, Recipe};
use strongroom_protocol::owner::{Build, Push, SecretStatus};
use strongroom_protocol::{Check, Failure, Secret};

use super::fingerprint::Fingerprint;
use super::{Grants, Release, Sources, Values};
use crate::clock::rfc3339;

const REMEMBERED_REPLACED: usize = 1024;

/// By a secret's name, or by one such as `crm/client_secret` for a lasting credential.
pub(super) type Parts = BTreeMap<String, Fingerprint>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Custody {
    /// By value, so that neither a rename nor another push makes a value younger.
    arrivals: BTreeMap<Fingerprint, Arrival>,
    /// From `secret set`, for a push that has not come yet.
    pub(super) waiting: BTreeMap<String, Held>,
    /// What `secret set` has replaced, oldest first.
    replaced: Vec<(String, Fingerprint)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Arrival {
    at_ms: u64,
    owner: String,
}

/// All that the broker holds under one name.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Held {
    Plain(Arc<Secret>),
    Minted(Box<Minted>),
}

impl Held {
    pub(super) fn parts(&self, name: &str) -> Parts {
        let part = |(kind, value): (&Lasting, &Arc<Secret>)| (format!("{name}/{}", kind.name()), (&**value).into());
        match self {
            Self::Plain(value) => [(name.into(), (&**value).into())].into(),
            Self::Minted(minted) => minted.credentials.iter().map(part).collect(),
        }
    }
}

/// Whether both send a lasting credential to the same service, in the same way.
pub(super) fn is_same_service(one: &Recipe, other: &Recipe) -> bool {
    let is_same_client = match (one, other) {
        (Recipe::OAuth(one), Recipe::OAuth(other)) => {
            let is_same_way = one.client_auth == other.client_auth && one.grant == other.grant;
            is_same_way && one.issuer == other.issuer && one.client_id == other.client_id
        }
        _ => one.kind() == other.kind(),
    };
    is_same_client && one.endpoints() == other.endpoints()
}

impl Release {
    pub(super) fn held(&self, name: &str) -> Option<Held> {
        let minted = || self.minted.get(name).map(|source| Held::Minted(source.minted().clone().into()));
        self.secrets.get(name).cloned().map(Held::Plain).or_else(minted)
    }

    pub(super) fn parts(&self) -> Parts {
        let names = self.secrets.keys().chain(self.minted.keys());
        names.filter_map(|name| Some(self.held(name)?.parts(name))).flatten().collect()
    }
}

impl Custody {
    /// Notes what takes the place of `old`, or refuses to let a value that was replaced come back.
    pub(super) fn admit(&mut self, new: &Parts, old: &Parts, give_back: bool) -> Result<Vec<String>, Failure> {
        // Two names may share a value, and only one of them be given a new one.
        let in_use = BTreeSet::from_iter(old.values());
        let returns = |(name, value): (&String, &Fingerprint), (former, replaced): &(String, Fingerprint)| {
            value == replaced && old.get(name) != Some(value) && (name == former || !in_use.contains(value))
        };
        let returning = new.iter().filter(|part| self.replaced.iter().any(|replaced| returns(*part, replaced)));
        let returning = Vec::from_iter(returning.map(|(name, _)| name));
        if let Some(name) = returning.first().filter(|_| !give_back) {
            let message = format!(
                "this brings back a value of secret `{name}` that `secret set` has replaced; put the present value in \
                 its source, or `secret set` it and push with --keep-secrets; add --give-back if you mean that"
            );
            return Err(Failure::refused(Check::StalePush, message));
        }
        self.replaced.retain(|replaced| !new.iter().any(|part| returns(part, replaced)));
        Ok(returning.iter().map(|name| format!("an earlier value of secret `{name}`")).collect())
    }

    /// `past` is what earlier pushes gave `secret`.
    pub(super) fn note_replaced(&mut self, secret: &str, new: &Parts, old: &Parts, past: BTreeSet<Fingerprint>) {
        let past = past.into_iter().filter(|value| new.values().chain(old.values()).all(|own| own != value));
        let gone = old.iter().filter(|(name, value)| new.get(*name).is_some_and(|new| new != *value));
        for part in past.map(|value| (secret.into(), value)).chain(gone.map(|(name, value)| (name.clone(), *value))) {
            self.replaced.retain(|known| *known != part);
            self.replaced.push(part);
        }
        self.replaced.drain(..self.replaced.len().saturating_sub(REMEMBERED_REPLACED));
    }

    fn waiting_parts(&self) -> impl Iterator<Item = (String, Fingerprint)> {
        self.waiting.iter().flat_map(|(name, held)| held.parts(name))
    }
}

impl Grants {
    /// After a rollback, the current release also holds values that only the build which was left uses.
    pub(super) fn uses(&self, secret: &str) -> bool {
        let has = |build: &Build| build.secrets.contains(secret) || build.per_caller.contains_key(secret);
        self.newest_build().is_some_and(has)
            || self.workloads.values().any(|workload| workload.secrets.contains(secret))
    }

    pub(super) fn parts_in_use(&self) -> Parts {
        let mut parts = self.releases.first().map(Release::parts).unwrap_or_default();
        parts.retain(|name, _| self.uses(name.split_once('/').map_or(name, |(secret, _)| secret)));
        parts
    }

    pub(super) fn all_values(&self) -> BTreeSet<Fingerprint> {
        let parts = self.releases.iter().flat_map(Release::parts).chain(self.custody.waiting_parts());
        parts.map(|(_, value)| value).collect()
    }

    /// `before` is [`Self::all_values`] as it was. A value that an earlier release stored has no known age, and gets none.
    pub(super) fn note_arrivals(&mut self, before: &BTreeSet<Fingerprint>, owner: &str, now_ms: u64) {
        let all = self.all_values();
        let arrival = |value: &Fingerprint| (*value, Arrival { at_ms: now_ms, owner: owner.into() });
        self.custody.arrivals.extend(all.difference(before).map(arrival));
        self.custody.arrivals.retain(|value, _| all.contains(value));
    }

    /// What waits, and then what the current release has. An earlier build's values are not today's.
    fn todays(&self, name: &str) -> impl Iterator<Item = Held> {
        let current = self.releases.first().and_then(|current| current.held(name));
        self.custody.waiting.get(name).cloned().into_iter().chain(current)
    }

    /// Gives a push that keeps its secrets the values that the broker holds.
    pub(crate) fn fill_in(&self, push: &mut Push) -> Result<(), Failure> {
        let mut lacking = Vec::new();
        for (name, value) in &mut push.secrets {
            match self.todays(name).find_map(|held| if let Held::Plain(held) = held { Some(held) } else { None }) {
                Some(held) => *value = held,
                None => lacking.push(format!("`{name}`")),
            }
        }
        for (name, minted) in push.minted.iter_mut().filter(|(_, minted)| !minted.credentials.is_empty()) {
            // Or whoever may push could have a lasting credential sent to a server of their own.
            let fitting = |held| match held {
                Held::Minted(held) if is_same_service(&held.recipe, &minted.recipe) => {
                    minted.credentials.keys().map(|kind| Some((*kind, held.credentials.get(kind)?.clone()))).collect()
                }
                _ => None,
            };
            match self.todays(name).find_map(fitting) {
                Some(credentials) => minted.credentials = credentials,
                None => lacking.push(format!("`{name}` with this service, client and these credentials")),
            }
        }
        if lacking.is_empty() {
            return Ok(());
        }
        let message = format!(
            "the broker holds no value for secret {}; have `strongroom secret set NAME` run first",
            lacking.join(", nor for ")
        );
        Err(Failure::usage(Check::Secret, message))
    }

    /// All of today's values, and those that wait for this earlier build. It is leased only its own, and the others
    /// stay for workloads and for the next push.
    pub(super) fn values_for(&mut self, build: &Build, now_ms: u64) -> Result<(Values, Sources), Failure> {
        let current = self.standing(now_ms).next().expect("a deployment that was pushed has a release");
        let (mut secrets, minted) = (current.secrets.clone(), current.minted.clone());
        let callers_own = self.pushed_build().map(|pushed| pushed.per_caller.clone()).unwrap_or_default();
        let lacking = |name: &str, cause: &str| {
            Err(Failure::refused(Check::Rollback, format!("that build uses secret `{name}`, which {cause}")))
        };
        for name in &build.secrets {
            if callers_own.contains_key(name) {
                return lacking(name, "is each caller's own today; push that build again");
            }
            if secrets.contains_key(name) || minted.contains_key(name) {
                continue;
            }
            match self.custody.waiting.remove(name) {
                Some(Held::Plain(value)) => drop(secrets.insert(name.clone(), value)),
                _ => {
                    let remedy =
                        "give it a value with `strongroom secret set`, or if it is minted push that build again";
                    return lacking(name, &format!("a later push has dropped; {remedy}"));
                }
            }
        }
        for (name, login) in &build.per_caller {
            if callers_own.get(name).is_none_or(|today| today.is_some() != login.is_some()) {
                return lacking(name, "callers no longer give in that way; push that build again");
            }
        }
        Ok((secrets, minted))
    }

    /// Without last uses, which the log has.
    pub(crate) fn secret_status(&self, now_ms: u64) -> BTreeMap<String, SecretStatus> {
        let names = self.standing(now_ms).flat_map(Release::secret_names).chain(self.custody.waiting.keys());
        let status = |name: &String| {
            let in_use = self.standing(now_ms).find_map(|release| release.held(name));
            let waiting = self.custody.waiting.get(name);
            let parts = in_use.as_ref().or(waiting).map(|held| held.parts(name)).unwrap_or_default();
            let arrivals: Option<Vec<_>> = parts.values().map(|value| self.custody.arrivals.get(value)).collect();
            let oldest = arrivals.into_iter().flatten().min_by_key(|arrival| arrival.at_ms);
            SecretStatus {
                set: oldest.map(|arrival| rfc3339(arrival.at_ms)),
                set_by: oldest.map(|arrival| arrival.owner.clone()),
                age_seconds: oldest.map(|arrival| now_ms.saturating_sub(arrival.at_ms) / 1000),
                last_used: None,
                awaits_push: waiting.is_some(),
            }
        };
        names.map(|name| (name.clone(), status(name))).collect()
    }
}
