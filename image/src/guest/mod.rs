//! The measured part of a `vm` or `hardware` build.

mod azure;
mod cmdline;
mod cpio;
mod fat;
mod initrd;
mod kernel;
mod libraries;
mod snp;
mod vhd;

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;

use strongroom_measurements::paravisor;
use strongroom_protocol::boot::{BootSettings, Mode, Platform, Reference, files};
use strongroom_protocol::{Check, Digest, Failure};

use crate::debian::{self, Part, Request, Take};
use crate::lock::{Lock, Pin};
use crate::manifest::Machine;
use crate::output::Output;
use crate::{Manifest, disk, prebuilt};
use kernel::KernelSource;

const MAX_FILE_BYTES: u64 = 512 << 20;
/// Linux 6.12, and a C library new enough for a runtime that was built on any older system.
const SUITE: &str = "trixie";

/// The packages that a guest is made from.
pub(crate) struct Pins {
    kernel: KernelSource,
    libraries: Vec<Pin>,
    azure: Option<azure::Packages>,
}

pub(crate) fn pin(machine: &Machine, lock: &mut Lock) -> Result<Pins, Failure> {
    let mut pin = |names: &[&str], take| {
        let packages = names.iter().map(|&name| name.into()).collect();
        debian::pin(lock, &Request { suite: SUITE.into(), packages, take })
    };
    let kernel = match &machine.kernel {
        Some(path) => KernelSource::File(path.clone()),
        None => KernelSource::Pinned(pin(&["linux-image-cloud-amd64"], Take::StartingWith("linux-image-6"))?),
    };
    let azure = match machine.platform {
        Platform::Snp => None,
        Platform::Azure => Some(azure::Packages {
            stub: pin(&[azure::STUB_PACKAGE], Take::Named)?,
            firmware: pin(&[azure::FIRMWARE_PACKAGE], Take::Named)?,
        }),
    };
    Ok(Pins { kernel, libraries: pin(libraries::PACKAGES, Take::Named)?, azure })
}

/// Refuses what cannot be built, before any time is spent on tools.
pub(crate) fn check(manifest: &Manifest, mode: Mode) -> Result<(), Failure> {
    if mode == Mode::Process {
        return Ok(());
    }
    if manifest.machine.platform == Platform::Snp {
        if mode == Mode::Hardware {
            manifest.machine.check_vcpu_type_for_snp().map_err(|message| manifest.error(message))?;
        }
        snp::check(manifest, mode)?;
    }
    prebuilt::programs(&manifest.machine).map(drop)
}

/// What the firmware starts, on either platform.
struct Linux {
    kernel: Vec<u8>,
    initrd: Vec<u8>,
    cmdline: String,
}

pub(crate) fn build(
    manifest: &Manifest,
    lock: &mut Lock,
    settings: BootSettings,
    output: &Output,
) -> Result<Reference, Failure> {
    let (machine, mode) = (&manifest.machine, settings.mode);
    let programs = prebuilt::programs(machine)?;
    let pins = pin(machine, lock)?;
    let (kernel, initrd) = (pins.kernel.image()?, initrd::cached(&programs, &pins, machine.platform)?);
    let linux = Linux { kernel, initrd, cmdline: cmdline::of(settings, machine) };

    let inputs = [("kernel", &linux.kernel[..]), ("initrd", &linux.initrd), ("cmdline", linux.cmdline.as_bytes())];
    let mut inputs = BTreeMap::from(inputs.map(|(name, bytes)| (name.into(), Digest::of(bytes))));
    inputs.insert("runtime".into(), crate::memo::file_digest(&programs.runtime)?);
    inputs.insert("validator".into(), crate::memo::file_digest(&programs.validator)?);
    let (launch_digest, pcrs) = match &pins.azure {
        Some(packages) => {
            let pcrs = azure::build(manifest, mode, packages, &linux, output, &mut inputs)?;
            (mode.is_emulated().then(paravisor::launch_digest), pcrs)
        }
        None => snp::build(manifest, mode, &linux, output, &mut inputs).map(|(digest, pcrs)| (Some(digest), pcrs))?,
    };
    output.write(files::CMDLINE, linux.cmdline.as_bytes())?;
    Ok(crate::reference::reference(manifest, settings, launch_digest, pcrs, inputs))
}

fn read(path: &Path) -> Result<Vec<u8>, Failure> {
    disk::read(path, MAX_FILE_BYTES).map_err(|error| disk::unreadable(path, error))
}

/// The packages' files whose paths are `wanted`, by their last names. A link to such a file counts as a copy.
fn extract(debs: &[impl AsRef<Path>], wanted: impl Fn(&str) -> bool) -> Result<BTreeMap<String, Vec<u8>>, Failure> {
    let last_name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let (mut found, mut links) = (BTreeMap::new(), Vec::new());
    let mut unpack = |tar: &mut dyn Read| -> io::Result<()> {
        for entry in tar::Archive::new(tar).entries()? {
            let entry = entry?;
            let path = entry.path()?.into_owned();
            if !wanted(&path.to_string_lossy()) {
                continue;
            } else if let Some(target) = entry.link_name()? {
                links.push((last_name(&path), last_name(&target)));
            } else if entry.header().entry_type().is_file() {
                found.insert(last_name(&path), disk::read_all(entry, MAX_FILE_BYTES)?);
            }
        }
        Ok(())
    };
    for deb in debs.iter().map(AsRef::as_ref) {
        debian::read(deb, Part::Data, &mut unpack).map_err(|error| disk::unreadable(deb, error))?;
    }
    for (name, target) in links {
        found.extend(found.get(&target).cloned().map(|bytes| (name, bytes)));
    }
    Ok(found)
}

/// What `make` gives, or gave for the same recipe before.
fn remembered(
    recipe: crate::memo::Recipe,
    make: impl FnOnce() -> Result<Vec<u8>, Failure>,
) -> Result<Vec<u8>, Failure> {
    let is_intact = |digest: &Digest| {
        crate::downloads::path(digest).and_then(|path| crate::memo::file_digest(&path)) == Ok(*digest)
    };
    let store = || crate::downloads::store(&make()?[..]).map_err(|error| Failure::unavailable(Check::Cache, error));
    read(&crate::downloads::path(&recipe.remember(is_intact, store)?)?)
}
