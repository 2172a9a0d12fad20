//! Quotes from the guest's TPM, with the firmware's event log.

use std::fs;
use std::str::FromStr;

use strongroom_protocol::azure::{ATTESTATION_KEY_HANDLE, HCL_REPORT_INDEX};
use strongroom_protocol::evidence::Quote;
use strongroom_protocol::{Blob, Check, Failure};
use tss_esapi::abstraction::nv;
use tss_esapi::attributes::ObjectAttributesBuilder;
use tss_esapi::handles::{KeyHandle, NvIndexTpmHandle, PersistentTpmHandle};
use tss_esapi::interface_types::algorithm::{HashingAlgorithm, PublicAlgorithm};
use tss_esapi::interface_types::ecc::EccCurve;
use tss_esapi::interface_types::resource_handles::{Hierarchy, NvAuth};
use tss_esapi::interface_types::session_handles::AuthSession;
use tss_esapi::structures::{
    EccPoint, EccScheme, HashScheme, KeyDerivationFunctionScheme, PcrSelectionList, PcrSlot, Public, PublicBuilder,
    PublicEccParameters, SignatureScheme, SymmetricDefinitionObject,
};
use tss_esapi::traits::Marshall;
use tss_esapi::{Context, TctiNameConf};

const DEVICE: &str = "device:/dev/tpmrm0";
const EVENT_LOG: &str = "/sys/kernel/security/tpm0/binary_bios_measurements";
/// The firmware, the kernel, and the initrd with the command line. A TPM reads at most eight in one command.
const QUOTED_ON_SNP: &[PcrSlot] = &[PcrSlot::Slot0, PcrSlot::Slot4, PcrSlot::Slot9];
/// Those that a unified kernel image decides.
const QUOTED_ON_AZURE: &[PcrSlot] = &[PcrSlot::Slot2, PcrSlot::Slot4, PcrSlot::Slot9, PcrSlot::Slot11, PcrSlot::Slot12];

/// Its methods block.
pub struct Tpm {
    context: Context,
    key: KeyHandle,
    public: Blob,
    quoted: &'static [PcrSlot],
    event_log: Blob,
}

impl Tpm {
    /// With an attestation key that is made now.
    pub fn open() -> Result<Self, Failure> {
        Self::with_key(QUOTED_ON_SNP, |context| {
            let template = attestation_key_template()?;
            let made = context.execute_with_session(Some(AuthSession::Password), |context| {
                context.create_primary(Hierarchy::Endorsement, template, None, None, None, None)
            })?;
            Ok((made.key_handle, made.out_public))
        })
    }

    /// With the attestation key of Azure's paravisor, and the HCL report that vouches for that key.
    pub fn of_paravisor() -> Result<(Self, Blob), Failure> {
        let mut tpm = Self::with_key(QUOTED_ON_AZURE, |context| {
            let key = context.tr_from_tpm_public(PersistentTpmHandle::new(ATTESTATION_KEY_HANDLE)?.into())?.into();
            Ok((key, context.read_public(key)?.0))
        })?;
        let report = tpm.context.execute_with_session(Some(AuthSession::Password), |context| {
            nv::read_full(context, NvAuth::Owner, NvIndexTpmHandle::new(HCL_REPORT_INDEX)?)
        });
        let absent = |error| {
            let remedy = "create the VM with `--security-type ConfidentialVM`";
            Failure::unavailable(Check::Tpm, format!("the guest's TPM holds no HCL report ({error}); {remedy}"))
        };
        Ok((tpm, report.map_err(absent)?.into()))
    }

    fn with_key(
        quoted: &'static [PcrSlot],
        key: impl FnOnce(&mut Context) -> tss_esapi::Result<(KeyHandle, Public)>,
    ) -> Result<Self, Failure> {
        let event_log = fs::read(EVENT_LOG).map_err(|error| {
            let remedy = "give the guest one, or on `snp` set `tpm = \"none\"` under [machine]";
            Failure::unavailable(Check::Tpm, format!("the guest found no TPM with an event log ({error}); {remedy}"))
        })?;
        let opened = || {
            let mut context = Context::new(TctiNameConf::from_str(DEVICE)?)?;
            let (key, public) = key(&mut context)?;
            Ok(Self { context, key, public: public.marshall()?.into(), quoted, event_log: event_log.into() })
        };
        opened().map_err(failed)
    }

    /// A TPMT_PUBLIC.
    pub fn attestation_key(&self) -> Blob {
        self.public.clone()
    }

    pub fn quote(&mut self, nonce: &[u8; 32]) -> Result<Quote, Failure> {
        let mut quoted = || {
            let selection =
                PcrSelectionList::builder().with_selection(HashingAlgorithm::Sha256, self.quoted).build()?;
            let (_, _, values) = self.context.pcr_read(selection.clone())?;
            let (attest, signature) = self.context.execute_with_session(Some(AuthSession::Password), |context| {
                context.quote(self.key, nonce[..].try_into()?, SignatureScheme::Null, selection)
            })?;
            Ok(Quote {
                attestation_key: self.public.clone(),
                attest: attest.marshall()?.into(),
                signature: signature.marshall()?.into(),
                pcrs: values.value().iter().flat_map(|value| value.value()).copied().collect::<Vec<_>>().into(),
                event_log: self.event_log.clone(),
            })
        };
        quoted().map_err(failed)
    }
}

/// A restricted key signs only what the TPM itself has produced.
fn attestation_key_template() -> tss_esapi::Result<Public> {
    let attributes = ObjectAttributesBuilder::new()
        .with_fixed_tpm(true)
        .with_fixed_parent(true)
        .with_sensitive_data_origin(true)
        .with_user_with_auth(true)
        .with_no_da(true)
        .with_restricted(true)
        .with_sign_encrypt(true)
        .build()?;
    let scheme = EccScheme::EcDsa(HashScheme::new(HashingAlgorithm::Sha256));
    PublicBuilder::new()
        .with_public_algorithm(PublicAlgorithm::Ecc)
        .with_name_hashing_algorithm(HashingAlgorithm::Sha256)
        .with_object_attributes(attributes)
        .with_ecc_parameters(PublicEccParameters::new(
            SymmetricDefinitionObject::Null,
            scheme,
            EccCurve::NistP256,
            KeyDerivationFunctionScheme::Null,
        ))
        .with_ecc_unique_identifier(EccPoint::default())
        .build()
}

fn failed(error: tss_esapi::Error) -> Failure {
    Failure::unavailable(Check::Tpm, format!("the guest's TPM failed: {error}"))
}
