//! Attestation reports as a Genoa (19/11/1) signs them: AMD's SEV-SNP Firmware ABI (56860), ATTESTATION_REPORT version 5.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::EcdsaKeyPair;
use strongroom_measurements::LaunchDigest;
use strongroom_protocol::random;
use strongroom_protocol::snp::GUEST_POLICY;

use crate::certificates;
use crate::endorsement::Endorsement;
use crate::error::EmulatorError;
use crate::fault::Fault;
use crate::identity::Identity;

const REPORT_BYTES: usize = 0x4a0;

mod offset {
    pub(super) const VERSION: usize = 0x000;
    pub(super) const POLICY: usize = 0x008;
    pub(super) const VMPL: usize = 0x030;
    pub(super) const SIGNATURE_ALGO: usize = 0x034;
    pub(super) const CURRENT_TCB: usize = 0x038;
    pub(super) const PLATFORM_INFO: usize = 0x040;
    pub(super) const REPORT_DATA: usize = 0x050;
    pub(super) const MEASUREMENT: usize = 0x090;
    pub(super) const ID_KEY_DIGEST: usize = 0x0e0;
    pub(super) const REPORT_ID: usize = 0x140;
    pub(super) const REPORT_ID_MA: usize = 0x160;
    pub(super) const REPORTED_TCB: usize = 0x180;
    pub(super) const CPUID: usize = 0x188;
    pub(super) const CHIP_ID: usize = 0x1a0;
    pub(super) const COMMITTED_TCB: usize = 0x1e0;
    pub(super) const CURRENT_VERSION: usize = 0x1e8;
    pub(super) const COMMITTED_VERSION: usize = 0x1ec;
    pub(super) const LAUNCH_TCB: usize = 0x1f0;
    pub(super) const LAUNCH_MIT_VECTOR: usize = 0x1f8;
    pub(super) const CURRENT_MIT_VECTOR: usize = 0x200;
    pub(super) const SIGNATURE_R: usize = 0x2a0;
    pub(super) const SIGNATURE_S: usize = 0x2e8;
}

const VERSION: u32 = 5;
const ECDSA_P384_SHA384: u32 = 1;
const POLICY_MIGRATE_MA: u64 = 1 << 18;
const POLICY_DEBUG: u64 = 1 << 19;
const POLICY_CXL: u64 = 1 << 21;
const POLICY_UNDEFINED: u64 = 1 << 40;
/// SMT on, ECC memory, alias check complete.
const PLATFORM_INFO: u64 = 0x25;
const FAMILY_MODEL_STEPPING: [u8; 3] = [0x19, 0x11, 0x01];
/// Build, minor, major.
const FIRMWARE_VERSION: [u8; 3] = [49, 55, 1];
const MITIGATIONS: u64 = 0xb;
const NO_MIGRATION_AGENT: [u8; 32] = [0xff; 32];

#[derive(Clone, Copy)]
pub(crate) struct Tcb {
    pub(crate) boot_loader: u8,
    pub(crate) tee: u8,
    pub(crate) snp: u8,
    pub(crate) microcode: u8,
}

impl Tcb {
    pub(crate) const CURRENT: Self = Self { boot_loader: 12, tee: 0, snp: 0x1c, microcode: 0x58 };
    /// From before the fixes for AMD-SB-3019 and AMD-SB-3020.
    const OLD: Self = Self { snp: 0x15, ..Self::CURRENT };
    const UNENDORSED: Self = Self { snp: Self::CURRENT.snp + 1, ..Self::CURRENT };

    fn to_bytes(self) -> [u8; 8] {
        [self.boot_loader, self.tee, 0, 0, 0, 0, self.snp, self.microcode]
    }
}

/// The measurement, and the digest of the ID key or zeros.
pub(crate) type Launched = (LaunchDigest, [u8; 48]);

pub(crate) struct SecurityProcessor {
    key: EcdsaKeyPair,
    /// Every field that is fixed at launch.
    launched: [u8; REPORT_BYTES],
    pub(crate) endorsement: Endorsement,
    fault: Option<Fault>,
}

impl SecurityProcessor {
    pub(crate) fn new(
        identity: &Identity,
        (digest, id_key): Launched,
        fault: Option<Fault>,
    ) -> Result<Self, EmulatorError> {
        let (mut policy, mut vmpl, mut tcb, mut agent) =
            (u64::from(GUEST_POLICY), 0u32, Tcb::CURRENT, NO_MIGRATION_AGENT);
        match fault {
            Some(Fault::Debug) => policy |= POLICY_DEBUG,
            Some(Fault::MigrationAgent) => (policy, agent) = (policy | POLICY_MIGRATE_MA, random()),
            // Under a paravisor the guest policy is not ours, so only a bit that nobody knows is refused.
            Some(Fault::OtherGuestPolicy) if id_key != [0; 48] => policy |= POLICY_UNDEFINED,
            Some(Fault::OtherGuestPolicy) => policy |= POLICY_CXL,
            Some(Fault::OtherVmpl) => vmpl = 1,
            Some(Fault::OldTcb) => tcb = Tcb::OLD,
            Some(Fault::TcbMismatch) => tcb = Tcb::UNENDORSED,
            _ => {}
        }

        let mut report = [0; REPORT_BYTES];
        let mut set = |offset, bytes: &[u8]| put(&mut report, offset, bytes);
        set(offset::VERSION, &VERSION.to_le_bytes());
        set(offset::POLICY, &policy.to_le_bytes());
        set(offset::VMPL, &vmpl.to_le_bytes());
        set(offset::SIGNATURE_ALGO, &ECDSA_P384_SHA384.to_le_bytes());
        set(offset::PLATFORM_INFO, &PLATFORM_INFO.to_le_bytes());
        set(offset::MEASUREMENT, &digest.0);
        set(offset::ID_KEY_DIGEST, &id_key);
        set(offset::REPORT_ID, &random::<32>());
        set(offset::REPORT_ID_MA, &agent);
        set(offset::CPUID, &FAMILY_MODEL_STEPPING);
        set(offset::CHIP_ID, &identity.chip_id);
        for offset in [offset::CURRENT_TCB, offset::REPORTED_TCB, offset::COMMITTED_TCB, offset::LAUNCH_TCB] {
            set(offset, &tcb.to_bytes());
        }
        for offset in [offset::CURRENT_VERSION, offset::COMMITTED_VERSION] {
            set(offset, &FIRMWARE_VERSION);
        }
        for offset in [offset::LAUNCH_MIT_VECTOR, offset::CURRENT_MIT_VECTOR] {
            set(offset, &MITIGATIONS.to_le_bytes());
        }

        let key = identity.chip_key()?;
        Ok(Self { endorsement: endorsement(identity, &key, fault)?, key, launched: report, fault })
    }

    pub(crate) fn report(&self, data: &[u8]) -> Result<Vec<u8>, EmulatorError> {
        let mut report = self.launched;
        put(&mut report, offset::REPORT_DATA, data);

        let signature = self.key.sign(&SystemRandom::new(), &report[..offset::SIGNATURE_R])?;
        for (offset, big_endian) in
            [offset::SIGNATURE_R, offset::SIGNATURE_S].into_iter().zip(signature.as_ref().chunks(48))
        {
            put(&mut report, offset, &big_endian.iter().rev().copied().collect::<Vec<_>>());
        }
        if self.fault == Some(Fault::BadSignature) {
            report[offset::SIGNATURE_S] ^= 1;
        }
        Ok(report.into())
    }
}

fn put(report: &mut [u8; REPORT_BYTES], offset: usize, bytes: &[u8]) {
    report[offset..][..bytes.len()].copy_from_slice(bytes);
}

fn endorsement(identity: &Identity, key: &EcdsaKeyPair, fault: Option<Fault>) -> Result<Endorsement, EmulatorError> {
    let usual = identity.endorsement.clone();
    Ok(match fault {
        Some(Fault::OldTcb) => {
            let vcek = certificates::chip(&identity.signer_key()?, key, &identity.chip_id, Tcb::OLD)?;
            Endorsement { vcek: vcek.into(), ..usual }
        }
        Some(Fault::RevokedChain) => {
            let serial = certificates::REVOKED_SIGNER_SERIAL;
            let ask = certificates::signer(&identity.root_key()?, &identity.signer_key()?, serial)?;
            Endorsement { ask: ask.into(), ..usual }
        }
        // With the two keys in each other's place, the chain is sound and its root is nobody's, and no key need be made.
        Some(Fault::ForeignRoot) => {
            Endorsement::issue(&identity.signer_key()?, &identity.root_key()?, key, &identity.chip_id)?
        }
        _ => usual,
    })
}
