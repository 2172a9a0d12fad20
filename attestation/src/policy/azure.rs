//! What differs on Azure, where Microsoft chooses the host, its firmware and the paravisor.

use super::Policy;
use super::admit::Finding;
use crate::azure::VerifiedAzure;
use crate::{Check, Failure};

impl Policy {
    /// Everything but the PCRs.
    pub(super) fn check_paravisor(&self, evidence: &VerifiedAzure) -> Vec<Finding> {
        let mut findings = self.check_report(evidence.snp());
        findings.extend(self.check_tpm_persisted(evidence.tpm_persisted()).map(Finding::of_policy));
        for Finding { failure, .. } in &mut findings {
            failure.remedy = tenants_remedy(failure.check).unwrap_or(failure.remedy);
        }
        findings
    }

    pub(super) fn check_tpm_persisted(&self, claimed: Option<bool>) -> Option<Failure> {
        let wanted = self.tpm_persisted.filter(|&wanted| claimed != Some(wanted))?;
        let actual = claimed.map_or("no such claim".into(), |claimed| format!("tpm-persisted={claimed}"));
        let remedy = "use an Azure VM whose paravisor makes that claim, or take tpm_persisted out of the policy";
        Some(Failure::new(Check::TpmPersisted, format!("tpm-persisted={wanted}"), actual, remedy))
    }
}

/// The usual remedies are for someone who runs the host.
fn tenants_remedy(check: Check) -> Option<&'static str> {
    Some(match check {
        Check::Measurement => {
            "this is Microsoft's paravisor, which changes with each of their updates: pin its signing key in id_keys \
             in place of measurements"
        }
        Check::IdKey => {
            "Microsoft changes this key without notice: run `verify azure` on a new VM that you made yourself, and if \
             it shows the same key, add that to id_keys"
        }
        Check::TcbFloor | Check::Mitigations | Check::AliasCheck => {
            "only Microsoft can update this host, and its hosts differ: redeploy the VM or choose a newer size or \
             another region; or waive this check, and set tcb_floors to the oldest firmware that you accept"
        }
        Check::ForgeableChip => {
            "a Milan's owner can forge its reports, and Azure moves a VM between chips: choose a size that runs on \
             Genoa or later, or waive this check"
        }
        _ => return None,
    })
}
