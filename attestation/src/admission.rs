//! Admission: whether fresh evidence shows what was expected, on a machine that a policy accepts.

use crate::evidence::{Fresh, NotFresh, Verified};
use crate::tpm::Pcrs;
use crate::{Admission, Check, Failure, Policy, Refusal};

const LAUNCH_THE_BUILD: &str =
    "launch the pushed build as it is, with the vCPUs in its reference.json, or push this one";

/// What a correct boot of one image measures.
#[derive(Clone, Debug)]
pub enum Build {
    /// A guest that the launch digest covers.
    Snp {
        /// Its launch digest.
        launch: [u8; 48],
        /// The guest policy that it is launched with.
        guest_policy: u32,
        /// Empty if it has no TPM.
        pcrs: Pcrs,
    },
    /// A guest under Azure's paravisor.
    Azure {
        /// The paravisor's launch digest. Without it, the policy must pin the paravisor.
        paravisor: Option<[u8; 48]>,
        /// These cover the guest.
        pcrs: Pcrs,
    },
}

/// What a machine must be running.
#[derive(Clone, Copy, Debug)]
pub enum Expected<'a> {
    /// What the policy lists.
    Listed,
    /// This build. The policy can narrow what the build admits, and never widen it.
    Build(&'a Build),
    /// What this second policy lists. Each policy judges by itself, so a waiver counts only if both have it.
    ListedIn(&'a Policy),
}

/// Proof that fresh evidence was admitted. Only [`admit`] makes one.
#[derive(Clone, Debug)]
pub struct Admitted(Admission);

impl Admitted {
    /// The checks that failed and that were waived. Show them to whoever relies on the admission.
    pub fn waived(&self) -> &[Failure] {
        self.0.waived()
    }
}

impl From<Admitted> for Admission {
    fn from(Admitted(admission): Admitted) -> Self {
        admission
    }
}

/// Admits a machine that runs what is expected, and that the policy accepts.
///
/// ```no_run
/// # use strongroom_attestation::{snp::Verifier, *};
/// # fn f(presented: Presented, verifier: Verifier, challenge: Challenge, now: Timestamp, policy: Policy) {
/// let fresh = presented.verify(&verifier, &challenge, now).unwrap();
/// admit(&fresh, Expected::Listed, &policy);
/// # }
/// ```
///
/// A report that was verified without a challenge could be a replay, and is not taken:
///
/// ```compile_fail,E0308
/// # use strongroom_attestation::{snp::{ReportData, Verifier}, *};
/// # fn f(presented: Presented, verifier: Verifier, now: Timestamp, policy: Policy) {
/// let genuine = verifier.verify(presented.report(), &presented.certificates, ReportData::Unchecked, now).unwrap();
/// admit(&genuine, Expected::Listed, &policy);
/// # }
/// ```
pub fn admit(evidence: &Fresh, expected: Expected<'_>, policy: &Policy) -> Result<Admitted, Refusal> {
    let admission = match expected {
        Expected::Listed => judge(&evidence.0, policy)?,
        Expected::Build(build) => build.judge(&evidence.0, policy)?,
        Expected::ListedIn(own) => judge_by_both(evidence, own, policy)?,
    };
    Ok(Admitted(admission))
}

fn judge(evidence: &Verified, policy: &Policy) -> Result<Admission, Refusal> {
    match evidence {
        Verified::Snp(report, quote) => policy.admit_snp(report, quote.as_ref()),
        Verified::Azure(azure) => policy.admit_azure(azure),
    }
}

fn judge_by_both(evidence: &Fresh, own: &Policy, outer: &Policy) -> Result<Admission, Refusal> {
    let admission = judge(&evidence.0, own)?;
    let mut outer = outer.clone();
    if !outer.pins_launch() {
        // The other policy has accepted this launch.
        outer.allow_measurement(evidence.report().report().measurement());
    }
    if let Verified::Azure(azure) = &evidence.0
        && !outer.pins_pcrs()
    {
        // And this guest.
        outer.allow_pcrs(azure.quote().pcrs());
    }
    judge(&evidence.0, &outer)?;
    Ok(admission)
}

impl Build {
    fn judge(&self, evidence: &Verified, policy: &Policy) -> Result<Admission, Refusal> {
        self.check_platform(evidence)?;
        let against_build = self.differences(evidence);
        let mut against_policy = match judge(evidence, &self.fill_in(policy.clone())) {
            Ok(admission) if against_build.is_empty() => return Ok(admission),
            Ok(_) => Vec::new(),
            Err(refusal) => refusal.failures().to_vec(),
        };
        against_policy.retain(|failure| !against_build.contains(failure));
        // A changed launch explains the rest, and changed PCRs explain the least.
        let (first, last): (Vec<_>, Vec<_>) =
            against_build.into_iter().map(with_builds_remedy).partition(|failure| failure.check != Check::PcrValue);
        Err(Refusal::of([first, against_policy, last].concat()))
    }

    /// Anyone can make a quote. Only a paravisor's report shows that it is a real TPM's.
    fn check_platform(&self, evidence: &Verified) -> Result<(), Failure> {
        let (expected, actual) = match (self, evidence) {
            (Self::Snp { .. }, Verified::Snp(..)) | (Self::Azure { .. }, Verified::Azure(_)) => return Ok(()),
            (Self::Snp { .. }, Verified::Azure(_)) => ("an SNP report", "an Azure HCL report"),
            (Self::Azure { .. }, Verified::Snp(..)) => ("an Azure HCL report", "an SNP report"),
        };
        Err(Failure::new(Check::InputFormat, expected, actual, LAUNCH_THE_BUILD))
    }

    /// The build has no say in the other checks, which the owner may waive.
    fn differences(&self, evidence: &Verified) -> Vec<Failure> {
        let mut own = self.fill_in(Policy::default());
        let mut checks = vec![Check::Vmpl, Check::PcrValue];
        checks.extend(own.pins_launch().then_some(Check::Measurement));
        if let Self::Snp { guest_policy, .. } = self {
            own.require_guest_policy(*guest_policy);
            checks.push(Check::GuestPolicy);
        }
        let Err(refusal) = judge(evidence, &own) else { return Vec::new() };
        refusal.failures().iter().filter(|failure| checks.contains(&failure.check)).cloned().collect()
    }

    /// Gives a policy the build's values where it has none of its own.
    fn fill_in(&self, mut policy: Policy) -> Policy {
        let (launch, pcrs) = match self {
            Self::Snp { launch, pcrs, .. } => (Some(*launch), pcrs),
            Self::Azure { paravisor, pcrs } => (*paravisor, pcrs),
        };
        if !policy.pins_pcrs() {
            policy.allow_pcrs(pcrs);
        }
        if let Some(launch) = launch.filter(|_| !policy.pins_launch()) {
            policy.allow_measurement(launch);
        }
        policy
    }
}

fn with_builds_remedy(failure: Failure) -> Failure {
    Failure { remedy: LAUNCH_THE_BUILD, ..failure }
}

impl NotFresh {
    /// The refusal, with a launch that is not the build's named first. A changed launch can spoil the quote too.
    pub fn explained_by(self, build: &Build, policy: &Policy) -> Refusal {
        let judged = self.report.and_then(|report| build.judge(&Verified::Snp(*report, None), policy).err());
        let failures = judged.iter().flat_map(Refusal::failures);
        let launch = failures.filter(|failure| failure.check == Check::Measurement);
        Refusal::of(launch.chain(self.refusal.failures()).cloned().collect())
    }
}
