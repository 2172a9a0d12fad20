//! Evidence for a confidential VM that is not an enclave of ours.

use strongroom_protocol::evidence::{Binding, Evidence};
use strongroom_protocol::{Blob, Failure, boot};

use super::tpm::Tpm;
use super::tsm;

/// This VM's security processor, and its TPM. Its methods block.
pub struct Hardware(Option<Tpm>);

impl Hardware {
    pub fn open(tpm: boot::Tpm) -> Result<Self, Failure> {
        (tpm == boot::Tpm::Required).then(Tpm::open).transpose().map(Self)
    }

    pub fn attestation_key(&self) -> Blob {
        self.0.as_ref().map(Tpm::attestation_key).unwrap_or_default()
    }

    pub fn evidence(&mut self, binding: &Binding) -> Result<Evidence, Failure> {
        let quote = self.0.as_mut().map(|tpm| tpm.quote(&binding.quote_nonce())).transpose()?;
        Ok(Evidence { platform: boot::Platform::Snp, report: tsm::report(&binding.report_data())?, quote })
    }
}
