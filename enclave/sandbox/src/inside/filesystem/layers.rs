//! Archives that stay compressed. Each layer is mounted once in the store, and an archive is an overlay of its layers.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::fs::CWD;
use rustix::mount::{self, MountFlags, MoveMountFlags};
use strongroom_protocol::{Digest, wire};

use super::trust::Trust;
use crate::delivery::Assembly;
use crate::inside::During;

fn place_of(store: &Path, layer: &Digest) -> PathBuf {
    store.join(format!("{layer}.layer"))
}

pub(super) fn attach(store: &Path, layer: &Digest, mounted: &File) -> io::Result<()> {
    let place = place_of(store, layer);
    fs::create_dir(&place)?;
    mount::move_mount(mounted, "", CWD, &place, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH).during("attaching a layer")
}

/// Shows the archive that `order` describes at `target`.
pub(super) fn assemble(store: &Path, mut order: File, target: &Path) -> io::Result<()> {
    let mut bytes = Vec::new();
    order.read_to_end(&mut bytes)?;
    let Assembly { layered, authority } = wire::decode(&bytes).map_err(io::Error::other)?;
    let mut layers = Vec::from_iter(layered.layers.iter().map(|layer| place_of(store, &layer.digest)));
    if !layered.bundles.is_empty() {
        let top = target.with_extension("trust");
        fs::create_dir(&top)?;
        Trust::new(&authority)?.cover(&layers, &layered.bundles, &top).during("adding the gateway's authority")?;
        layers.insert(0, top);
    }
    fs::create_dir(target)?;
    if let [only] = &layers[..] {
        return mount::mount_bind(only, target).during("showing its layer");
    }
    let lower = Vec::from_iter(layers.iter().map(|layer| layer.to_string_lossy())).join(":");
    // With `xino` all its files seem to be on one device, as they would be if it were unpacked.
    let options = CString::new(format!("xino=on,lowerdir={lower}"))?;
    mount::mount("overlay", target, "overlay", MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV, &*options)
        .during("mounting an overlay")
}
