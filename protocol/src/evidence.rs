//! Evidence as it travels, and the value that ties it to one connection.

use aws_lc_rs::digest::{Context, SHA512};
use serde::{Deserialize, Serialize};

use crate::boot::Platform;
use crate::{Blob, PublicKey};

const BINDING_LABEL: &[u8] = b"strongroom evidence binding 1";

/// What evidence must vouch for, so that it is of no use at another time, on another connection or for another key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    #[serde(with = "hex")]
    pub nonce: [u8; 32],
    #[serde(with = "hex")]
    pub exporter: [u8; 32],
    pub enclave_key: PublicKey,
    /// The TPM's attestation key as a TPMT_PUBLIC. Empty without a TPM.
    pub attestation_key: Blob,
}

impl Binding {
    /// The value of REPORT_DATA: SHA-512 over the label and the fields, each after its length as a big-endian u64.
    pub fn report_data(&self) -> [u8; 64] {
        let mut context = Context::new(&SHA512);
        for part in [BINDING_LABEL, &self.nonce, &self.exporter, &self.enclave_key.0, &self.attestation_key] {
            context.update(&(part.len() as u64).to_be_bytes());
            context.update(part);
        }
        let mut digest = [0; 64];
        digest.copy_from_slice(context.finish().as_ref());
        digest
    }

    /// The quote's nonce: the first half of [`Self::report_data`], as a TPM without SHA-512 takes no more than 50 bytes.
    pub fn quote_nonce(&self) -> [u8; 32] {
        let mut nonce = [0; 32];
        nonce.copy_from_slice(&self.report_data()[..32]);
        nonce
    }
}

/// None of this is trusted until the verifier has checked it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredEvidence")]
pub struct Evidence {
    /// Says how to read and verify the rest.
    pub platform: Platform,
    pub report: Report,
    pub quote: Option<Quote>,
}

/// Receipts and logs of release 0.1 have no `platform`.
#[derive(Deserialize)]
struct StoredEvidence {
    platform: Option<Platform>,
    report: Report,
    quote: Option<Quote>,
}

impl From<StoredEvidence> for Evidence {
    fn from(StoredEvidence { platform, report, quote }: StoredEvidence) -> Self {
        let by_form = if report.bytes.starts_with(b"HCLA") { Platform::Azure } else { Platform::Snp };
        Self { platform: platform.unwrap_or(by_form), report, quote }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// The SNP report, or on `azure` the HCL report that wraps it.
    pub bytes: Blob,
    /// The host's certificate table. May be empty.
    pub certificates: Blob,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quote {
    /// TPMT_PUBLIC.
    pub attestation_key: Blob,
    /// TPMS_ATTEST.
    pub attest: Blob,
    /// TPMT_SIGNATURE.
    pub signature: Blob,
    /// The quoted values, in selection order.
    pub pcrs: Blob,
    pub event_log: Blob,
}

/// Admitted evidence with all that is needed to check it again offline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proof {
    pub binding: Binding,
    pub evidence: Evidence,
}
