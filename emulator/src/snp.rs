//! Platform `snp`: the report itself is bound to the connection, and names the TPM's key.

use strongroom_measurements::LaunchDigest;
use strongroom_protocol::evidence::Binding;

use crate::error::EmulatorError;
use crate::fault::Fault;
use crate::identity::Identity;
use crate::report::SecurityProcessor;
use crate::tpm_key::AttestationKey;

pub(crate) fn processor(launched: LaunchDigest, fault: Option<Fault>) -> Result<SecurityProcessor, EmulatorError> {
    SecurityProcessor::new(&Identity::load()?, (launched, [0; 48]), fault)
}

pub(crate) fn attestation_key() -> Result<AttestationKey, EmulatorError> {
    Ok(AttestationKey::Ecc(Identity::load()?.attestation_key()?))
}

pub(crate) fn report(
    processor: &SecurityProcessor,
    mut binding: Binding,
    fault: Option<Fault>,
) -> Result<Vec<u8>, EmulatorError> {
    if fault == Some(Fault::OtherAttestationKey) {
        binding.attestation_key = AttestationKey::new_ecc()?.public_area();
    }
    processor.report(&binding.report_data())
}
