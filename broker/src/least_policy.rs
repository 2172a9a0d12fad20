//! What the broker asks of every enclave and workload, whatever their deployments say.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::json;
use strongroom_attestation::{Admitted, Fresh, Policy};

/// It only adds requirements. The built-in checks, and their waivers, stay each deployment's own matter unless a waiver
/// is forbidden. So raising one floor does not also shut out every deployment that needs a waiver.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct LeastPolicy {
    policy: Option<Policy>,
    forbidden_waivers: BTreeSet<String>,
}

/// Why evidence that its deployment accepts is not good enough for this broker.
pub(crate) enum Shortfall {
    Policy(strongroom_attestation::Refusal),
    Waiver(strongroom_attestation::Failure),
}

impl LeastPolicy {
    pub fn new(policy: Option<Policy>, forbidden_waivers: BTreeSet<String>) -> Result<Self, String> {
        let given = json!(policy);
        if !given["waive"].is_null() {
            return Err("[policy] can only add requirements, so it takes no `waive`".into());
        }
        if given["vmpl"].as_u64().is_some_and(|level| level != 0) {
            return Err("[policy] takes no `vmpl`; each deployment says its own".into());
        }
        serde_json::from_value::<Policy>(json!({ "waive": forbidden_waivers }))
            .map_err(|error| format!("[waivers] forbidden: {error}"))?;
        Ok(Self { policy, forbidden_waivers })
    }

    pub(crate) fn check(&self, evidence: &Fresh, admitted: &Admitted) -> Result<(), Shortfall> {
        if let Some(policy) = &self.policy {
            policy.require(evidence).map_err(Shortfall::Policy)?;
        }
        match admitted.waived().iter().find(|waived| self.forbidden_waivers.contains(waived.check.name())) {
            Some(waived) => Err(Shortfall::Waiver(waived.clone())),
            None => Ok(()),
        }
    }
}
