//! What the owner has decided about one deployment: what may run as it, and what that gets.

mod candidate;
mod custody;
mod fingerprint;
mod history;
mod identity;
mod ledger;
mod minted;
mod people;
mod push;
mod removals;
mod review;
mod revocation;
mod rollback;
mod scopes;
mod setting;
mod version_1;
mod withdrawal;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strongroom_attestation::Policy;
use strongroom_protocol::Secret;
use strongroom_protocol::admission::Subject;
use strongroom_protocol::owner::{Build, Terms, Workload};

pub(crate) use self::candidate::{Candidate, Entitlement};
use self::custody::Custody;
use self::history::Past;
pub(crate) use self::identity::Identity;
pub use self::identity::as_logged;
use self::ledger::Ledger;
pub(crate) use self::minted::{Source, Sources};
use self::people::Register;
pub(crate) use self::push::{Changes, Pusher};
use self::removals::Removals;
use self::review::Review;
pub(crate) use self::rollback::Return;
pub(crate) use self::setting::Setting;
pub(crate) use self::version_1::Version1;

pub(crate) type Values = BTreeMap<String, Arc<Secret>>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Grants {
    /// Who first pushed it or gave it a secret, by the name in the broker's configuration.
    pub(crate) owner: Option<String>,
    /// The store went back to an earlier state, and no owner has reviewed this deployment since.
    pub(crate) restored: bool,
    #[serde(default)]
    review: Review,
    /// Of the newest push, also after a rollback.
    pub(crate) serial: u64,
    /// Rises with each rollback and each value that is set, which take no serial.
    #[serde(default)]
    revision: u64,
    pub(crate) pushed_ms: u64,
    pub(crate) terms: Terms,
    /// Of the newest push. It binds every build and workload.
    policy: Option<Policy>,
    /// Of the newest push. A workload has no overlap.
    pub(crate) workloads: BTreeMap<String, Arc<Workload>>,
    /// The current one first. There is none before the first push.
    pub(crate) releases: Vec<Release>,
    /// Newest first.
    #[serde(default)]
    history: Vec<Past>,
    #[serde(default)]
    custody: Custody,
    /// What is revoked by its name alone.
    revoked_names: BTreeSet<Subject>,
    values: Ledger,
    caller_keys: Ledger,
    #[serde(default)]
    people: Register,
    #[serde(default)]
    removals: Removals,
}

/// Rises with every change in what a lease would hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Edition {
    pub(crate) serial: u64,
    pub(crate) revision: u64,
}

/// The current build, which is that of the newest push or of a rollback, or an earlier one in its overlap.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Release {
    pub(crate) serial: u64,
    pub(crate) retires_ms: Option<u64>,
    /// When a newer push came. No later login reaches this build.
    #[serde(default)]
    superseded_ms: Option<u64>,
    pub(crate) build: Option<Arc<Build>>,
    /// Once it is no longer current, no later value reaches this build.
    pub(crate) secrets: Values,
    #[serde(default)]
    pub(crate) minted: Sources,
    /// The callers, and callers' tools, that later pushes took away, by this build's names.
    pub(crate) withdrawn: BTreeSet<Subject>,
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
    pub(crate) fn edition(&self) -> Edition {
        Edition { serial: self.serial, revision: self.revision }
    }

    pub(crate) fn standing(&self, now_ms: u64) -> impl Iterator<Item = &Release> {
        self.releases.iter().filter(move |release| release.stands_at(now_ms))
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = &Source> {
        self.releases.iter().flat_map(|release| release.minted.values()).map(Arc::as_ref)
    }
}
