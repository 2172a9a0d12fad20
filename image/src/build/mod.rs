//! From a manifest to the folder that a launcher starts.

mod deployment;
mod file_systems;
mod inputs;
mod install;
mod pinning;
mod process;
mod servers;
mod staleness;
mod trial;
mod volumes;
mod wasm;

use std::collections::BTreeMap;
use std::path::Path;

use strongroom_protocol::boot::{BootSettings, Mode, Reference, files};
use strongroom_protocol::{Digest, Failure, PublicKey};

use crate::lock::{Changes, Lock};
use crate::output::Output;
use crate::{Manifest, Sandboxes, archive, guest, leaks};
pub use inputs::inputs;
pub use pinning::{Locked, lock};
pub use staleness::changed_since;

pub struct Request<'a> {
    pub mode: Mode,
    pub out: &'a Path,
    pub parties: Parties,
    pub sandboxes: &'a dyn Sandboxes,
    /// Refuse, where the lock would have to change.
    pub locked: bool,
    /// Nobody edits or ships the folder, so its archives may be hard links into the cache, and a server that
    /// fails may be left out.
    pub private: bool,
}

/// Whom the enclave will talk to, beside the manifest's callers.
pub struct Parties {
    pub broker_addresses: Vec<String>,
    pub broker_keys: Vec<PublicKey>,
    /// A caller with every tool.
    pub local_caller: Option<PublicKey>,
}

/// One run over a manifest's programs.
struct Builder<'a> {
    manifest: &'a Manifest,
    sandboxes: &'a dyn Sandboxes,
    lock: Lock,
    mode: Mode,
    out: Option<&'a Path>,
    secrets: leaks::Values,
    /// The first content that volumes take from images, by their names.
    seeds: BTreeMap<String, Digest>,
}

impl<'a> Builder<'a> {
    fn new(manifest: &'a Manifest, sandboxes: &'a dyn Sandboxes, changes: Changes) -> Result<Self, Failure> {
        let secrets = leaks::Values::at_hand(manifest);
        leaks::check_manifest(manifest, &secrets)?;
        Ok(Self {
            manifest,
            sandboxes,
            lock: Lock::open(manifest, changes)?,
            mode: Mode::Process,
            out: None,
            secrets,
            seeds: BTreeMap::new(),
        })
    }
}

/// Tries once more if the cache was at fault.
fn mending<T>(attempt: impl Fn() -> Result<T, Failure>) -> Result<T, Failure> {
    match attempt() {
        Err(failure) if archive::mended_after(&failure) => attempt(),
        result => result,
    }
}

pub fn build(manifest: &Manifest, request: &Request) -> Result<Reference, Failure> {
    mending(|| build_once(manifest, request))
}

fn build_once(manifest: &Manifest, request: &Request) -> Result<Reference, Failure> {
    guest::check(manifest, request.mode)?;
    let declared = staleness::declared(manifest)?;
    let builder = Builder::new(manifest, request.sandboxes, if request.locked { Changes::None } else { Changes::Add })?;
    let mut builder = Builder { mode: request.mode, out: Some(request.out), ..builder };
    let mut deployment = deployment::assemble(&mut builder, &request.parties)?;
    servers::LeftOut::check(&deployment.left_out, request.private)?;
    // Only a machine's real root can mount layers.
    if request.mode != Mode::Process {
        archive::layers::compress(&mut deployment)?;
    }
    let bytes = deployment.to_bytes();
    if bytes.len() > strongroom_protocol::deployment::MAX_BYTES {
        let limit = strongroom_protocol::deployment::MAX_BYTES;
        return Err(manifest.error(format!("the deployment would be larger than the limit of {limit} bytes")));
    }
    leaks::check_deployment(manifest, &bytes, &builder.secrets)?;
    let settings = BootSettings {
        deployment: Digest::of(&bytes),
        mode: request.mode,
        platform: manifest.machine.platform,
        tpm: manifest.machine.tpm,
    };
    let mut output = Output::open(request.out)?;
    output.write(files::DEPLOYMENT, &bytes)?;
    output.set_archives(&deployment, request.mode, request.private)?;
    let reference = match request.mode {
        Mode::Process => process::build(manifest, settings, &output)?,
        Mode::Vm | Mode::Hardware => guest::build(manifest, &mut builder.lock, settings, &output)?,
    };
    builder.lock.save()?;
    output.write(staleness::DECLARED, &declared)?;
    // Last, so that a folder with a reference is whole.
    output.write(files::REFERENCE, &serde_json::to_vec_pretty(&reference).expect("a reference can be encoded"))?;
    Ok(reference)
}
