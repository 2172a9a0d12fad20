//! `ATTESTATION_REPORT` of AMD's SEV-SNP Firmware ABI Specification (publication 56860).

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Cpuid, Product, Tcb};
use crate::input::Format;
use crate::{Hex, InputError, identify};

const FORMAT: Format = Format { name: "SNP report", limit: 16 << 10, looks_like: &[identify::REPORT] };
const SIGNED_SIZE: usize = 0x2a0;
const ECDSA_P384_SHA384: u32 = 1;

/// A report as it was received. Nothing in it is trusted until a [`Verifier`](super::Verifier) has checked it.
#[derive(Clone, PartialEq, Eq)]
pub struct Report(Box<[u8; Report::SIZE]>);

impl Report {
    /// The size of every report.
    pub const SIZE: usize = super::REPORT_BYTES;

    /// Reads a report that is raw, hex or base64.
    pub fn parse(input: &[u8]) -> Result<Self, InputError> {
        let bytes = FORMAT.read(input, |bytes| {
            bytes.try_into().map_err(|_| format!("it has {} bytes and must have {}", bytes.len(), Self::SIZE))
        })?;
        let report = Self(Box::new(bytes));
        match report.version() {
            2..=5 => Ok(report),
            version => Err(InputError::ReportVersion(version)),
        }
    }

    /// The bytes as received.
    pub fn as_bytes(&self) -> &[u8; Self::SIZE] {
        &self.0
    }

    /// The layout's version, 2 to 5.
    pub fn version(&self) -> u32 {
        u32::from_le_bytes(self.field(0x000))
    }

    /// The security version in the guest's ID block.
    pub fn guest_svn(&self) -> u32 {
        u32::from_le_bytes(self.field(0x004))
    }

    /// The policy that the guest was launched with, unknown bits included.
    pub fn guest_policy(&self) -> u64 {
        u64::from_le_bytes(self.field(0x008))
    }

    /// The family in the guest's ID block.
    pub fn family_id(&self) -> [u8; 16] {
        self.field(0x010)
    }

    /// The image in the guest's ID block.
    pub fn image_id(&self) -> [u8; 16] {
        self.field(0x020)
    }

    /// The privilege level named in the request. The host's own requests have `u32::MAX`.
    pub fn vmpl(&self) -> u32 {
        u32::from_le_bytes(self.field(0x030))
    }

    /// The host's configuration, unknown bits included.
    pub fn platform_info(&self) -> u64 {
        u64::from_le_bytes(self.field(0x040))
    }

    /// What the guest asked to have signed.
    pub fn report_data(&self) -> [u8; 64] {
        self.field(0x050)
    }

    /// The launch digest.
    pub fn measurement(&self) -> [u8; 48] {
        self.field(0x090)
    }

    /// What the host supplied at launch.
    pub fn host_data(&self) -> [u8; 32] {
        self.field(0x0c0)
    }

    /// SHA-384 of the key that signed the ID block, or zeros.
    pub fn id_key_digest(&self) -> [u8; 48] {
        self.field(0x0e0)
    }

    /// SHA-384 of the key that certified the ID key, or zeros.
    pub fn author_key_digest(&self) -> [u8; 48] {
        self.field(0x110)
    }

    /// Identifies this guest for as long as it runs.
    pub fn report_id(&self) -> [u8; 32] {
        self.field(0x140)
    }

    /// The migration agent's report id.
    pub fn report_id_ma(&self) -> [u8; 32] {
        self.field(0x160)
    }

    /// The chip, or zeros if the host masks it.
    pub fn chip_id(&self) -> [u8; 64] {
        self.field(0x1a0)
    }

    /// The firmware that is running.
    pub fn current_tcb(&self, product: Product) -> Tcb {
        Tcb::unpack(self.field(0x038), product)
    }

    /// The TCB that the signing key is derived from. It may trail the current one.
    pub fn reported_tcb(&self, product: Product) -> Tcb {
        Tcb::unpack(self.field(0x180), product)
    }

    /// The oldest firmware that the host can go back to.
    pub fn committed_tcb(&self, product: Product) -> Tcb {
        Tcb::unpack(self.field(0x1e0), product)
    }

    /// The firmware that was running when the guest was launched.
    pub fn launch_tcb(&self, product: Product) -> Tcb {
        Tcb::unpack(self.field(0x1f0), product)
    }

    /// Whether the guest's policy has this bit.
    pub fn has_policy(&self, bit: GuestPolicyBit) -> bool {
        self.guest_policy() >> bit as u8 & 1 == 1
    }

    /// Whether the platform has this bit.
    pub fn has_platform(&self, bit: PlatformBit) -> bool {
        self.platform_info() >> bit as u8 & 1 == 1
    }

    /// The kind of key that signed, or `None` if the report is unsigned.
    pub fn signer(&self) -> Option<Signer> {
        let [key_info] = self.field(0x048);
        let chip_key_masked = key_info & 0b10 != 0;
        match key_info >> 2 & 0b111 {
            0 if !chip_key_masked => Some(Signer::Vcek),
            1 => Some(Signer::Vlek),
            _ => None,
        }
    }

    /// The processor. Version 2 does not say.
    pub fn cpuid(&self) -> Option<Cpuid> {
        let [family, model, stepping] = self.field(0x188);
        (self.version() >= 3 && family != 0).then_some(Cpuid { family, model, stepping })
    }

    /// The running firmware's major, minor and build numbers.
    pub fn current_firmware(&self) -> [u8; 3] {
        let [build, minor, major] = self.field(0x1e8);
        [major, minor, build]
    }

    /// The committed firmware's major, minor and build numbers.
    pub fn committed_firmware(&self) -> [u8; 3] {
        let [build, minor, major] = self.field(0x1ec);
        [major, minor, build]
    }

    /// The mitigations verified when the guest was launched. From version 5.
    pub fn launch_mitigations(&self) -> Option<u64> {
        (self.version() >= 5).then(|| u64::from_le_bytes(self.field(0x1f8)))
    }

    /// The mitigations verified now. From version 5.
    pub fn current_mitigations(&self) -> Option<u64> {
        (self.version() >= 5).then(|| u64::from_le_bytes(self.field(0x200)))
    }

    /// The products whose key may have signed, for looking up a certificate. Empty for an unknown processor.
    pub fn possible_products(&self) -> Vec<Product> {
        let short_chip_id = self.chip_id()[8..] == [0; 56];
        let fits = |product: &Product| match self.cpuid() {
            Some(cpuid) => product.may_have(cpuid),
            None => self.chip_id() == [0; 64] || short_chip_id == (*product == Product::Turin),
        };
        Product::ALL.iter().copied().filter(fits).collect()
    }

    pub(super) fn signed_bytes(&self) -> &[u8] {
        &self.0[..SIGNED_SIZE]
    }

    /// R then S, big-endian. The report holds each little-endian in 72 bytes, of which P-384 uses 48.
    pub(super) fn signature(&self) -> Result<[u8; 96], String> {
        let algorithm = u32::from_le_bytes(self.field(0x034));
        if algorithm != ECDSA_P384_SHA384 {
            return Err(format!("signature algorithm {algorithm}"));
        }
        let mut signature = [0; 96];
        for (number, slot) in signature.chunks_mut(48).zip(self.0[SIGNED_SIZE..].chunks(72)) {
            if slot[48..] != [0; 24] {
                return Err("a number too large for P-384".into());
            }
            number.copy_from_slice(&slot[..48]);
            number.reverse();
        }
        Ok(signature)
    }

    fn field<const N: usize>(&self, offset: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[offset + index])
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Report").field("measurement", &Hex(self.measurement())).finish_non_exhaustive()
    }
}

/// The kind of key that signs a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Signer {
    /// Derived from one chip's secret.
    #[serde(alias = "vcek")]
    Vcek,
    /// Issued to a cloud provider and loaded into its chips.
    #[serde(alias = "vlek")]
    Vlek,
}

impl fmt::Display for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Vcek { "VCEK" } else { "VLEK" })
    }
}

/// A bit of the policy that a guest is launched with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GuestPolicyBit {
    /// The host may use simultaneous multithreading.
    Smt = 16,
    /// A migration agent may be attached.
    MigrationAgent = 18,
    /// The host may read and write the guest's memory.
    Debug = 19,
    /// The guest runs on one socket only.
    SingleSocket = 20,
    /// CXL devices and memory may be attached.
    Cxl = 21,
    /// Memory must be encrypted with AES-256-XTS.
    Aes256Xts = 22,
    /// Power measurement (RAPL) must be off.
    RaplDisabled = 23,
    /// Ciphertext must be hidden from the host.
    CiphertextHiding = 24,
    /// The host may not swap or move the guest's pages.
    PageSwapDisabled = 25,
}

/// A bit of the host's configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PlatformBit {
    /// Simultaneous multithreading is on.
    Smt = 0,
    /// Transparent memory encryption is on.
    Tsme = 1,
    /// Memory is error-correcting.
    Ecc = 2,
    /// Power measurement (RAPL) is off.
    RaplDisabled = 3,
    /// Ciphertext is hidden from the host.
    CiphertextHiding = 4,
    /// The firmware has found no aliased memory since the last reset.
    AliasCheck = 5,
}
