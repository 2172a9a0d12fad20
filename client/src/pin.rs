//! The check of a caller who believes a build's reference values, and not the owner's broker.

use std::collections::BTreeMap;

use strongroom_attestation::snp::{Certificates, Roots, Verifier};
use strongroom_attestation::{Build, Expected, Fresh, Policy, Timestamp, admit};
use strongroom_protocol::boot::{Platform, Reference};
use strongroom_protocol::evidence::{Binding, Evidence};
use strongroom_protocol::token::{Admitted, Appraisal, Status};
use strongroom_protocol::{Check, Failure};

/// One build, and the machines on which it is accepted.
pub struct Pin {
    reference: Reference,
    build: Build,
    policy: Policy,
    verifier: Verifier,
}

/// Evidence that the peer on one connection runs a pinned build. Only [`Pin::check`] makes one.
#[derive(Debug)]
pub struct PinnedEnclave(Appraisal);

impl Pin {
    /// `policy` only adds to the built-in checks, except for its waivers. `roots` are AMD's for a build for hardware,
    /// and an emulator's for any other.
    pub fn new(reference: Reference, policy: Policy, roots: Roots) -> Result<Self, Failure> {
        let unusable = |cause: &str| Failure::usage(Check::Input, format!("the build cannot be pinned: {cause}"));
        match (reference.mode.is_emulated(), roots.is_emulated()) {
            (true, false) => return Err(unusable("it is emulated, so it needs the emulator's root")),
            (false, true) => return Err(unusable("it is for hardware, so no emulator's root can vouch for it")),
            _ => {}
        }
        let build = reference.pinned_build(&policy).map_err(|cause| unusable(&cause))?;
        Ok(Self { reference, build, policy, verifier: Verifier::new(roots) })
    }

    pub fn reference(&self) -> &Reference {
        &self.reference
    }

    /// `binding` has a nonce that was chosen for this one check, and the connection's own exporter and peer.
    ///
    /// `certificates` may come from anyone, such as the broker. They add to the host's, and count only if they chain to
    /// the roots.
    pub fn check(
        &self,
        evidence: &Evidence,
        binding: &Binding,
        certificates: &[u8],
        at: Timestamp,
    ) -> Result<PinnedEnclave, Failure> {
        let mut presented = evidence.parse()?;
        if let Ok(mut completed) = Certificates::parse(certificates) {
            // After a firmware update the host's own copy of the chip's certificate may be an old one.
            if !presented.certificates.has_key_for(presented.report()) {
                std::mem::swap(&mut presented.certificates, &mut completed);
            }
            presented.certificates.merge(completed);
        }
        let verified = presented.verify(&self.verifier, &evidence.challenge(binding), at);
        let judged = verified.map_err(|not_fresh| not_fresh.explained_by(&self.build, &self.policy));
        let judged = judged.and_then(|fresh| Ok((admit(&fresh, Expected::Build(&self.build), &self.policy)?, fresh)));
        let (admitted, fresh) = judged.map_err(|refusal| {
            let failed = refusal.failures().iter();
            let failed = failed.map(|each| format!("{}: expected {}, got {}", each.check, each.expected, each.actual));
            let message = format!(
                "the enclave's evidence does not show the pinned build of `{}` on a sound machine ({}); \
                 nothing was sent to it. If the owner has pushed another build, review that one and pin it",
                self.reference.name,
                Vec::from_iter(failed).join("; ")
            );
            Failure::refused(refusal.check().into(), message)
        })?;
        let mut waivers = Vec::from_iter(admitted.waived().iter().map(|failure| failure.check.name().into()));
        waivers.dedup();
        Ok(PinnedEnclave(self.appraisal(&fresh, waivers)))
    }

    fn appraisal(&self, fresh: &Fresh, waivers: Vec<String>) -> Appraisal {
        let Reference { name, deployment_digest, mode, platform, .. } = self.reference.clone();
        let (report, quote) = match (platform, fresh.quote()) {
            (Platform::Azure, _) => ("covers the paravisor", "matches the pinned build"),
            (Platform::Snp, Some(_)) => ("matches the pinned build", "agrees"),
            (Platform::Snp, None) => ("matches the pinned build", "none"),
        };
        let (report, quote) = (format!("{}{report}", if mode.is_emulated() { "emulated: " } else { "" }), quote.into());
        Appraisal {
            ear_status: Status::Affirming,
            ear_trustworthiness_vector: BTreeMap::new(),
            ear_attester_claims: serde_json::json!(fresh.report()),
            ear_verifier_claims: Admitted {
                name,
                deployment: deployment_digest,
                mode,
                platform,
                report,
                quote,
                waivers,
            },
        }
    }
}

impl PinnedEnclave {
    /// What this caller's own check found.
    pub fn appraisal(&self) -> &Appraisal {
        &self.0
    }
}
