//! The kernel's command line. All of it is measured.

use strongroom_protocol::azure::Endpoints;
use strongroom_protocol::boot::{BootSettings, Mode, Platform};

use super::{azure, snp};
use crate::manifest::Machine;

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
        Platform::Snp => format!("{} {common}", snp::kernel_options(machine)),
        Platform::Azure => format!("{} {common} {}", azure::KERNEL_OPTIONS, Endpoints::of(settings.mode)),
    }
}
