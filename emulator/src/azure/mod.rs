//! What Azure gives a confidential VM: a paravisor's report in its TPM, and the platform's services.

mod services;
mod vtpm;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::json;
use strongroom_measurements::{LaunchDigest, paravisor};
use strongroom_protocol::{Digest, random};

use crate::error::EmulatorError;
use crate::fault::Fault;
use crate::identity::Identity;
use crate::report::SecurityProcessor;
use crate::tpm_key::{AttestationKey, RSA_BYTES};
pub(crate) use services::serve;
pub(crate) use vtpm::Vtpm;

const HEADER_BYTES: usize = 32;
const RUNTIME_HEADER_BYTES: usize = 20;

/// One that has launched the paravisor.
pub(crate) fn processor(fault: Option<Fault>) -> Result<SecurityProcessor, EmulatorError> {
    let launched = match fault {
        Some(Fault::OtherParavisor) => (LaunchDigest(random()), random()),
        _ => (paravisor::launch_digest(), paravisor::id_key_digest()),
    };
    SecurityProcessor::new(&Identity::load()?, launched, fault)
}

/// An SNP report over claims that name `attestation_key`, an RSA TPMT_PUBLIC, in the wrapper of Microsoft's paravisor.
pub(crate) fn hcl_report(
    processor: &SecurityProcessor,
    attestation_key: &[u8],
    fault: Option<Fault>,
) -> Result<Vec<u8>, EmulatorError> {
    let claimed = match fault {
        Some(Fault::OtherAttestationKey) => AttestationKey::new_rsa()?.public_area(),
        _ => attestation_key.into(),
    };
    let modulus = URL_SAFE_NO_PAD.encode(&claimed[claimed.len().saturating_sub(RSA_BYTES)..]);
    let claims = json!({
        "keys": [{ "kid": "HCLAkPub", "key_ops": ["sign"], "kty": "RSA", "e": "AQAB", "n": modulus }],
        "vm-configuration": { "console-enabled": true, "secure-boot": false, "tpm-enabled": true, "tpm-persisted": false },
    });
    let claims = claims.to_string().into_bytes();
    let report = processor.report(&Digest::of(&claims).0)?;

    let words = |words: &[usize]| Vec::from_iter(words.iter().flat_map(|word| (*word as u32).to_le_bytes()));
    let (version, for_attestation_key, snp, sha256) = (1, 2, 2, 1);
    let runtime_bytes = RUNTIME_HEADER_BYTES + claims.len();
    let header = words(&[version, HEADER_BYTES + report.len() + runtime_bytes, for_attestation_key, 0, 0, 0, 0]);
    Ok([b"HCLA".into(), header, report, words(&[runtime_bytes, version, snp, sha256, claims.len()]), claims].concat())
}
