//! KVM or emulation. Inside another VM, `/dev/kvm` can be there and still not run a guest.

use std::path::PathBuf;

use strongroom_local::user_cache;
use strongroom_protocol::boot::Mode;
use strongroom_protocol::{Check, Failure};

use super::requirements::can_use;

const VARIABLE: &str = "STRONGROOM_ACCEL";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Accelerator {
    Kvm,
    Tcg,
}

impl Accelerator {
    /// One to use, or two to try in order.
    pub(super) fn candidates(mode: Mode) -> Result<&'static [Self], Failure> {
        match (mode, std::env::var(VARIABLE).ok().as_deref()) {
            (Mode::Hardware, _) | (_, Some("kvm")) => Ok(&[Self::Kvm]),
            (_, None | Some("")) if can_use("/dev/kvm".as_ref()) && !kvm_has_failed() => Ok(&[Self::Kvm, Self::Tcg]),
            (_, None | Some("" | "tcg")) => Ok(&[Self::Tcg]),
            (_, Some(_)) => Err(Failure::usage(Check::Usage, format!("{VARIABLE} must be `kvm` or `tcg`"))),
        }
    }
}

/// The note holds until the machine restarts, perhaps with other settings.
fn note() -> Option<(PathBuf, Vec<u8>)> {
    Some((user_cache("qemu").ok()?.join("kvm-failed"), std::fs::read(BOOT_ID).ok()?))
}

fn kvm_has_failed() -> bool {
    note().is_some_and(|(path, boot)| std::fs::read(path).is_ok_and(|noted| noted == boot))
}

pub(super) fn remember_kvm_fails() {
    // Without the note, the next boot only tries KVM again.
    let _ = note().map(|(path, boot)| std::fs::write(path, boot));
}
