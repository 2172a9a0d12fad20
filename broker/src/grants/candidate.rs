//! What evidence may be held to, and what it gets if it passes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use strongroom_attestation::Policy;
use strongroom_protocol::Digest;
use strongroom_protocol::boot::Reference;
use strongroom_protocol::owner::Build;

use super::fingerprint::Fingerprint;
use super::{Grants, Release, Sources, Values};

static NO_POLICY: LazyLock<Policy> = LazyLock::new(Policy::default);

#[derive(Clone, Copy)]
pub(crate) struct Candidate<'a> {
    /// Absent for a workload, whose policy holds its reference values.
    pub(crate) reference: Option<&'a Reference>,
    pub(crate) policy: &'a Policy,
    /// The manifest's `[policy]`, which a workload must pass beside its own.
    pub(crate) outer_policy: Option<&'a Policy>,
    secrets: &'a BTreeSet<String>,
    release: &'a Release,
}

/// The callers and values that one enclave or workload was admitted to, before revocations. It holds no secret.
#[derive(Clone)]
pub(crate) struct Entitlement {
    pub(super) build: Option<Arc<Build>>,
    pub(super) values: BTreeMap<String, Fingerprint>,
}

impl Entitlement {
    /// Absent for a workload.
    pub(crate) fn build(&self) -> Option<&Build> {
        self.build.as_deref()
    }
}

impl Grants {
    /// Whether the build that an enclave was admitted as still stands.
    pub(crate) fn admits(&self, entitlement: &Entitlement, now_ms: u64) -> bool {
        self.release_of(entitlement, now_ms).is_some()
    }

    pub(crate) fn release_of(&self, entitlement: &Entitlement, now_ms: u64) -> Option<&Release> {
        let own = entitlement.build()?;
        self.standing(now_ms)
            .find(|release| release.build.as_ref().is_some_and(|build| build.reference == own.reference))
    }

    pub(crate) fn newest_build(&self) -> Option<&Build> {
        self.releases.first()?.build.as_deref()
    }

    /// Newest first. One deployment can have several builds, with another kernel for instance.
    pub(crate) fn candidates(&self, workload: Option<&str>, digest: Digest, now_ms: u64) -> Vec<Candidate<'_>> {
        match workload {
            Some(name) if digest == Digest::ZERO => Vec::from_iter(self.workload(name)),
            Some(_) => Vec::new(),
            None => self.standing(now_ms).filter_map(|release| self.build(release, digest)).collect(),
        }
    }

    fn workload(&self, name: &str) -> Option<Candidate<'_>> {
        let workload = self.workloads.get(name)?;
        Some(Candidate {
            reference: None,
            policy: &workload.policy,
            outer_policy: self.policy.as_ref(),
            secrets: &workload.secrets,
            release: self.releases.first()?,
        })
    }

    fn build<'a>(&'a self, release: &'a Release, digest: Digest) -> Option<Candidate<'a>> {
        let build = release.build.as_ref().filter(|build| build.reference.deployment_digest == digest)?;
        Some(Candidate {
            reference: Some(&build.reference),
            policy: self.policy.as_ref().unwrap_or(&NO_POLICY),
            outer_policy: None,
            secrets: &build.secrets,
            release,
        })
    }
}

impl Candidate<'_> {
    pub(crate) fn retires_ms(&self) -> Option<u64> {
        self.release.retires_ms
    }

    pub(crate) fn superseded_ms(&self) -> Option<u64> {
        self.release.superseded_ms
    }

    /// Revoked ones included.
    pub(crate) fn minted(&self) -> Sources {
        let own = self.release.minted.iter().filter(|(name, _)| self.secrets.contains(*name));
        own.map(|(name, source)| (name.clone(), source.clone())).collect()
    }

    /// Revoked ones included.
    pub(crate) fn values(&self) -> Values {
        let own = self.release.secrets.iter().filter(|(name, _)| self.secrets.contains(*name));
        own.map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    pub(crate) fn entitlement(&self) -> Entitlement {
        let build = self.reference.and(self.release.build.clone());
        let is_per_caller = |name: &str| build.as_ref().is_some_and(|build| build.per_caller.contains_key(name));
        let own = self.release.values().filter(|(name, _)| self.secrets.contains(*name) || is_per_caller(name));
        let values = own.map(|(name, value)| (name.clone(), value)).collect();
        Entitlement { build, values }
    }
}
