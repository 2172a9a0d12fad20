//! The guest's whole file system: the runtime as init, its libraries and a few kernel modules.

use std::path::Path;

use strongroom_protocol::Failure;
use strongroom_protocol::boot::{Platform, modules};

use super::cpio::Cpio;
use super::{Pins, libraries};
use crate::memo::{self, Recipe};
use crate::{debian, disk, progress};

/// Raise this when the same inputs come to give another initrd.
const LAYOUT_VERSION: u32 = 3;
const COMPRESSION_LEVEL: i32 = 6;

/// sev-guest asks for `gcm(aes)` by name, so it declares no dependency on it. The generic GCM is left out: its AES
/// looks up tables by the key, and the host can watch the cache.
const ON_SNP: [(&str, &[&str]); 2] =
    [(modules::VSOCK, &["vmw_vsock_virtio_transport"]), (modules::SNP, &["aesni_intel", "sev_guest"])];
/// Newer sizes of VM have their disk on NVMe, behind Hyper-V's PCI bus.
const ON_AZURE: [(&str, &[&str]); 2] = [
    (modules::HYPER_V, &["sd_mod", "hv_storvsc", "hv_netvsc", "pci_hyperv", "nvme"]),
    (modules::VIRTIO, &["sd_mod", "virtio_pci", "virtio_scsi", "virtio_net"]),
];

pub(super) fn cached(runtime: &Path, pins: &Pins, platform: Platform) -> Result<Vec<u8>, Failure> {
    let inputs = (memo::file_digest(runtime)?, pins.kernel.digests()?, &pins.libraries, platform);
    super::remembered(Recipe::new(("initrd", LAYOUT_VERSION, inputs)), || assemble(runtime, pins, platform))
}

fn assemble(runtime: &Path, pins: &Pins, platform: Platform) -> Result<Vec<u8>, Failure> {
    let debs = debian::fetch(&pins.libraries)?;
    let available = pins.kernel.modules()?;
    let _progress = progress::begin("assembling the initrd", 0);
    let init = super::read(runtime)?;

    let mut cpio = Cpio::default();
    ["proc", "sys", "tmp"].into_iter().for_each(|folder| cpio.folder(folder));
    // A Rust program that starts without standard streams opens this before `main`.
    cpio.device("dev/null", 1, 3);
    cpio.file("init", &init);
    let needed = libraries::needed_by(&init, super::extract(&debs, libraries::is_library)?);
    for (path, library) in needed.map_err(|cause| disk::unreadable(runtime, cause))? {
        cpio.file(&path, &library);
    }
    for (folder, wanted) in if platform == Platform::Azure { ON_AZURE } else { ON_SNP } {
        cpio.folder(folder.trim_start_matches('/'));
        for (position, (name, module)) in available.in_load_order(wanted)?.into_iter().enumerate() {
            cpio.file(&format!("{folder}/{position:02}-{name}.ko"), &module);
        }
    }
    // The firmware hashes the initrd several times on one processor, and the kernel unpacks it once, beside other work.
    zstd::bulk::compress(&cpio.finish(), COMPRESSION_LEVEL).map_err(|error| Failure::unavailable("initrd", error))
}
