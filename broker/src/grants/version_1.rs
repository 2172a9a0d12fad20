//! A deployment as version 1 of the store has it: one value for each secret, and every revocation by name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;
use strongroom_attestation::Policy;
use strongroom_protocol::PublicKey;
use strongroom_protocol::admission::Subject;
use strongroom_protocol::boot::Reference;
use strongroom_protocol::owner::{Build, Terms, Workload};

use super::{Grants, Release, Values};

#[derive(Deserialize)]
pub(crate) struct Version1 {
    serial: u64,
    pushed_ms: u64,
    terms: Terms,
    /// Newest first.
    releases: Vec<OldRelease>,
    secrets: Values,
    revoked: BTreeSet<Subject>,
}

#[derive(Deserialize)]
struct OldRelease {
    serial: u64,
    retires_ms: Option<u64>,
    build: Option<OldBuild>,
    workloads: BTreeMap<String, Arc<Workload>>,
}

#[derive(Deserialize)]
struct OldBuild {
    reference: Reference,
    policy: Policy,
    secrets: BTreeSet<String>,
    callers: BTreeMap<String, PublicKey>,
    tools: BTreeSet<String>,
}

impl From<Version1> for Grants {
    /// The owner is left unset, as only the log names it.
    fn from(Version1 { serial, pushed_ms, terms, releases, secrets, revoked }: Version1) -> Self {
        let newest_build = releases.iter().find_map(|release| release.build.as_ref());
        let policy = newest_build.map(|build| build.policy.clone()).filter(|policy| *policy != Policy::default());
        let workloads = releases.first().map(|newest| newest.workloads.clone()).unwrap_or_default();
        let mut grants =
            Self { serial, pushed_ms, terms, policy, workloads, revoked_names: revoked, ..Self::default() };
        for release in releases.into_iter().rev().map(|release| release.with_values(&secrets)) {
            grants.note(&release);
            let earlier = grants.releases.iter().filter_map(|earlier| earlier.superseded(&release, u64::MAX));
            grants.releases = [release.clone()].into_iter().chain(earlier).collect();
        }
        grants.revoke_behind_names(pushed_ms);
        grants
    }
}

impl OldRelease {
    fn with_values(self, all: &Values) -> Release {
        let mut secrets = all.clone();
        let of_workloads = self.workloads.values().flat_map(|workload| &workload.secrets);
        let used = BTreeSet::from_iter(self.build.iter().flat_map(|build| &build.secrets).chain(of_workloads));
        secrets.retain(|name, _| used.contains(name));
        let build = self.build.map(|OldBuild { reference, secrets, callers, tools, .. }| {
            let (masked, granted, volumes, per_caller, people) = Default::default();
            Arc::new(Build {
                reference,
                deployment: None,
                secrets,
                callers,
                tools,
                masked,
                granted,
                volumes,
                per_caller,
                people,
            })
        });
        Release { retires_ms: self.retires_ms, ..Release::new(self.serial, build, secrets, BTreeMap::new()) }
    }
}
