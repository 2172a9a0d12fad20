//! An admitted enclave that asks for more than came with its lease.

use std::sync::Arc;

use strongroom_protocol::admission::Subject;
use strongroom_protocol::{Check, Failure, PublicKey};

use crate::grants::{Entitlement, Grants};
use crate::store::Catalog;

/// As of its newest lease.
#[derive(Clone)]
pub(crate) struct Asker {
    pub(crate) enclave: PublicKey,
    pub(crate) deployment: String,
    pub(crate) entitlement: Entitlement,
    pub(crate) lease_end_ms: u64,
}

impl Asker {
    /// The owner may have decided something that this enclave has not been told yet.
    pub(crate) fn standing(&self, catalog: &Catalog, now_ms: u64) -> Result<Arc<Grants>, Failure> {
        let stands = |grants: &&Arc<Grants>| now_ms < self.lease_end_ms && grants.admits(&self.entitlement, now_ms);
        let Some(grants) = catalog.get(&self.deployment).filter(stands) else {
            return Err(Failure::refused(Check::Lease, "the enclave's lease has ended, or its build is retired"));
        };
        if let Some(subject) = grants.barring(&self.deployment, self.enclave) {
            return Err(revoked(&subject));
        }
        if grants.restored {
            let message =
                "the broker's store was restored, and it releases nothing until an owner runs `strongroom resume`";
            return Err(Failure::unavailable(Check::Restored, message));
        }
        Ok(grants.clone())
    }

    pub(crate) fn check_caller(&self, grants: &Grants, caller: &str) -> Result<(), Failure> {
        if grants.denies_caller(&self.entitlement, caller) {
            Err(revoked(&Subject::Caller(caller.into())))
        } else {
            Ok(())
        }
    }
}

pub(crate) fn revoked(subject: &Subject) -> Failure {
    Failure::refused(Check::Revoked, format!("the owner has revoked {subject}"))
}
