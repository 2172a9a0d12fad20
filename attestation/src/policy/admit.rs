//! Judges genuine evidence.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::Serialize;

use super::{Policy, Waiver, built_in, floors};
use crate::azure::VerifiedAzure;
use crate::snp::{GuestPolicyBit, Signer, VerifiedReport};
use crate::tpm::{Pcrs, VerifiedQuote};
use crate::{Check, Failure, Fresh, Hex, Refusal};

const MAX_LISTED: usize = 4;
const LIST_IT: &str = "use an approved one, or review this one and list it in the policy";

/// Proof that a policy accepted genuine evidence.
#[derive(Clone, Debug, Serialize)]
pub struct Admission {
    waived: Vec<Failure>,
}

impl Admission {
    /// The checks that failed and that the policy waives. Show them to whoever relies on the admission.
    pub fn waived(&self) -> &[Failure] {
        &self.waived
    }
}

/// A failed check, and whose it is. A waiver takes away a built-in check, and never what the policy itself asks for.
pub(super) struct Finding {
    pub(super) failure: Failure,
    is_built_in: bool,
}

impl Finding {
    fn built_in(failure: Failure) -> Self {
        Self { failure, is_built_in: true }
    }

    pub(super) fn of_policy(failure: Failure) -> Self {
        Self { failure, is_built_in: false }
    }
}

impl Policy {
    /// Judges a guest that the launch digest covers. If the policy pins PCRs, `quote` must have them.
    ///
    /// A quote never stands in for the launch digest here, as the host may be running the TPM.
    pub fn admit_snp(&self, report: &VerifiedReport, quote: Option<&VerifiedQuote>) -> Result<Admission, Refusal> {
        let mut findings = self.check_report(report);
        findings.extend(self.check_tpm_persisted(None).map(Finding::of_policy));
        findings.extend(self.pcrs.check(quote.map_or(&Pcrs::default(), VerifiedQuote::pcrs)).map(Finding::of_policy));
        self.decide(findings)
    }

    /// Judges an Azure VM. The policy must pin the paravisor by the report, and the guest by PCRs.
    pub fn admit_azure(&self, evidence: &VerifiedAzure) -> Result<Admission, Refusal> {
        let mut findings = self.check_paravisor(evidence);
        findings.extend(self.check_quote(evidence.quote()));
        self.decide(findings)
    }

    /// Judges a quote alone, by the PCRs that the policy must pin. What the policy says about reports is not applied.
    pub fn admit_quote(&self, quote: &VerifiedQuote) -> Result<Admission, Refusal> {
        self.decide(self.check_quote(quote))
    }

    /// Holds evidence to this policy's own keys, for a verifier that asks them on top of another policy. This admits
    /// nothing: the built-in checks, the VMPL and the pinning of the launch are left to that other policy.
    pub fn require(&self, evidence: &Fresh) -> Result<(), Refusal> {
        let mut findings = self.check_report(evidence.report());
        let persisted = evidence.azure().and_then(VerifiedAzure::tpm_persisted);
        findings.extend(self.check_tpm_persisted(persisted).map(Finding::of_policy));
        let no_pcrs = Pcrs::default();
        findings
            .extend(self.pcrs.check(evidence.quote().map_or(&no_pcrs, VerifiedQuote::pcrs)).map(Finding::of_policy));
        let is_asked = |failure: &Failure| match failure.check {
            Check::Vmpl => false,
            Check::Measurement => self.measurements.is_some(),
            _ => true,
        };
        let own = findings.into_iter().filter(|finding| !finding.is_built_in).map(|finding| finding.failure);
        Refusal::if_any(own.filter(is_asked))
    }

    fn decide(&self, findings: Vec<Finding>) -> Result<Admission, Refusal> {
        let (mut waived, mut refused) = (Vec::new(), Vec::new());
        for Finding { failure, is_built_in } in findings {
            let is_named = Waiver::of(failure.check).is_some_and(|waiver| self.waive.contains(&waiver));
            if is_built_in && is_named { waived.push(failure) } else { refused.push(failure) }
        }
        Refusal::if_any(refused).map(|()| Admission { waived })
    }

    fn check_quote(&self, quote: &VerifiedQuote) -> Vec<Finding> {
        if self.pcrs.is_empty() {
            let remedy = "list the PCR values that you accept under [pcrs.sha256]";
            let unpinned = Failure::new(Check::PcrValue, "a policy that pins PCRs", "one that pins none", remedy);
            return vec![Finding::of_policy(unpinned)];
        }
        self.pcrs.check(quote.pcrs()).map(Finding::of_policy).collect()
    }

    pub(super) fn check_report(&self, verified: &VerifiedReport) -> Vec<Finding> {
        let own_floors = self.tcb_floors.as_ref();
        let fetch = "supply or fetch AMD's current list, or waive this check";
        let fetch_or_wait = "supply or fetch AMD's current list, or raise crl_grace_days";
        let own_crl = self.crl_grace_days.and_then(|days| built_in::check_crl(verified, days, fetch_or_wait));

        let mut findings = Vec::from_iter(self.check_identity(verified).map(Finding::of_policy));
        findings.extend(built_in::check_isolation(verified.report()).map(Finding::built_in));
        findings.extend(self.check_settings(verified).map(Finding::of_policy));
        findings.extend(self.check_machine(verified).map(Finding::of_policy));
        findings.extend(built_in::check_forgeable(self, verified).map(Finding::built_in));
        findings.extend(floors::check_built_in(verified, own_floors).into_iter().map(Finding::built_in));
        findings.extend(own_floors.iter().flat_map(|floors| floors.check(verified)).map(Finding::of_policy));
        findings.extend(built_in::check_crl(verified, built_in::CRL_GRACE_DAYS, fetch).map(Finding::built_in));
        findings.extend(own_crl.map(Finding::of_policy));
        findings
    }

    fn check_identity(&self, verified: &VerifiedReport) -> impl Iterator<Item = Failure> {
        let report = verified.report();
        let measurement = Hex(report.measurement());
        let rebuild = "launch the approved image, or review this build and list its measurement";
        let unpinned = || {
            let expected = "a policy with measurements, id_keys or author_keys";
            Failure::new(Check::Measurement, expected, measurement, rebuild)
        };
        let too_old = |least| {
            Failure::new(Check::GuestSvn, format!("at least {least}"), report.guest_svn(), "launch a newer image")
        };
        [
            (!self.pins_launch()).then(unpinned),
            listed(Check::Measurement, &self.measurements, Some(measurement), rebuild),
            listed(Check::HostData, &self.host_data, Some(Hex(report.host_data())), LIST_IT),
            listed(Check::IdKey, &self.id_keys, Some(Hex(report.id_key_digest())), LIST_IT),
            listed(Check::AuthorKey, &self.author_keys, Some(Hex(report.author_key_digest())), LIST_IT),
            self.min_guest_svn.filter(|&least| report.guest_svn() < least).map(too_old),
        ]
        .into_iter()
        .flatten()
    }

    fn check_settings(&self, verified: &VerifiedReport) -> impl Iterator<Item = Failure> {
        let report = verified.report();
        let other_level = "request the report at the expected level, or set vmpl in the policy";
        [
            (report.vmpl() != self.vmpl).then(|| Failure::new(Check::Vmpl, self.vmpl, report.vmpl(), other_level)),
            self.guest_policy_value.and_then(|value| exactly(value.into(), report.guest_policy())),
            bits(
                Check::GuestPolicy,
                &self.guest_policy,
                |bit| report.has_policy(bit),
                "launch the guest with those bits",
            ),
            bits(
                Check::PlatformInfo,
                &self.platform_info,
                |bit| report.has_platform(bit),
                "use a host that is set up so",
            ),
        ]
        .into_iter()
        .flatten()
    }

    fn check_machine(&self, verified: &VerifiedReport) -> impl Iterator<Item = Failure> {
        let provider =
            listed(Check::Signer, &self.cloud_providers, verified.cloud_provider().map(String::from), LIST_IT);
        [
            listed(Check::Product, &self.products, Some(verified.product()), LIST_IT),
            listed(Check::Chip, &self.chips, verified.chip().map(|chip| Hex(chip.into())), LIST_IT),
            listed(Check::Signer, &self.signers, Some(verified.signer()), LIST_IT),
            provider.filter(|_| verified.signer() == Signer::Vlek),
        ]
        .into_iter()
        .flatten()
    }
}

/// Debugging and migration agents have checks and waivers of their own.
fn exactly(expected: u64, actual: u64) -> Option<Failure> {
    let judged_apart = 1 << GuestPolicyBit::Debug as u8 | 1 << GuestPolicyBit::MigrationAgent as u8;
    let differs = (expected ^ actual) & !judged_apart != 0;
    let remedy = "launch the guest with exactly that guest policy";
    differs.then(|| Failure::new(Check::GuestPolicy, format!("{expected:#x}"), format!("{actual:#x}"), remedy))
}

fn listed<T: PartialEq + Display>(
    check: Check,
    allowed: &Option<Vec<T>>,
    actual: Option<T>,
    remedy: &'static str,
) -> Option<Failure> {
    let allowed = allowed.as_ref()?;
    match actual {
        Some(actual) if allowed.contains(&actual) => None,
        Some(actual) => Some(Failure::new(check, one_of(allowed), actual, remedy)),
        None => Some(Failure::new(check, one_of(allowed), "none", remedy)),
    }
}

pub(super) fn one_of(allowed: &[impl Display]) -> String {
    let mut shown: Vec<_> =
        allowed.iter().take(MAX_LISTED).map(|each| each.to_string().escape_debug().to_string()).collect();
    if allowed.len() > MAX_LISTED {
        shown.push(format!("{} more", allowed.len() - MAX_LISTED));
    }
    if shown.is_empty() { "nothing (the policy's list is empty)".into() } else { shown.join(" or ") }
}

fn bits<Bit: Copy + Ord + Serialize>(
    check: Check,
    required: &BTreeMap<Bit, bool>,
    is_set: impl Fn(Bit) -> bool,
    remedy: &'static str,
) -> Option<Failure> {
    let wrong: Vec<_> = required.iter().filter(|&(&bit, &wanted)| is_set(bit) != wanted).collect();
    let show = |flip: bool| {
        let name = |bit| serde_json::json!(bit).as_str().unwrap_or_default().to_owned();
        wrong.iter().map(|&(bit, &wanted)| format!("{}={}", name(bit), wanted != flip)).collect::<Vec<_>>().join(" ")
    };
    (!wrong.is_empty()).then(|| Failure::new(check, show(false), show(true), remedy))
}
