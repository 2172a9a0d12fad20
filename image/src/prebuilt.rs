//! Finds the parts that are built from this project's source: the guest's programs and firmware, and the Wasm runner.

use std::path::{Path, PathBuf};

use strongroom_local::user_cache;
use strongroom_protocol::boot::{Platform, files};
use strongroom_protocol::deployment::wasm::RUNNER;
use strongroom_protocol::{Check, Failure, azure, snp, validation};

use crate::disk;
use crate::manifest::Machine;

const MAX_RUNTIME_BYTES: u64 = 512 << 20;

/// What runs in a guest.
pub(crate) struct Programs {
    pub(crate) runtime: PathBuf,
    pub(crate) validator: PathBuf,
}

pub(crate) fn firmware(machine: &Machine) -> Result<PathBuf, Failure> {
    let named = machine.firmware.as_ref().map(|named| named.path.clone());
    named.map_or_else(|| of_guest(Check::Firmware, files::FIRMWARE), Ok)
}

/// The validator is first looked for beside the runtime, as the two are built together.
pub(crate) fn programs(machine: &Machine) -> Result<Programs, Failure> {
    let (name, other_mark) = match machine.platform {
        Platform::Snp => (snp::RUNTIME, azure::RUNTIME_MARK),
        Platform::Azure => (azure::RUNTIME, snp::RUNTIME_MARK),
    };
    let runtime = machine.runtime.clone().map_or_else(|| of_guest(Check::GuestRuntime, name), Ok)?;
    let bytes = disk::read(&runtime, MAX_RUNTIME_BYTES).map_err(|error| disk::unreadable(&runtime, error))?;
    let unfit = |cause: &str| {
        let remedy = format!("use the `{name}` and `{}` of this release", validation::PROGRAM);
        Failure::usage(Check::GuestRuntime, format!("{} {cause}; {remedy}", runtime.display()))
    };
    if memchr::memmem::find(&bytes, other_mark.as_bytes()).is_some() {
        return Err(unfit(&format!("is for another platform than `{}`", machine.platform)));
    }
    let beside = Some(runtime.with_file_name(validation::PROGRAM)).filter(|path| path.is_file());
    let validator = beside.or_else(|| find(validation::PROGRAM, None).ok());
    let validator = validator.ok_or_else(|| unfit("has no validator beside it"))?;
    Ok(Programs { runtime, validator })
}

/// `cargo install` puts it beside this program.
pub(crate) fn wasm_runner() -> Result<PathBuf, Failure> {
    find(RUNNER.1, own_folder()).map_err(|places| {
        let remedy = "run `scripts/build-wasm` in Strongroom's source";
        Failure::unavailable(Check::WasmRunner, format!("the WebAssembly runner is not at {places}; {remedy}"))
    })
}

/// The check's name is also the manifest's key.
fn of_guest(key: Check, file: &str) -> Result<PathBuf, Failure> {
    find(file, None).map_err(|places| {
        let remedy = format!("run `scripts/setup` in Strongroom's source, or set `{key}` under [machine]");
        Failure::unavailable(key, format!("the guest's {key} is not at {places}; {remedy}"))
    })
}

fn own_folder() -> Option<PathBuf> {
    Some(std::env::current_exe().ok()?.parent()?.into())
}

/// Beside a program in `PREFIX/bin` or `target/debug` comes `../lib/strongroom`. The cache serves a copy kept elsewhere.
/// An error lists the places that were tried.
fn find(file: &str, also_in: Option<PathBuf>) -> Result<PathBuf, String> {
    let installed = own_folder().as_deref().and_then(Path::parent).map(|prefix| prefix.join("lib/strongroom"));
    let folders = installed.into_iter().chain(also_in).chain(user_cache("guest").ok());
    let candidates = Vec::from_iter(folders.map(|folder| folder.join(file)));
    let places = || Vec::from_iter(candidates.iter().map(|path| path.display().to_string())).join(" or ");
    candidates.iter().find(|path| path.is_file()).cloned().ok_or_else(places)
}
