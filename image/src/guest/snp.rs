//! Platform `snp`: firmware, kernel and initrd as files, all under the launch digest.

use std::collections::BTreeMap;

use strongroom_measurements::{Firmware, LaunchDigest, MeasureError, Payload, Vcpus, WithdrawnFirmware};
use strongroom_protocol::boot::{Mode, Tpm, files, modules};
use strongroom_protocol::{Check, Digest, Failure};

use super::{Linux, read};
use crate::manifest::Machine;
use crate::output::Output;
use crate::reference::Pcrs;
use crate::{Manifest, disk, prebuilt};

/// What the kernel must not start on platform `snp`. The host can add any device, and these would talk to it.
const LEFT_OFF: &[&str] = &[
    // These three run ACPI code, which other firmware than ours takes from the host. Init checks that they are off.
    "acpi_init",
    "erst_init",
    "bert_init",
    // The keyboard controller, through which the host could type.
    "i8042_init",
    // Every built-in PCI and virtio driver but virtio's own bus, which vsock needs.
    "nvme_init",
    "pcie_portdrv_init",
    "serial_pci_driver_init",
    "pericom8250_pci_driver_init",
    "virtio_console_init",
    "virtio_fs_init",
    // Xen's platform device.
    "platform_driver_init",
    // No driver, but the self-test of a function that only `keyctl` uses. It would stop the boot until the initrd is
    // unpacked.
    "crypto_kdf108_init",
];
/// Without ACPI the kernel must be told where the PCI bus is, and how to reset. `noearly` skips the workarounds that
/// change the memory map on a device's word.
const WITHOUT_ACPI: &str = "pci=lastbus=1,nommconf,noearly reboot=pci";
/// Nothing needs them, and Linux would map a PCI device that the host places over their memory as private.
const WITHOUT_EFI_SERVICES: &str = "efi=noruntime";
/// Without ACPI it would not look for a TPM.
const WITH_TPM: &str = "tpm_tis.force=1 tpm_tis.interrupts=0";
/// sev-guest asks for `gcm(aes)` by name, so it declares no dependency on it. The generic GCM is left out: its AES
/// looks up tables by the key, and the host can watch the cache.
pub(super) const MODULES: [(&str, &[&str]); 2] =
    [(modules::VSOCK, &["vmw_vsock_virtio_transport"]), (modules::SNP, &["aesni_intel", "sev_guest"])];

/// With more, QEMU moves memory above 1 TiB, where the firmware does not look for it.
const MAX_MEMORY_GIB: u64 = 960;

pub(super) fn check(manifest: &Manifest, mode: Mode) -> Result<(), Failure> {
    if manifest.machine.memory_mib > MAX_MEMORY_GIB << 10 {
        return Err(manifest.error(format!("on platform `snp`, `memory` is at most {MAX_MEMORY_GIB}GiB")));
    }
    firmware(manifest, mode).map(drop)
}

/// Adds to `inputs` what is measured.
pub(super) fn build(
    manifest: &Manifest,
    mode: Mode,
    linux: &Linux,
    output: &Output,
    inputs: &mut BTreeMap<String, Digest>,
) -> Result<(LaunchDigest, Pcrs), Failure> {
    let (machine, (image, firmware)) = (&manifest.machine, firmware(manifest, mode)?);
    let unmeasurable = |error: MeasureError| manifest.error(error.to_string());
    let payload = Payload::new(&linux.kernel, &linux.initrd, &linux.cmdline);
    let vcpus = machine.vcpu_type.parse().and_then(|kind| Vcpus::new(machine.vcpus, kind)).map_err(unmeasurable)?;
    let launch_digest = firmware.launch_digest(Some(&payload), vcpus).map_err(unmeasurable)?;
    let pcrs = payload.pcrs().map_err(unmeasurable)?;
    inputs.insert("firmware".into(), Digest::of(&image));
    for (name, bytes) in [(files::FIRMWARE, &image), (files::KERNEL, &linux.kernel), (files::INITRD, &linux.initrd)] {
        output.write(name, bytes)?;
    }
    output.remove(files::DISK)?;
    Ok((launch_digest, pcrs))
}

fn firmware(manifest: &Manifest, mode: Mode) -> Result<(Vec<u8>, Firmware), Failure> {
    let path = prebuilt::firmware(&manifest.machine)?;
    let image = read(&path)?;
    let firmware = Firmware::parse(&image).and_then(|firmware| firmware.hashes_table_address().map(|_| firmware));
    let firmware = firmware.map_err(|error| disk::unreadable(&path, error))?;
    let (path, digest) = (path.display(), Digest::of(&image));
    if mode == Mode::Hardware {
        WithdrawnFirmware::check(&digest.0)
            .map_err(|error| Failure::refused(Check::Firmware, format!("{path}: {error}")))?;
    }
    match manifest.machine.firmware.as_ref().and_then(|firmware| firmware.sha256) {
        Some(named) if named != digest => Err(Failure::refused(
            Check::Firmware,
            format!("{path} has the digest {digest}, and the manifest names {named}"),
        )),
        None if mode == Mode::Hardware && !firmware.is_reviewed() => Err(Failure::refused(
            Check::Firmware,
            format!(
                "{path} is not on the reviewed list, and stock OVMF builds run code that the launch digest does not \
                 cover; use the firmware that `scripts/setup` builds or, if you have reviewed this one, write \
                 `firmware = {{ path = \"{path}\", sha256 = \"{digest}\" }}` under [machine]"
            ),
        )),
        _ => Ok((image, firmware)),
    }
}

pub(super) fn kernel_options(machine: &Machine) -> String {
    // Our firmware reads `nr_cpus` too, and refuses to boot until that many vCPUs have started.
    let (left_off, vcpus) = (LEFT_OFF.join(","), machine.vcpus);
    let words = format!("initcall_blacklist={left_off} {WITHOUT_ACPI} {WITHOUT_EFI_SERVICES} nr_cpus={vcpus}");
    match machine.tpm {
        Tpm::Required => format!("{words} {WITH_TPM}"),
        Tpm::None => words,
    }
}
