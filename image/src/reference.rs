//! What a build expects its boot to measure.

use std::collections::BTreeMap;

use strongroom_measurements::LaunchDigest;
use strongroom_protocol::Digest;
use strongroom_protocol::boot::{BootSettings, Reference, Tpm};

use crate::manifest::Manifest;

/// The SHA-256 bank.
pub(crate) type Pcrs = BTreeMap<u32, [u8; 32]>;

pub(crate) fn reference(
    manifest: &Manifest,
    settings: BootSettings,
    launch_digest: Option<LaunchDigest>,
    pcrs: Pcrs,
    inputs: BTreeMap<String, Digest>,
) -> Reference {
    let pcrs = pcrs.into_iter().map(|(index, value)| (index, Digest(value))).collect();
    Reference {
        version: Reference::VERSION,
        name: manifest.name.clone(),
        deployment_digest: settings.deployment,
        mode: settings.mode,
        platform: settings.platform,
        tpm: settings.tpm,
        launch_digest: launch_digest.map(|digest| digest.to_string()),
        vcpus: manifest.machine.vcpus,
        vcpu_type: manifest.machine.vcpu_type.clone(),
        memory_mib: manifest.machine.memory_mib,
        pcrs: (settings.tpm == Tpm::Required).then(|| ("sha256".into(), pcrs)).into_iter().collect(),
        inputs,
    }
}
