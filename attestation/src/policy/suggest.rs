//! A first policy, written from evidence.

use std::collections::BTreeSet;

use super::admit::Finding;
use super::{Policy, Waiver};
use crate::Hex;
use crate::azure::VerifiedAzure;
use crate::snp::VerifiedReport;
use crate::tpm::{Pcrs, VerifiedQuote};

/// Linux's IMA extends it for as long as the machine runs.
const IMA_PCR: u8 = 10;
/// From here up, PCRs are for debugging, dynamic launch and applications.
const FIRST_RESETTABLE_PCR: u8 = 16;
const HEADING: &str = "# Written from one machine's evidence. Review it: it trusts whatever was running.\n";
const AZURE_HEADING: &str = "\
# It pins Microsoft's paravisor, and no guest. A broker adds the PCRs of your build.
# For `verify azure`, list your own image's values under [pcrs.sha256].
";

impl Policy {
    /// A commented policy, in TOML, that pins what this evidence shows.
    ///
    /// It trusts whatever is running now, and waives nothing. Each built-in check that the evidence fails is explained
    /// in a comment, beside the waiver that would let it pass.
    pub fn suggest(report: Option<&VerifiedReport>, quote: Option<&VerifiedQuote>) -> String {
        let mut policy = Self::default();
        let mut findings = Vec::new();
        if let Some(quote) = quote {
            policy.pin_boot(quote.pcrs());
        }
        if let Some(verified) = report {
            policy.pin_launch(verified);
            findings = policy.check_report(verified);
        }
        format!("{HEADING}{}\n{}", warnings(&findings), policy.to_toml())
    }

    /// As [`Policy::suggest`], for other VMs under the same paravisor key. It has no PCRs, which are this VM's own.
    pub fn suggest_azure(evidence: &VerifiedAzure) -> String {
        let report = evidence.snp().report();
        let mut policy = Self::default();
        let mut choices = String::new();
        if report.id_key_digest() == [0; 48] {
            policy.allow_measurement(report.measurement());
        } else {
            policy.id_keys = Some(vec![Hex(report.id_key_digest())]);
            choices += &format!("# To refuse older paravisors:\n# min_guest_svn = {}\n", report.guest_svn());
        }
        if let Some(persisted) = evidence.tpm_persisted() {
            choices += &format!("# To require this VM's kind of TPM state:\n# tpm_persisted = {persisted}\n");
        }
        let warnings = warnings(&policy.check_paravisor(evidence));
        format!("{HEADING}{AZURE_HEADING}{warnings}\n{}{choices}", policy.to_toml())
    }

    fn pin_launch(&mut self, verified: &VerifiedReport) {
        let report = verified.report();
        self.allow_measurement(report.measurement());
        if report.host_data() != [0; 32] {
            self.allow_host_data(report.host_data());
        }
        self.products = Some(vec![verified.product()]);
        self.signers = Some(vec![verified.signer()]);
        self.vmpl = report.vmpl();
    }

    fn pin_boot(&mut self, pcrs: &Pcrs) {
        let is_stable = |index| index < FIRST_RESETTABLE_PCR && index != IMA_PCR;
        let has_stable = pcrs.iter().any(|(_, index, _)| is_stable(index));
        for (bank, index, value) in pcrs.iter().filter(|&(_, index, _)| is_stable(index) || !has_stable) {
            self.pcrs.allow(bank, index, value);
        }
    }
}

/// Comments only. They go above the policy's tables, where the `waive` line works once its `#` is gone.
fn warnings(findings: &[Finding]) -> String {
    let mut text = String::new();
    for Finding { failure, .. } in findings {
        text += &format!("#\n# WARNING: this policy refuses the evidence, by {}.\n", failure.check);
        text += &format!("#   expected {}\n#   actual   {}\n", failure.expected, failure.actual);
        text += &format!("#   remedy   {}\n", failure.remedy);
    }
    let waivers = BTreeSet::from_iter(findings.iter().filter_map(|finding| Waiver::of(finding.failure.check)));
    if !waivers.is_empty() {
        text += &format!("#\n# To accept those risks:\n# waive = {}\n", serde_json::json!(waivers));
    }
    text
}
