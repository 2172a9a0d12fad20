//! Holding evidence to what the owner pushed.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use strongroom_attestation::snp::{Roots, Verifier};
use strongroom_attestation::tpm::Pcrs;
use strongroom_attestation::{self as attestation, Admission, Check, Hex, Policy, Refusal, Timestamp};
use strongroom_protocol::boot::{GUEST_POLICY, Mode, Platform, Reference, Tpm};
use strongroom_protocol::evidence::{Binding, Evidence};
use strongroom_protocol::token::{Admitted, Appraisal, Status};
use strongroom_protocol::{Blob, Digest, Failure};

use crate::evidence::{Genuine, NotGenuine, Presented};
use crate::grants::Candidate;
use crate::kds::KeyService;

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
pub(super) struct Appraised {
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

    pub(super) async fn appraise(
        &self,
        candidate: Candidate<'_>,
        binding: &Binding,
        evidence: &Evidence,
    ) -> Result<Appraised, Failure> {
        let Candidate { reference, policy, .. } = candidate;
        let mut presented =
            Presented::parse(evidence, reference.map(|reference| reference.platform)).map_err(refused)?;
        if let Some(key_service) = &self.key_service {
            let completed = key_service.complete(presented.report(), presented.certificates.clone()).await;
            let completed = completed.map_err(|error| self.foreign_root(evidence).unwrap_or_else(|| error.into()))?;
            completed.missing_crl.inspect(|error| tracing::debug!(%error, "no revocation list"));
            presented.certificates = completed.certificates;
        }
        let genuine = presented.verify(&self.verifier, binding, Timestamp::now());
        let genuine = genuine.map_err(|NotGenuine { refusal, report }| {
            // A changed launch can spoil the quote too, and the launch is then what the owner needs to hear of.
            let launch = report.zip(reference).and_then(|(report, build)| {
                hold_to_build(build, policy, |policy| policy.admit_snp(&report, None)).err()
            });
            let launch = launch.into_iter().flatten().filter(|failure| failure.check == Check::Measurement);
            refused_for(&Vec::from_iter(launch.chain(refusal.failures().iter().cloned())))
        })?;
        let admission = match reference {
            Some(build) => {
                hold_to_build(build, policy, |policy| genuine.admit(policy)).map_err(|all| refused_for(&all))
            }
            None => candidate.admit_workload(&genuine).map_err(refused),
        }?;
        let mut waivers = Vec::from_iter(admission.waived().iter().map(|failure| failure.check.name().into()));
        waivers.dedup();
        let of_workload = if self.is_emulated() { Mode::Process } else { Mode::Hardware };
        Ok(Appraised {
            mode: reference.map_or(of_workload, |reference| reference.mode),
            platform: genuine.platform(),
            quoted: genuine.quote().is_some(),
            facts: facts(&genuine),
            waivers,
            certificates: presented.certificates.to_pem().into_bytes().into(),
        })
    }

    /// For evidence that matches no push. A production broker takes no emulated push, and should still say why.
    pub(super) fn foreign_root(&self, evidence: &Evidence) -> Option<Failure> {
        let presented = Presented::parse(evidence, None).ok()?;
        let refusal = self.verifier.roots().endorse(&presented.certificates, presented.report().signer()?).err()?;
        (refusal.check() == Check::Root).then(|| refused(refusal))
    }
}

fn refused(refusal: Refusal) -> Failure {
    refused_for(refusal.failures())
}

/// `failures` is not empty.
fn refused_for(failures: &[attestation::Failure]) -> Failure {
    Failure::refused(failures[0].check.name(), Vec::from_iter(failures.iter().map(ToString::to_string)).join("\n"))
}

/// The build's values and the owner's policy must both hold. A policy can narrow what a build admits, and never widen
/// it, or a token could name one deployment while another runs.
fn hold_to_build(
    reference: &Reference,
    policy: &Policy,
    judge: impl Fn(&Policy) -> Result<Admission, Refusal>,
) -> Result<Admission, Vec<attestation::Failure>> {
    let (launch, pcrs) = predicted(reference).expect("a push's reference values were checked");
    let (mut of_build, mut of_owner) = (Policy::default(), policy.clone());
    // The build has no say in the other checks, which the owner may waive.
    let mut builds_checks = vec![Check::Vmpl, Check::PcrValue];
    of_build.allow_pcrs(&pcrs);
    if !policy.pins_pcrs() {
        of_owner.allow_pcrs(&pcrs);
    }
    if let Some(launch) = launch {
        builds_checks.push(Check::Measurement);
        of_build.allow_measurement(launch);
        if !policy.pins_launch() {
            of_owner.allow_measurement(launch);
        }
    }
    if reference.platform == Platform::Snp {
        builds_checks.push(Check::GuestPolicy);
        of_build.require_guest_policy(GUEST_POLICY);
    }

    let mut against_build = judge(&of_build).err().map(|refusal| refusal.failures().to_vec()).unwrap_or_default();
    against_build.retain(|failure| builds_checks.contains(&failure.check));
    let mut against_owner = match judge(&of_owner) {
        Ok(admission) if against_build.is_empty() => return Ok(admission),
        Ok(_) => Vec::new(),
        Err(refusal) => refusal.failures().to_vec(),
    };
    against_owner.retain(|failure| !against_build.contains(failure));
    for failure in &mut against_build {
        failure.remedy = "launch the pushed build as it is, with the vCPUs in its reference.json, or push this one";
    }
    // A changed launch explains the rest, and changed PCRs explain the least.
    let (first, last): (Vec<_>, Vec<_>) =
        against_build.into_iter().partition(|failure| failure.check != Check::PcrValue);
    Err([first, against_owner, last].concat())
}

fn predicted(reference: &Reference) -> Result<(Option<[u8; 48]>, Pcrs), String> {
    let launch = reference.launch_digest.as_deref().map(str::parse::<Hex<[u8; 48]>>).transpose();
    let launch = launch.map_err(|error| error.to_string())?.map(|Hex(digest)| digest);
    let mut pcrs = Pcrs::default();
    for (bank, values) in &reference.pcrs {
        let bank = serde_json::from_value(json!(bank)).map_err(|error| error.to_string())?;
        for (index, value) in values {
            pcrs.insert(bank, (*index).try_into().unwrap_or(u8::MAX), &value.0).map_err(|error| error.to_string())?;
        }
    }
    Ok((launch, pcrs))
}

/// Checks at push that the values pin what runs, so that neither a gap admits too much nor a slip admits nothing.
pub(crate) fn check_pins(reference: Option<&Reference>, policy: &Policy) -> Result<(), String> {
    const PIN_IT: &str = "list `measurements`, `id_keys` or `author_keys` in its policy";
    let Some(reference) = reference else {
        return if policy.pins_launch() { Ok(()) } else { Err(PIN_IT.into()) };
    };
    let (launch, pcrs) = predicted(reference)?;
    match reference.platform {
        Platform::Snp if launch.is_none() => Err("its reference has no launch digest; build it again".into()),
        // An emulated build pins the emulator's paravisor by itself.
        Platform::Azure if launch.is_none() && !policy.pins_launch() => Err(format!("for the paravisor, {PIN_IT}")),
        platform if pcrs.is_empty() && (platform == Platform::Azure || reference.tpm == Tpm::Required) => {
            Err("its reference has no PCR values; build it again".into())
        }
        _ => Ok(()),
    }
}

fn facts(genuine: &Genuine) -> Value {
    let report = json!(genuine.report());
    let mut facts = Value::from_iter(FACTS.map(|name| (name, report[name].clone())));
    if let Some(quote) = genuine.quote() {
        facts["pcr_digest"] = hex::encode(quote.pcr_digest()).into();
    }
    if let Genuine::Azure(azure) = genuine {
        facts["tpm_persisted"] = azure.tpm_persisted().into();
    }
    facts
}

impl Appraised {
    pub(super) fn mode(&self) -> Mode {
        self.mode
    }

    pub(super) fn facts(&self) -> &Value {
        &self.facts
    }

    pub(super) fn waivers(&self) -> &[String] {
        &self.waivers
    }

    /// The token's appraisal, and the certificates that it rests on.
    pub(super) fn into_verdict(self, name: &str, deployment: Digest) -> (Appraisal, Blob) {
        let Self { mode, platform, quoted, facts, waivers, certificates } = self;
        let (report, quote) = match platform {
            Platform::Azure => (
                "covers the paravisor and its vTPM, not the guest",
                "covers the guest, under a key that the report vouches for",
            ),
            Platform::Snp if quoted => {
                ("covers the guest's launch", "agrees, and is worth no more than the TPM's host")
            }
            Platform::Snp => ("covers the guest's launch", "none"),
        };
        let emulated = if mode.is_emulated() { "emulated: " } else { "" };
        // In AR4SI 2 affirms, and 3 affirms for boot time. What is emulated or waived is not claimed at all.
        let mut vector = BTreeMap::from([("instance-identity", 2), ("executables", 3)]);
        if !mode.is_emulated() && waivers.is_empty() {
            vector.extend([("hardware", 2), ("configuration", 2), ("runtime-opaque", 2)]);
        }
        let (name, report, quote) = (name.into(), format!("{emulated}{report}"), quote.into());
        let appraisal = Appraisal {
            ear_status: Status::Affirming,
            ear_trustworthiness_vector: vector.into_iter().map(|(claim, value)| (claim.into(), value)).collect(),
            ear_attester_claims: facts,
            ear_verifier_claims: Admitted { name, deployment, mode, platform, report, quote, waivers },
        };
        (appraisal, certificates)
    }
}
