//! How evidence and refusals pass between the links and the verifier. Admission and checking a receipt share this.

use strongroom_attestation::{self as attestation, Challenge, Presented, QuoteBytes, Refusal};

use crate::boot::Platform;
use crate::evidence::{Binding, Evidence};
use crate::{Check, Failure};

impl Evidence {
    pub fn parse(&self) -> Result<Presented<'_>, Refusal> {
        let quote = self.quote.as_ref().map(|quote| QuoteBytes {
            attestation_key: &quote.attestation_key,
            attest: &quote.attest,
            signature: &quote.signature,
            pcrs: &quote.pcrs,
            event_log: &quote.event_log,
        });
        let presented = match self.platform {
            Platform::Snp => Presented::snp(&self.report.bytes, &self.report.certificates, quote),
            Platform::Azure => Presented::azure(&self.report.bytes, &self.report.certificates, quote),
        };
        Ok(presented?)
    }

    /// What this evidence must answer. The attestation key is always its quote's own, whatever `binding` says of it.
    pub fn challenge(&self, binding: &Binding) -> Challenge {
        let attestation_key = self.quote.as_ref().map(|quote| quote.attestation_key.clone()).unwrap_or_default();
        let binding = Binding { attestation_key, ..binding.clone() };
        Challenge { report_data: binding.report_data(), quote_nonce: binding.quote_nonce().into() }
    }
}

impl From<attestation::Check> for Check {
    fn from(check: attestation::Check) -> Self {
        Self::ON_EVIDENCE.iter().copied().find(|ours| ours.name() == check.name()).unwrap_or(Self::Unrecognised)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::refused(refusal.check().into(), refusal)
    }
}
