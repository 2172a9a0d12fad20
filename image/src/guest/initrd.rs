//! The guest's whole file system: the runtime as init, its validator, their libraries and a few kernel modules.

use std::collections::BTreeMap;

use strongroom_protocol::boot::{Platform, modules};
use strongroom_protocol::{Check, Failure, validation};

use super::cpio::Cpio;
use super::{Pins, azure, libraries, snp};
use crate::memo::{self, Recipe};
use crate::prebuilt::Programs;
use crate::{debian, disk, progress};

/// Raise this when the same inputs come to give another initrd.
const LAYOUT_VERSION: u32 = 5;
const COMPRESSION_LEVEL: i32 = 6;
const LAYER_MODULES: (&str, &[&str]) = (modules::LAYERS, &["loop", "squashfs", "overlay"]);

pub(super) fn cached(programs: &Programs, pins: &Pins, platform: Platform) -> Result<Vec<u8>, Failure> {
    let inputs = (
        memo::file_digest(&programs.runtime)?,
        memo::file_digest(&programs.validator)?,
        pins.kernel.digests()?,
        &pins.libraries,
        platform,
    );
    super::remembered(Recipe::new(("initrd", LAYOUT_VERSION, inputs)), || assemble(programs, pins, platform))
}

fn assemble(programs: &Programs, pins: &Pins, platform: Platform) -> Result<Vec<u8>, Failure> {
    let debs = debian::fetch(&pins.libraries)?;
    let available = pins.kernel.modules()?;
    let _progress = progress::begin("assembling the initrd", 0);

    let mut cpio = Cpio::default();
    ["proc", "sys", "tmp"].into_iter().for_each(|folder| cpio.folder(folder));
    // A Rust program that starts without standard streams opens this before `main`.
    cpio.device("dev/null", 1, 3);
    let offered = super::extract(&debs, libraries::is_library)?;
    let mut needed = BTreeMap::new();
    for (place, path) in [("/init", &programs.runtime), (validation::PATH_IN_GUEST, &programs.validator)] {
        let program = super::read(path)?;
        cpio.file(place.trim_start_matches('/'), &program);
        needed.extend(libraries::needed_by(&program, offered.clone()).map_err(|cause| disk::unreadable(path, cause))?);
    }
    for (path, library) in needed {
        cpio.file(&path, &library);
    }
    let modules = match platform {
        Platform::Snp => snp::MODULES,
        Platform::Azure => azure::MODULES,
    };
    for (folder, wanted) in modules.into_iter().chain([LAYER_MODULES]) {
        cpio.folder(folder.trim_start_matches('/'));
        for (position, (name, module)) in available.in_load_order(wanted)?.into_iter().enumerate() {
            cpio.file(&format!("{folder}/{position:02}-{name}.ko"), &module);
        }
    }
    // The firmware hashes the initrd several times on one processor, and the kernel unpacks it once, beside other work.
    zstd::bulk::compress(&cpio.finish(), COMPRESSION_LEVEL).map_err(|error| Failure::unavailable(Check::Initrd, error))
}
