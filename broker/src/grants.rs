//! What the owner has decided about one deployment: what may run as it, and what that gets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strongroom_attestation::Policy;
use strongroom_protocol::admission::Subject;
use strongroom_protocol::boot::Reference;
use strongroom_protocol::{Digest, Failure, PublicKey, Secret};

use crate::owner::{Build, Push, Terms, Workload};

/// Pushes that are admitted at one time: the newest, and those in their overlap.
const MAX_RELEASES: usize = 16;
const MAX_REVOCATIONS: usize = 10_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Grants {
    pub(crate) serial: u64,
    pub(crate) pushed_ms: u64,
    pub(crate) terms: Terms,
    /// Newest first.
    pub(crate) releases: Vec<Release>,
    pub(crate) secrets: BTreeMap<String, Arc<Secret>>,
    pub(crate) revoked: BTreeSet<Subject>,
}

/// What one push admits.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Release {
    pub(crate) serial: u64,
    pub(crate) retires_ms: Option<u64>,
    pub(crate) build: Option<Arc<Build>>,
    pub(crate) workloads: BTreeMap<String, Arc<Workload>>,
}

impl Release {
    pub(crate) fn stands_at(&self, now_ms: u64) -> bool {
        self.retires_ms.is_none_or(|retires| retires > now_ms)
    }

    fn secrets(&self) -> impl Iterator<Item = &String> {
        let of_build = self.build.iter().flat_map(|build| &build.secrets);
        of_build.chain(self.workloads.values().flat_map(|workload| &workload.secrets))
    }
}

/// Something that evidence may be held to, and what it gets if it passes.
#[derive(Clone, Copy)]
pub(crate) struct Candidate<'a> {
    /// Absent for a workload, whose policy holds its reference values.
    pub(crate) reference: Option<&'a Reference>,
    pub(crate) policy: &'a Policy,
    pub(crate) secrets: &'a BTreeSet<String>,
    pub(crate) retires_ms: Option<u64>,
}

impl Grants {
    /// Newest first. One deployment can have several builds, with another kernel for instance.
    pub(crate) fn candidates(&self, workload: Option<&str>, digest: Digest, now_ms: u64) -> Vec<Candidate<'_>> {
        let standing = self.releases.iter().filter(|release| release.stands_at(now_ms));
        let candidates = standing.filter_map(|release| {
            let (reference, policy, secrets) = match workload {
                Some(name) => {
                    let workload = release.workloads.get(name).filter(|_| digest == Digest::ZERO)?;
                    (None, &workload.policy, &workload.secrets)
                }
                None => {
                    let build = release.build.as_ref().filter(|build| build.reference.deployment_digest == digest)?;
                    (Some(&build.reference), &build.policy, &build.secrets)
                }
            };
            Some(Candidate { reference, policy, secrets, retires_ms: release.retires_ms })
        });
        candidates.collect()
    }

    pub(crate) fn builds(&self) -> impl Iterator<Item = &Build> {
        self.releases.iter().filter_map(|release| release.build.as_deref())
    }

    /// The revocation that shuts this enclave out altogether, if there is one.
    pub(crate) fn barring(&self, deployment: &str, enclave: PublicKey) -> Option<Subject> {
        let subjects = [Subject::Deployment(deployment.into()), Subject::Enclave(enclave.id())];
        subjects.into_iter().find(|subject| self.revoked.contains(subject))
    }

    /// The revocations that an admitted enclave enforces itself.
    pub(crate) fn partial_revocations(&self) -> BTreeSet<Subject> {
        let partial = |subject: &&Subject| !matches!(subject, Subject::Deployment(_) | Subject::Enclave(_));
        self.revoked.iter().filter(partial).cloned().collect()
    }

    /// Returns the grants after the push, and the secrets that it adds or changes.
    pub(crate) fn after(&self, push: Push, now_ms: u64) -> Result<(Self, BTreeSet<String>), Failure> {
        let Push { serial, overlap_ms, build, workloads, mut secrets, terms, .. } = push;
        if serial <= self.serial {
            let message = format!(
                "this push has serial {serial}, and the broker has taken serial {} already; \
                 if you mean to go back to this build, push it with a higher serial",
                self.serial
            );
            return Err(Failure::refused("serial", message));
        }
        let newest = Release { serial, retires_ms: None, build, workloads };
        let earlier = self.releases.iter().filter_map(|release| superseded(release, &newest, now_ms + overlap_ms));
        let earlier = Vec::from_iter(earlier.filter(|release| release.stands_at(now_ms)));
        if earlier.len() >= MAX_RELEASES {
            let message = format!("{MAX_RELEASES} pushes are in their overlap; wait, or push with `--overlap 0s`");
            return Err(Failure::usage("overlap", message));
        }
        let unchanged = |name, value: &Secret| self.secrets.get(name).is_some_and(|old| old.expose() == value.expose());
        let changed = secrets.iter().filter(|(name, value)| !unchanged(*name, value));
        let changed = BTreeSet::from_iter(changed.map(|(name, _)| name.clone()));
        for name in earlier.iter().flat_map(Release::secrets) {
            secrets.entry(name.clone()).or_insert_with(|| self.secrets[name].clone());
        }
        // What was revoked is the value. Another value under the same name is the remedy.
        let replaced = |name| changed.contains(name) && self.secrets.contains_key(name);
        let standing =
            self.revoked.iter().filter(|subject| !matches!(subject, Subject::Secret(name) if replaced(name)));
        let (revoked, releases) = (standing.cloned().collect(), [newest].into_iter().chain(earlier).collect());
        Ok((Self { serial, pushed_ms: now_ms, terms, releases, secrets, revoked }, changed))
    }

    /// Refuses a name that is not known, so that a slip in an emergency does not pass for a revocation.
    pub(crate) fn check_revocable(
        &self,
        own_name: &str,
        subject: &Subject,
        enclaves: Vec<String>,
    ) -> Result<(), Failure> {
        let (name, known): (_, BTreeSet<&String>) = match subject {
            Subject::Secret(name) => (name, self.secrets.keys().collect()),
            Subject::Caller(name) => (name, self.builds().flat_map(|build| build.callers.keys()).collect()),
            Subject::Tool(name) => (name, self.builds().flat_map(|build| &build.tools).collect()),
            Subject::Enclave(name) => (name, enclaves.iter().collect()),
            Subject::Deployment(name) if name == own_name => return Ok(()),
            Subject::Deployment(name) | Subject::Grant { tool: name, .. } => (name, BTreeSet::new()),
        };
        if !known.contains(name) {
            let some = Vec::from_iter(known.iter().take(20).map(|name| name.as_str())).join(", ");
            let known = if some.is_empty() { "none".into() } else { some };
            return Err(Failure::usage("unknown", format!("the deployment has no {subject}; it has {known}")));
        }
        if self.revoked.len() >= MAX_REVOCATIONS {
            let message =
                format!("{MAX_REVOCATIONS} revocations stand; lift some with --undo, or revoke the deployment");
            return Err(Failure::usage("revocations", message));
        }
        Ok(())
    }
}

/// What is left of an earlier push. Whatever the newest one admits as well is judged by the newest alone.
fn superseded(earlier: &Release, newest: &Release, retires_ms: u64) -> Option<Release> {
    let mut left = earlier.clone();
    left.retires_ms = Some(earlier.retires_ms.map_or(retires_ms, |sooner| sooner.min(retires_ms)));
    left.build.take_if(|build| newest.build.as_ref().is_some_and(|new| new.reference == build.reference));
    left.workloads.retain(|name, workload| newest.workloads.get(name).is_none_or(|new| new.policy != workload.policy));
    Some(left).filter(|left| left.build.is_some() || !left.workloads.is_empty())
}
