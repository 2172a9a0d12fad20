//! Checks a report against its endorsed key.

use std::sync::Arc;

use jiff::Timestamp;
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::{Endorsement, GuestPolicyBit, Product, Report, Revocation, Signer};
use crate::crypto::{self, signature::ECDSA_P384_SHA384_FIXED};
use crate::{Check, Failure, Hex, Refusal};

/// What the verifier expects in `REPORT_DATA`.
#[derive(Clone, Copy, Debug)]
pub enum ReportData<'a> {
    /// The challenge, which shows that the report is fresh and meant for this verifier.
    Exactly(&'a [u8; 64]),
    /// Anything. The report may be a replay.
    Unchecked,
}

/// A report that an endorsed key signed. It says nothing yet about whether the guest is acceptable.
#[derive(Clone, Debug)]
pub struct VerifiedReport {
    report: Report,
    endorsement: Arc<Endorsement>,
    at: Timestamp,
}

impl Endorsement {
    /// Checks the chain's dates, the certificate's product, TCB and chip against the report, the signature over the
    /// received bytes, and `REPORT_DATA`.
    pub fn verify(
        self: &Arc<Self>,
        report: &Report,
        report_data: ReportData,
        at: Timestamp,
    ) -> Result<VerifiedReport, Refusal> {
        let checks = [
            self.check_product(report),
            self.check_tcb(report),
            self.check_chip(report),
            self.check_signature(report),
            check_report_data(report, report_data),
        ];
        Refusal::if_any(self.check_validity(at).chain(checks.into_iter().flatten()))?;
        Ok(VerifiedReport { report: report.clone(), endorsement: self.clone(), at })
    }

    fn check_product(&self, report: &Report) -> Option<Failure> {
        let cpuid = report.cpuid().filter(|&cpuid| !self.product.may_have(cpuid))?;
        let name = cpuid.product().map(Product::name).or(cpuid.unsupported_product());
        let actual = format!("CPUID {cpuid} ({})", name.unwrap_or("an unknown product"));
        let remedy = "supply this machine's own certificate, or upgrade to a release that knows the product";
        Some(Failure::new(Check::Product, format!("a {} processor, as in the chain", self.product), actual, remedy))
    }

    fn check_tcb(&self, report: &Report) -> Option<Failure> {
        let reported = report.reported_tcb(self.product);
        let remedy = "the key changes with the firmware: fetch the certificate for the report's TCB";
        (reported != self.tcb)
            .then(|| Failure::new(Check::CertificateTcb, format!("a certificate for {reported}"), self.tcb, remedy))
    }

    /// A host may mask the chip id. The signature still shows that the certificate's chip made the report.
    fn check_chip(&self, report: &Report) -> Option<Failure> {
        let chip_id = report.chip_id();
        let matches = self.hardware_id.as_deref().is_some_and(|id| {
            id.len() >= self.product.chip_id_size() && (chip_id.starts_with(id) || chip_id == [0; 64])
        });
        (self.signer == Signer::Vcek && !matches).then(|| {
            let expected = format!("a certificate for chip {}", Hex(&chip_id[..self.product.chip_id_size()]));
            let actual = self.hardware_id.as_ref().map_or("no hardware id".into(), hex::encode);
            Failure::new(Check::CertificateChip, expected, actual, "fetch the certificate of the report's own chip")
        })
    }

    fn check_signature(&self, report: &Report) -> Option<Failure> {
        let verifies =
            |signature| crypto::verifies(&ECDSA_P384_SHA384_FIXED, &self.key, report.signed_bytes(), signature);
        let signature = report.signature();
        let actual = match &signature {
            _ if report.signer() != Some(self.signer) => "a report that names another signer",
            Ok(signature) if verifies(signature) => return None,
            Ok(_) => "a signature that does not verify",
            Err(reason) => reason,
        };
        let expected = format!("the {}'s ECDSA P-384 signature", self.signer);
        let remedy = "the report was changed or belongs to another key: get a new report with its own certificate";
        Some(Failure::new(Check::ReportSignature, expected, actual, remedy))
    }
}

fn check_report_data(report: &Report, expected: ReportData) -> Option<Failure> {
    let ReportData::Exactly(expected) = expected else { return None };
    let remedy = "the report answers another challenge, or was replayed or relayed: ask for a new one";
    (report.report_data() != *expected)
        .then(|| Failure::new(Check::ReportData, Hex(expected), Hex(report.report_data()), remedy))
}

impl VerifiedReport {
    /// The report's fields, now known to be the signer's.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The product whose root endorses the report.
    pub fn product(&self) -> Product {
        self.endorsement.product
    }

    /// The kind of key that signed.
    pub fn signer(&self) -> Signer {
        self.endorsement.signer
    }

    /// The chip in the VCEK, which is known even when the report masks it. A VLEK has none.
    pub fn chip(&self) -> Option<&[u8]> {
        self.endorsement.hardware_id.as_ref()?.get(..self.product().chip_id_size())
    }

    /// Whom AMD issued a VLEK to.
    pub fn cloud_provider(&self) -> Option<&str> {
        self.endorsement.cloud_provider.as_deref()
    }

    /// Whether the root is an emulator's.
    pub fn is_emulated(&self) -> bool {
        self.endorsement.emulated
    }

    /// What the revocation lists were worth at the time of the check.
    pub fn revocation(&self) -> Revocation {
        self.endorsement.revocation(self.at)
    }

    /// The time that the report was checked for.
    pub fn verified_at(&self) -> Timestamp {
        self.at
    }
}

/// The fields that `strongroom verify snp --json` prints.
impl Serialize for VerifiedReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (report, product) = (&self.report, self.product());
        let bits = |bits: u64| format!("{bits:#x}");
        let firmware = |[major, minor, build]: [u8; 3]| format!("{major}.{minor}.{build}");
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("product", &product)?;
        map.serialize_entry("report_version", &report.version())?;
        map.serialize_entry("signer", &self.signer())?;
        map.serialize_entry("emulated", &self.is_emulated())?;
        map.serialize_entry("revocation", &self.revocation())?;
        map.serialize_entry("measurement", &Hex(report.measurement()))?;
        map.serialize_entry("report_data", &Hex(report.report_data()))?;
        map.serialize_entry("host_data", &Hex(report.host_data()))?;
        map.serialize_entry("debug", &report.has_policy(GuestPolicyBit::Debug))?;
        map.serialize_entry("migration_agent", &report.has_policy(GuestPolicyBit::MigrationAgent))?;
        map.serialize_entry("vmpl", &report.vmpl())?;
        map.serialize_entry("guest_policy", &bits(report.guest_policy()))?;
        map.serialize_entry("platform_info", &bits(report.platform_info()))?;
        map.serialize_entry("guest_svn", &report.guest_svn())?;
        map.serialize_entry("family_id", &Hex(report.family_id()))?;
        map.serialize_entry("image_id", &Hex(report.image_id()))?;
        map.serialize_entry("id_key_digest", &Hex(report.id_key_digest()))?;
        map.serialize_entry("author_key_digest", &Hex(report.author_key_digest()))?;
        map.serialize_entry("report_id", &Hex(report.report_id()))?;
        map.serialize_entry("chip_id", &Hex(report.chip_id()))?;
        map.serialize_entry("cloud_provider", &self.cloud_provider())?;
        map.serialize_entry("cpuid", &report.cpuid())?;
        map.serialize_entry("reported_tcb", &report.reported_tcb(product))?;
        map.serialize_entry("current_tcb", &report.current_tcb(product))?;
        map.serialize_entry("committed_tcb", &report.committed_tcb(product))?;
        map.serialize_entry("launch_tcb", &report.launch_tcb(product))?;
        map.serialize_entry("current_firmware", &firmware(report.current_firmware()))?;
        map.serialize_entry("committed_firmware", &firmware(report.committed_firmware()))?;
        map.serialize_entry("launch_mitigations", &report.launch_mitigations().map(bits))?;
        map.serialize_entry("current_mitigations", &report.current_mitigations().map(bits))?;
        map.end()
    }
}
