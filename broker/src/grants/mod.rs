//! What the owner has decided about one deployment: what may run as it, and what that gets.

mod candidate;
mod fingerprint;
mod identity;
mod ledger;
mod minted;
mod people;
mod push;
mod removals;
mod review;
mod revocation;
mod scopes;
mod version_1;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strongroom_attestation::Policy;
use strongroom_protocol::Secret;
use strongroom_protocol::admission::Subject;
use strongroom_protocol::owner::{Build, Terms, Workload};

pub(crate) use self::candidate::{Candidate, Entitlement};
pub(crate) use self::identity::{Identity, as_logged};
use self::ledger::Ledger;
pub(crate) use self::minted::{Source, Sources};
use self::people::Register;
pub(crate) use self::push::Changes;
use self::removals::Removals;
use self::review::Review;
pub(crate) use self::version_1::Version1;

pub(crate) type Values = BTreeMap<String, Arc<Secret>>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Grants {
    /// Who first pushed it, by the name in the broker's configuration.
    pub(crate) owner: Option<String>,
    /// The store went back to an earlier state, and no owner has reviewed this deployment since.
    pub(crate) restored: bool,
    #[serde(default)]
    review: Review,
    pub(crate) serial: u64,
    pub(crate) pushed_ms: u64,
    pub(crate) terms: Terms,
    /// Of the newest push. It binds every build and workload.
    policy: Option<Policy>,
    /// Of the newest push. A workload has no overlap.
    pub(crate) workloads: BTreeMap<String, Arc<Workload>>,
    /// Newest first.
    pub(crate) releases: Vec<Release>,
    /// What is revoked by its name alone.
    revoked_names: BTreeSet<Subject>,
    values: Ledger,
    caller_keys: Ledger,
    #[serde(default)]
    people: Register,
    #[serde(default)]
    removals: Removals,
}

/// The newest push, or an earlier build in its overlap.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Release {
    pub(crate) serial: u64,
    pub(crate) retires_ms: Option<u64>,
    /// When a newer push came. No later login reaches this build.
    #[serde(default)]
    superseded_ms: Option<u64>,
    pub(crate) build: Option<Arc<Build>>,
    /// As this push brought them. No later value reaches this build.
    pub(crate) secrets: Values,
    #[serde(default)]
    pub(crate) minted: Sources,
    /// The callers, and callers' tools, that later pushes took away, by this build's names.
    withdrawn: BTreeSet<Subject>,
}

impl Release {
    pub(crate) fn stands_at(&self, now_ms: u64) -> bool {
        self.retires_ms.is_none_or(|retires| retires > now_ms)
    }

    /// Of all its secrets, of whatever kind.
    pub(crate) fn secret_names(&self) -> impl Iterator<Item = &String> {
        self.secrets.keys().chain(self.minted.keys()).chain(self.given_by_callers())
    }

    /// Its `per_caller` secrets that are not minted.
    fn given_by_callers(&self) -> impl Iterator<Item = &String> {
        let per_caller = self.build.iter().flat_map(|build| build.per_caller.keys());
        per_caller.filter(|name| !self.minted.contains_key(*name))
    }
}

impl Grants {
    pub(crate) fn standing(&self, now_ms: u64) -> impl Iterator<Item = &Release> {
        self.releases.iter().filter(move |release| release.stands_at(now_ms))
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = &Source> {
        self.releases.iter().flat_map(|release| release.minted.values()).map(Arc::as_ref)
    }
}
