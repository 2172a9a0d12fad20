//! Azure confidential VMs: AMD vouches for a paravisor, the paravisor for its vTPM's key, and that key for the quote.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::crypto::{self, digest};
use crate::input::Format;
use crate::reader::Reader;
use crate::snp::{Certificates, Report, ReportData, VerifiedReport, Verifier};
use crate::tpm::{AttestationKey, EventLog, Pcrs, Quote, VerifiedQuote};
use crate::{Check, Failure, InputError, Refusal, identify};

const FORMAT: Format = Format { name: "HCL report", limit: 64 << 10, looks_like: &[identify::HCL] };
const SNP: u32 = 2;
const TDX: u32 = 4;

/// The content of the vTPM's NV index 0x01400001: an SNP report and the claims that it binds. Not yet trusted.
#[derive(Clone, Debug)]
pub struct HclReport {
    report: Report,
    /// The hash of the claims' exact bytes, padded with zeros.
    binding: [u8; 64],
    claims: Value,
    key: AttestationKey,
}

/// Claims that a paravisor at VMPL 0 had signed. They may date from boot: only a quote shows freshness.
#[derive(Clone, Debug)]
pub struct VerifiedHcl {
    report: VerifiedReport,
    claims: Value,
    key: AttestationKey,
}

/// A fresh quote by the vTPM of a genuine confidential VM. It says nothing yet about which paravisor or guest runs.
#[derive(Clone, Debug, Serialize)]
pub struct VerifiedAzure {
    snp: VerifiedReport,
    quote: VerifiedQuote,
    vm_configuration: Value,
    user_data: Value,
}

impl HclReport {
    /// Reads an HCL report that is raw, hex or base64. One that wraps a TDX report is refused.
    pub fn parse(input: &[u8]) -> Result<Self, InputError> {
        let (report, binding, claims, key) = FORMAT.read(input, |bytes| {
            let mut reader = Reader::new(bytes);
            if reader.take(4)? != b"HCLA" {
                return Err("it does not start with HCLA".into());
            }
            // The headers are not signed, and real ones disagree with their documentation: read only what is needed.
            let (_header, report, _size_and_version) = (reader.take(28)?, reader.take(Report::SIZE)?, reader.take(8)?);
            match reader.le32()? {
                SNP => {}
                TDX => return Err("it wraps an Intel TDX report, and only SEV-SNP is supported".into()),
                other => return Err(format!("it wraps a report of type {other}, and SEV-SNP is type {SNP}")),
            }
            let (hash, claims) = (reader.le32()?, reader.le_sized()?);
            let binding = binding(hash, claims)?;
            let claims = serde_json::from_slice(claims).map_err(|error| format!("its claims are not JSON: {error}"))?;
            let key = claimed_key(&claims).ok_or("its claims do not hold exactly one RSA key named HCLAkPub")?;
            Ok((report.to_vec(), binding, claims, key))
        })?;
        Ok(Self { report: Report::parse(&report)?, binding, claims, key })
    }

    /// The report inside, for looking up its certificate.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Checks the report as [`Verifier::verify`] does, that it binds the claims, and that it comes from VMPL 0.
    pub fn verify(
        &self,
        verifier: &Verifier,
        certificates: &Certificates,
        at: Timestamp,
    ) -> Result<VerifiedHcl, Refusal> {
        let report = verifier.verify(&self.report, certificates, ReportData::Exactly(&self.binding), at)?;
        if self.report.vmpl() != 0 {
            let remedy = "code outside the paravisor asked for this report: read the HCL report from the vTPM";
            return Err(Failure::new(Check::Vmpl, 0, self.report.vmpl(), remedy).into());
        }
        Ok(VerifiedHcl { report, claims: self.claims.clone(), key: self.key.clone() })
    }
}

impl VerifiedHcl {
    /// Refuses a key that the guest named, unless it is the one in the claims.
    pub fn expect_key(&self, key: &AttestationKey) -> Result<(), Refusal> {
        let remedy = "quote with the vTPM's own attestation key, at handle 0x81000003";
        let other = || Failure::new(Check::AttestationKey, self.key.describe(), key.describe(), remedy);
        Refusal::if_any((!self.key.is_same_key(key)).then(other))
    }

    /// Checks a quote as [`Quote::verify`] does, under the key in the claims.
    pub fn verify_quote(
        self,
        quote: &Quote,
        nonce: &[u8],
        pcrs: Option<&Pcrs>,
        log: Option<&EventLog>,
    ) -> Result<VerifiedAzure, Refusal> {
        Ok(VerifiedAzure {
            quote: quote.verify(&self.key, nonce, pcrs, log)?,
            snp: self.report,
            vm_configuration: self.claims["vm-configuration"].clone(),
            user_data: self.claims["user-data"].clone(),
        })
    }
}

impl VerifiedAzure {
    /// The report, which measures the paravisor and firmware but not the guest.
    pub fn snp(&self) -> &VerifiedReport {
        &self.snp
    }

    /// The quote, which measures the guest.
    pub fn quote(&self) -> &VerifiedQuote {
        &self.quote
    }

    /// Whether the TPM's seeds are kept outside the VM between boots. Older paravisors do not say.
    pub fn tpm_persisted(&self) -> Option<bool> {
        self.vm_configuration["tpm-persisted"].as_bool()
    }
}

fn binding(hash: u32, claims: &[u8]) -> Result<[u8; 64], String> {
    let algorithm = match hash {
        1 => &digest::SHA256,
        2 => &digest::SHA384,
        3 => &digest::SHA512,
        other => return Err(format!("its hash type {other} is unknown")),
    };
    let mut padded = [0; 64];
    padded[..algorithm.output_len()].copy_from_slice(crypto::hash(algorithm, [claims]).as_ref());
    Ok(padded)
}

fn claimed_key(claims: &Value) -> Option<AttestationKey> {
    let named: Vec<_> = claims["keys"].as_array()?.iter().filter(|key| key["kid"] == "HCLAkPub").collect();
    let [key] = named[..] else { return None };
    let number = |name: &str| URL_SAFE_NO_PAD.decode(key[name].as_str()?.trim_end_matches('=')).ok();
    Some(AttestationKey::rsa(&number("n")?, &number("e")?))
}
