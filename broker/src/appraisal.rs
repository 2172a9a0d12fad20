//! Holding evidence to what the owner pushed.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use strongroom_attestation as attestation;
use strongroom_attestation::snp::{Roots, Verifier};
use strongroom_attestation::{Expected, Fresh, Policy, Refusal, Timestamp, admit};
use strongroom_protocol::boot::{Mode, Platform, Reference};
use strongroom_protocol::evidence::{Binding, Evidence};
use strongroom_protocol::owner::EnclaveEvidence;
use strongroom_protocol::token::{Admitted, Appraisal, Status};
use strongroom_protocol::{Blob, Check, Digest, Failure};

use crate::grants::Candidate;
use crate::kds::KeyService;
use crate::least_policy::{LeastPolicy, Shortfall};

/// The report's fields that go into the token and the audit log.
const FACTS: [&str; 10] = [
    "product",
    "signer",
    "measurement",
    "host_data",
    "id_key_digest",
    "chip_id",
    "vmpl",
    "debug",
    "guest_policy",
    "reported_tcb",
];

/// Whose signature a broker believes: AMD's, or one emulator's.
pub struct Trust {
    verifier: Verifier,
    key_service: Option<KeyService>,
}

/// Evidence that is genuine, answers this connection's challenge, and is what the owner pushed.
pub(crate) struct Appraised {
    mode: Mode,
    platform: Platform,
    quoted: bool,
    facts: Value,
    waivers: Vec<String>,
    certificates: Blob,
}

impl Trust {
    /// Without a key service, hosts must send whole chains and current revocation lists.
    pub fn new(roots: Roots, key_service: Option<KeyService>) -> Self {
        Self { verifier: Verifier::new(roots), key_service }
    }

    pub(crate) fn is_emulated(&self) -> bool {
        self.verifier.roots().is_emulated()
    }

    pub(crate) async fn appraise(
        &self,
        candidate: Candidate<'_>,
        least: &LeastPolicy,
        binding: &Binding,
        evidence: &Evidence,
    ) -> Result<Appraised, Failure> {
        let build = candidate.reference.map(|reference| reference.predicted().expect("it was checked at its push"));
        let mut presented = evidence.parse()?;
        if let Some(key_service) = &self.key_service {
            let completed = key_service.complete(presented.report(), presented.certificates.clone()).await;
            let completed = completed.map_err(|error| self.foreign_root(evidence).unwrap_or_else(|| error.into()))?;
            completed.missing_crl.inspect(|error| tracing::debug!(%error, "no revocation list"));
            presented.certificates = completed.certificates;
        }
        let verified = presented.verify(&self.verifier, &evidence.challenge(binding), Timestamp::now());
        let fresh = verified.map_err(|not_fresh| match &build {
            Some(build) => not_fresh.explained_by(build, candidate.policy),
            None => not_fresh.refusal,
        })?;
        let admitted = match (&build, candidate.outer_policy) {
            (Some(build), _) => admit(&fresh, Expected::Build(build), candidate.policy),
            (None, Some(outer)) => admit(&fresh, Expected::ListedIn(candidate.policy), outer),
            (None, None) => admit(&fresh, Expected::Listed, candidate.policy),
        };
        let admission = admitted.map_err(undecided_without_crl)?;
        least.check(&fresh, &admission).map_err(by_the_broker)?;
        let mut waivers = Vec::from_iter(admission.waived().iter().map(|failure| failure.check.name().into()));
        waivers.dedup();
        let of_workload = if self.is_emulated() { Mode::Process } else { Mode::Hardware };
        Ok(Appraised {
            mode: candidate.reference.map_or(of_workload, |reference| reference.mode),
            platform: evidence.platform,
            quoted: fresh.quote().is_some(),
            facts: facts(&fresh),
            waivers,
            certificates: presented.certificates.to_pem().into_bytes().into(),
        })
    }

    /// For evidence that matches no push. A production broker takes no emulated push, and should still say why.
    pub(crate) fn foreign_root(&self, evidence: &Evidence) -> Option<Failure> {
        let presented = evidence.parse().ok()?;
        let refusal = self.verifier.roots().endorse(&presented.certificates, presented.report().signer()?).err()?;
        (refusal.check() == attestation::Check::Root).then(|| refusal.into())
    }
}

/// The lack of a current revocation list is an outage and no fault of the enclave's, which may keep its lease and ask
/// again.
fn undecided_without_crl(refusal: Refusal) -> Failure {
    let is_undecided = refusal.failures().iter().all(|failure| failure.check == attestation::Check::CrlFreshness);
    if !is_undecided {
        return refusal.into();
    }
    let message = format!("no current list came from the key service or the host: {refusal}");
    Failure::unavailable(Check::KeyService, message)
}

/// No push can mend this, so the owner must hear whose requirement it is.
fn by_the_broker(shortfall: Shortfall) -> Failure {
    let (failure, rule) = match shortfall {
        Shortfall::Policy(refusal) => {
            (undecided_without_crl(refusal), "[policy] in the broker's configuration asks this")
        }
        Shortfall::Waiver(attestation::Failure { check, expected, actual, .. }) => {
            let message = format!("{} check: expected {expected}, actual {actual}", check.name());
            let failure = match check {
                attestation::Check::CrlFreshness => Failure::unavailable(Check::KeyService, message),
                _ => Failure::refused(check.into(), message),
            };
            (failure, "[waivers] in the broker's configuration forbids this waiver")
        }
    };
    Failure { message: format!("{failure}\n{rule}, whatever the deployment's own policy says"), ..failure }
}

/// Checks at push that the values pin what runs. A workload has only its policy for that.
pub(crate) fn check_pins(reference: Option<&Reference>, policy: &Policy) -> Result<(), String> {
    match reference {
        Some(reference) => reference.pinned_build(policy).map(drop),
        None if policy.pins_launch() => Ok(()),
        None => Err("list `measurements`, `id_keys` or `author_keys` in its policy".into()),
    }
}

fn facts(fresh: &Fresh) -> Value {
    let report = json!(fresh.report());
    let mut facts = Value::from_iter(FACTS.map(|name| (name, report[name].clone())));
    if let Some(quote) = fresh.quote() {
        facts["pcr_digest"] = hex::encode(quote.pcr_digest()).into();
    }
    if let Some(azure) = fresh.azure() {
        facts["tpm_persisted"] = azure.tpm_persisted().into();
    }
    facts
}

impl Appraised {
    pub(crate) fn mode(&self) -> Mode {
        self.mode
    }

    pub(crate) fn facts(&self) -> &Value {
        &self.facts
    }

    pub(crate) fn waivers(&self) -> &[String] {
        &self.waivers
    }

    pub(crate) fn summary(&self) -> EnclaveEvidence {
        let (report, quote) = match self.platform {
            Platform::Azure => (
                "covers the paravisor and its vTPM, not the guest",
                "covers the guest, under a key that the report vouches for",
            ),
            Platform::Snp if self.quoted => {
                ("covers the guest's launch", "agrees, and is worth no more than the TPM's host")
            }
            Platform::Snp => ("covers the guest's launch", "none"),
        };
        let emulated = if self.mode.is_emulated() { "emulated: " } else { "" };
        EnclaveEvidence {
            platform: self.platform,
            claims: self.facts.clone(),
            report: format!("{emulated}{report}"),
            quote: quote.into(),
            waivers: self.waivers.clone(),
        }
    }

    /// The token's appraisal, and the certificates that it rests on.
    pub(crate) fn into_verdict(self, name: &str, deployment: Digest) -> (Appraisal, Blob) {
        let EnclaveEvidence { platform, claims: facts, report, quote, waivers } = self.summary();
        let (Self { mode, certificates, .. }, name) = (self, name.into());
        // In AR4SI 2 affirms, and 3 affirms for boot time. What is emulated or waived is not claimed at all.
        let mut vector = BTreeMap::from([("instance-identity", 2), ("executables", 3)]);
        if !mode.is_emulated() && waivers.is_empty() {
            vector.extend([("hardware", 2), ("configuration", 2), ("runtime-opaque", 2)]);
        }
        let appraisal = Appraisal {
            ear_status: Status::Affirming,
            ear_trustworthiness_vector: vector.into_iter().map(|(claim, value)| (claim.into(), value)).collect(),
            ear_attester_claims: facts,
            ear_verifier_claims: Admitted { name, deployment, mode, platform, report, quote, waivers },
        };
        (appraisal, certificates)
    }
}
