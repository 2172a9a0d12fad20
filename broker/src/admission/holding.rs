//! What an admitted enclave has been given, and what it must hear when the owner decides something.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use strongroom_protocol::PublicKey;
use strongroom_protocol::admission::Subject;

use super::lease::Claim;
use crate::LeastPolicy;
use crate::asker::Asker;
use crate::grants::{Edition, Entitlement, Grants};
use crate::minting::{Attested, Order};

pub(super) struct Holding {
    pub(super) claim: Claim,
    pub(super) edition: Edition,
    /// The one that its evidence passed.
    pub(super) least_policy: Arc<LeastPolicy>,
    pub(super) lease_end_ms: u64,
    pub(super) entitlement: Entitlement,
    pub(super) attested: Attested,
    /// Its minted secrets, without those that stood revoked when it got its lease.
    pub(super) minted: Vec<Order>,
    /// When a newer push replaced its build.
    pub(super) superseded_ms: Option<u64>,
    /// The revocations that it has been told of.
    pub(super) revoked: BTreeSet<Subject>,
    pub(super) marks: BTreeMap<String, u64>,
}

pub(super) struct News {
    /// Those that it has not been told of.
    pub(super) revoked: Vec<Subject>,
    pub(super) is_barred: bool,
    /// Only a new lease can bring it up to date.
    pub(super) must_attest: bool,
}

impl Holding {
    pub(super) fn asker(&self, enclave: PublicKey) -> Asker {
        let (deployment, entitlement) = (self.claim.deployment.clone(), self.entitlement.clone());
        Asker { enclave, deployment, entitlement, lease_end_ms: self.lease_end_ms }
    }

    pub(super) fn catch_up(&mut self, grants: &Grants, key: PublicKey) -> News {
        let barring = grants.barring(&self.claim.deployment, key);
        let mut revoked = grants.denied_to(&self.entitlement);
        revoked.extend(barring.clone());
        let told = std::mem::replace(&mut self.revoked, revoked);

        let was_lifted = !told.is_subset(&self.revoked);
        // A revocation that took only a value which it held before, or that was lifted before it could be told.
        let is_missed = |(name, mark): (&String, &u64)| {
            self.marks.get(name) != Some(mark) && !self.revoked.contains(&Subject::Secret(name.clone()))
        };
        let missed_one = grants.marks_for(&self.entitlement).iter().any(is_missed);
        News {
            revoked: self.revoked.difference(&told).cloned().collect(),
            is_barred: barring.is_some(),
            must_attest: grants.edition() != self.edition || grants.restored || was_lifted || missed_one,
        }
    }
}
