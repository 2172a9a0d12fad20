//! Platform `azure`: a unified kernel image on a disk, and in `vm` mode the firmware that boots it.

use std::collections::BTreeMap;

use strongroom_measurements::UnifiedImage;
use strongroom_protocol::boot::{Mode, files, modules};
use strongroom_protocol::{Check, Digest, Failure};

use super::{Linux, vhd};
use crate::lock::Pin;
use crate::memo::Recipe;
use crate::output::Output;
use crate::reference::Pcrs;
use crate::{Manifest, debian};

/// Azure's guests need ACPI, and get it from the measured paravisor. Their keyboard controller is still the host's.
pub(super) const KERNEL_OPTIONS: &str = "initcall_blacklist=i8042_init";

/// Newer sizes of VM have their disk on NVMe, behind Hyper-V's PCI bus.
pub(super) const MODULES: [(&str, &[&str]); 2] = [
    (modules::HYPER_V, &["sd_mod", "hv_storvsc", "hv_netvsc", "pci_hyperv", "nvme"]),
    (modules::VIRTIO, &["sd_mod", "virtio_pci", "virtio_scsi", "virtio_net"]),
];

pub(super) const STUB_PACKAGE: &str = "systemd-boot-efi";
/// Our own firmware has no disk drivers. On Azure the firmware is part of the paravisor.
pub(super) const FIRMWARE_PACKAGE: &str = "ovmf";

pub(super) struct Packages {
    pub(super) stub: Vec<Pin>,
    pub(super) firmware: Vec<Pin>,
}

/// The deployment and the archives are in `output` already. Adds to `inputs` what is measured.
pub(super) fn build(
    manifest: &Manifest,
    mode: Mode,
    packages: &Packages,
    linux: &Linux,
    output: &Output,
    inputs: &mut BTreeMap<String, Digest>,
) -> Result<Pcrs, Failure> {
    let stub = packaged(&packages.stub, "efi/linuxx64.efi.stub")?;
    let image = UnifiedImage::assemble(&stub, &linux.kernel, &linux.initrd, &linux.cmdline);
    let image = image.map_err(|error| manifest.error(error.to_string()))?;
    inputs.extend([("stub".into(), Digest::of(&stub)), ("image".into(), Digest::of(image.bytes()))]);
    vhd::write(image.bytes(), output)?;
    match &manifest.machine.firmware {
        _ if mode == Mode::Hardware => output.remove(files::FIRMWARE)?,
        Some(named) => output.write(files::FIRMWARE, &super::read(&named.path)?)?,
        None => output.write(files::FIRMWARE, &packaged(&packages.firmware, "share/ovmf/OVMF.fd")?)?,
    }
    [files::KERNEL, files::INITRD].into_iter().try_for_each(|name| output.remove(name))?;
    Ok(image.pcrs())
}

fn packaged(pins: &[Pin], ending: &str) -> Result<Vec<u8>, Failure> {
    super::remembered(Recipe::new(("packaged", ending, pins)), || {
        let found = super::extract(&debian::fetch(pins)?, |path| path.ends_with(ending))?.into_values().next();
        found.ok_or_else(|| {
            Failure::usage(Check::Lock, format!("the pinned package has no {ending}; run `lock --update`"))
        })
    })
}
