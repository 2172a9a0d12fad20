//! The kernel's command line. All of it is measured.

use strongroom_protocol::azure::Endpoints;
use strongroom_protocol::boot::{BootSettings, Mode, Platform, Tpm};

use crate::manifest::Machine;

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
];
/// Without ACPI the kernel must be told where the PCI bus is, and how to reset. `noearly` skips the workarounds that
/// change the memory map on a device's word.
const WITHOUT_ACPI: &str = "pci=lastbus=1,nommconf,noearly reboot=pci";
/// Nothing needs them, and Linux would map a PCI device that the host places over their memory as private.
const WITHOUT_EFI_SERVICES: &str = "efi=noruntime";
/// Without ACPI it would not look for a TPM.
const WITH_TPM: &str = "tpm_tis.force=1 tpm_tis.interrupts=0";
/// Azure's guests need ACPI, and get it from the measured paravisor. Their keyboard controller is still the host's.
const ON_AZURE: &str = "initcall_blacklist=i8042_init";

const EVERYWHERE: &[&str] = &[
    // A reset ends QEMU, so a damaged kernel stops at once.
    "panic=-1 oops=panic",
    "sysctl.kernel.sysrq=0",
    // On a busy host, the check takes a late tick for a broken timer.
    "no_timer_check",
];

pub(super) fn of(settings: BootSettings, machine: &Machine) -> String {
    let console = match settings.mode {
        Mode::Hardware => "quiet console=null 8250.nr_uarts=0",
        // This level shows panics, and not each driver's complaint about ACPI.
        _ => "loglevel=3 console=ttyS0",
    };
    let common = format!("{} {console} {settings}", EVERYWHERE.join(" "));
    match settings.platform {
        Platform::Snp => format!("{} {common}", on_snp(machine)),
        Platform::Azure => format!("{ON_AZURE} {common} {}", Endpoints::of(settings.mode)),
    }
}

fn on_snp(machine: &Machine) -> String {
    // Our firmware reads `nr_cpus` too, and refuses to boot until that many vCPUs have started.
    let (left_off, vcpus) = (LEFT_OFF.join(","), machine.vcpus);
    let words = format!("initcall_blacklist={left_off} {WITHOUT_ACPI} {WITHOUT_EFI_SERVICES} nr_cpus={vcpus}");
    match machine.tpm {
        Tpm::Required => format!("{words} {WITH_TPM}"),
        Tpm::None => words,
    }
}
