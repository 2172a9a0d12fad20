//! Names an input that a parser has refused, for the user who swapped two arguments. Never decides trust.

use x509_parser::prelude::{CertificateRevocationList, FromDer, SubjectPublicKeyInfo, X509Certificate};

use crate::input::contains;
use crate::snp::{REPORT_BYTES, is_table};

pub(crate) const REPORT: &str = "an SNP report";
pub(crate) const HCL: &str = "an Azure HCL report";
pub(crate) const CERTIFICATE: &str = "a certificate";
pub(crate) const CRL: &str = "a revocation list";
pub(crate) const TABLE: &str = "a certificate table";
pub(crate) const PUBLIC_KEY: &str = "a public key";
pub(crate) const PUBLIC_AREA: &str = "a TPM public key";
pub(crate) const ATTEST: &str = "a TPM quote's message (TPMS_ATTEST)";
pub(crate) const SIGNATURE: &str = "a TPM signature";
pub(crate) const EVENT_LOG: &str = "a TPM event log";
pub(crate) const PCR_FILE: &str = "a PCR file from tpm2-tools";

pub(crate) fn identify(bytes: &[u8]) -> Option<&'static str> {
    Some(match bytes {
        [] => "an empty file",
        [b'H', b'C', b'L', b'A', ..] => HCL,
        [0xff, b'T', b'C', b'G', ..] | [_, _, 0xff, b'T', b'C', b'G', ..] => ATTEST,
        [0xff, 0xfe, _, 0, ..] | [0xfe, 0xff, 0, ..] => "UTF-16 text; save it as UTF-8",
        [2..=5, 0, 0, 0, ..] if bytes.len() == REPORT_BYTES => REPORT,
        [2..=5, 0, 0, 0, ..] if bytes.get(REPORT_BYTES..).is_some_and(is_table) => {
            "an SNP report followed by a certificate table; split it after 1184 bytes"
        }
        [0, 0, 0, 0, 0xa0, 4, 0, 0, ..] => "the firmware's response message; the report is its bytes 32 to 1215",
        [4 | 5, 0, 2 | 3, 0, 0x81, 0, 0, 0, ..] => "an Intel TDX quote",
        [0, 0x14 | 0x16 | 0x18, 0, 4 | 0xb..=0xd, ..] => SIGNATURE,
        [0, 1 | 0x23, 0, 4 | 0xb..=0xd, ..] | [_, _, 0, 1 | 0x23, 0, 4 | 0xb..=0xd, ..] => PUBLIC_AREA,
        [0xba, 0xdc, 0xc0, 0xde, ..] => "a tpm2-tools context file; export its key with tpm2_readpublic",
        [1..=16, 0, 0, 0, 4 | 0xb..=0xd, 0, 3, ..] => PCR_FILE,
        [0, 0, 0, 0, 1 | 3 | 7 | 8, 0, 0, 0, ..] => EVENT_LOG,
        [0x30, ..] if X509Certificate::from_der(bytes).is_ok() => CERTIFICATE,
        [0x30, ..] if CertificateRevocationList::from_der(bytes).is_ok() => CRL,
        [0x30, ..] if SubjectPublicKeyInfo::from_der(bytes).is_ok() => PUBLIC_KEY,
        _ if is_table(bytes) => TABLE,
        [b'{', rest @ ..] if rest.trim_ascii_start().starts_with(b"\"") => "JSON; extract the field that holds it",
        _ if contains(bytes, b"PRIVATE KEY-----") => "a private key",
        _ if contains(bytes, b"BEGIN CERTIFICATE-") => CERTIFICATE,
        _ if contains(bytes, b"BEGIN X509 CRL-") => CRL,
        _ if contains(bytes, b"PUBLIC KEY-----") => PUBLIC_KEY,
        _ => return None,
    })
}
