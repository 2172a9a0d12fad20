//! Keeps private keys, credential files and the values of declared secrets out of a build, which the host can read.
//!
//! What is searched is the finished archive, so a file that changes meanwhile cannot slip past.

mod beside;
mod keys;
mod names;
mod shelf;
pub(crate) mod spotting;
mod values;
mod volumes;

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use strongroom_protocol::boot::files;
use strongroom_protocol::deployment::{self, Deployment, Root, wasm};
use strongroom_protocol::{Digest, Failure};

pub use beside::files_with_secrets;
pub(crate) use names::is_left_out;
pub(crate) use shelf::Shelf;
pub use values::Values;
pub(crate) use values::is_distinctive;
pub(crate) use volumes::{check_seeds, credentials_in};

use crate::archive::layers::squashfs::Found;
use crate::manifest::{self, Program, RootSource, Runs};
use crate::memo::Recipe;
use crate::{Manifest, disk};

const CHUNK_BYTES: u64 = 1 << 20;
/// A smaller archive is searched again sooner than its result is remembered.
const REMEMBERED_FROM_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
enum Leak {
    Key,
    Credentials,
    Value(String),
}

/// Where an archive comes from, which decides what in it counts as the owner's own.
#[derive(Clone, Copy, PartialEq, Serialize)]
enum Origin {
    Files,
    Root,
    Registry,
}

impl Leak {
    fn of(&self, what: impl std::fmt::Display) -> String {
        let instead = "take it out; a tool gets a credential through [secrets], with an upstream's `auth` or `reveal`";
        match self {
            Self::Key => format!("{what} is a private key or holds one, which the host could read; {instead}"),
            Self::Credentials => format!("{what} holds credentials, which the host could read; {instead}"),
            Self::Value(name) => {
                format!("{what} holds the value of secret `{name}`, which the host could read; {instead}")
            }
        }
    }
}

pub(crate) fn holds_key(text: &str) -> bool {
    keys::find_in_text(text.as_bytes()).is_some()
}

fn find_in_text(text: &[u8], values: &Values) -> Option<(usize, Leak)> {
    let value = values.find(text).map(|(offset, name)| (offset, Leak::Value(name.into())));
    value.or_else(|| Some((keys::find_in_text(text)?, Leak::Key)))
}

/// Comments count too, as the manifest is committed.
pub(crate) fn check_manifest(manifest: &Manifest, values: &Values) -> Result<(), Failure> {
    let text = disk::read(&manifest.path, manifest::MAX_BYTES).map_err(|error| manifest.error(error))?;
    let Some((offset, leak)) = find_in_text(&text, values) else { return Ok(()) };
    let line = 1 + text[..offset].iter().filter(|byte| **byte == b'\n').count();
    Err(manifest.error(leak.of(format_args!("line {line}"))))
}

/// For what reaches the deployment by way of an escape, a schema's file or a server's list of tools.
pub(crate) fn check_deployment(manifest: &Manifest, bytes: &[u8], values: &Values) -> Result<(), Failure> {
    find_in_text(bytes, values).map_or(Ok(()), |(_, leak)| Err(manifest.error(leak.of("the deployment"))))
}

/// Searches the archives that come of the owner's own files. Those from registries are public already.
pub(crate) fn check_program(
    declared: &Program,
    built: &deployment::Program,
    values: &Values,
    shelf: &Shelf<'_>,
) -> Result<(), Failure> {
    let root = match (&declared.root, &built.root) {
        (Some(RootSource::Folder(path) | RootSource::Oci { path, .. }), Root::Archive(digest)) => Some((path, digest)),
        _ => None,
    };
    // A registry's image has test keys wherever its maker put them, but may also be the owner's own.
    if let (Some(RootSource::Image(image)), Root::Archive(digest)) = (&declared.root, &built.root)
        && let Some((name, leak)) = search(shelf, digest, Origin::Registry, values)?
    {
        return Err(declared.place.error(leak.of(format_args!("/{name} of {image}"))));
    }
    let program = if let Runs::Wasm { path, .. } = &declared.runs { Some(path) } else { None };
    let own = [
        (root, Origin::Root),
        (declared.files.as_ref().zip(built.mounts.get("tool")), Origin::Files),
        (program.zip(built.mounts.get(wasm::PROGRAM.0)), Origin::Files),
    ];
    for (source, digest, origin) in own.into_iter().filter_map(|(pair, origin)| Some((pair?.0, pair?.1, origin))) {
        if let Some((name, leak)) = search(shelf, digest, origin, values)? {
            shelf.discard(digest);
            return Err(declared.place.error(leak.of(source.join(name).display())));
        }
    }
    Ok(())
}

/// For a push, which knows every value: Vault's, and those that were not set where the build was made.
pub fn check_build(manifest: &Manifest, folder: &Path, values: &Values) -> Result<(), Failure> {
    let path = folder.join(files::DEPLOYMENT);
    let bytes = disk::read(&path, deployment::MAX_BYTES as u64).map_err(|error| disk::unreadable(&path, error))?;
    check_manifest(manifest, values)?;
    check_deployment(manifest, &bytes, values)?;
    let deployment = Deployment::parse(&bytes).map_err(|error| disk::unreadable(&path, error))?;
    let shelf = Shelf::Build(folder, &deployment);
    for (name, built) in &deployment.programs {
        manifest.programs.get(name).map_or(Ok(()), |declared| check_program(declared, built, values, &shelf))?;
    }
    check_seeds(manifest, &deployment, values, &shelf)
}

/// The name of the file that has a leak, and the leak.
type Finding = Option<(String, Leak)>;

fn search(shelf: &Shelf<'_>, digest: &Digest, origin: Origin, values: &Values) -> Result<Finding, Failure> {
    let stored = shelf.files_of(digest)?;
    let search = || {
        let mut search = Search { origin, values, suspects: Vec::new(), installed: BTreeSet::new() };
        for file in stored.iter().flatten() {
            if let found @ Some(_) = file.find(|path, entry| search.look_at(path, entry))? {
                return Ok(found);
            }
        }
        Ok(search.suspects.into_iter().find(|(name, _)| !search.installed.contains(Path::new(name))))
    };
    let size: Option<u64> = stored.iter().map(|file| Some(file.as_ref()?.size)).sum();
    // A search that lacks a file says nothing of the next.
    if size.is_none_or(|size| size < REMEMBERED_FROM_BYTES) {
        return search();
    }
    Recipe::new(("leaks", digest, origin, values.digest)).remember(Option::is_none, search)
}

/// One pass over an archive.
struct Search<'a> {
    origin: Origin,
    values: &'a Values,
    /// These are leaks unless a package has `installed` them.
    suspects: Vec<(String, Leak)>,
    installed: BTreeSet<PathBuf>,
}

impl Search<'_> {
    fn look_at(&mut self, path: &Path, entry: Found<'_>) -> io::Result<Finding> {
        let Self { origin, values, .. } = *self;
        let name = path.to_string_lossy().into_owned();
        let target = if let Found::Link(target) = &entry { target.as_os_str().as_bytes() } else { &[] };
        if let Some((_, secret)) = values.find(name.as_bytes()).or_else(|| values.find(target)) {
            return Ok(Some((String::new(), Leak::Value(secret.into()))));
        }
        let Found::File(contents) = entry else { return Ok(None) };
        let is_own = origin != Origin::Registry && !names::is_of_a_package(path, origin == Origin::Root);
        let mut chunk = Vec::new();
        (&mut *contents).take(CHUNK_BYTES).read_to_end(&mut chunk)?;
        if is_own {
            self.installed.extend(recorded(path, &chunk));
        }
        match search_file(path, chunk, contents, is_own, values)? {
            Some(leak @ Leak::Value(_)) => return Ok(Some((name, leak))),
            Some(leak) => self.suspects.push((name, leak)),
            None => {}
        }
        Ok(None)
    }
}

/// The files that a wheel's `RECORD` lists. `pip install --target` puts them in a folder of any name.
fn recorded(path: &Path, contents: &[u8]) -> Vec<PathBuf> {
    let info = path.parent().filter(|info| path.ends_with("RECORD") && info.extension() == Some("dist-info".as_ref()));
    let Some(folder) = info.and_then(Path::parent) else { return Vec::new() };
    String::from_utf8_lossy(contents).lines().filter_map(|line| Some(folder.join(line.split_once(',')?.0))).collect()
}

/// `chunk` is the start of the file. A package's file is searched only for values.
fn search_file(
    path: &Path,
    mut chunk: Vec<u8>,
    mut rest: impl Read,
    is_own: bool,
    values: &Values,
) -> io::Result<Option<Leak>> {
    // Libraries of cryptography hold keys for their self-tests.
    let may_hold_keys = is_own && !chunk.starts_with(b"\x7fELF");
    let mut suspected = None;
    if may_hold_keys && keys::is_key_file(path, &chunk) {
        suspected = Some(Leak::Key);
    } else if may_hold_keys && holds_credentials(path, &chunk) {
        suspected = Some(Leak::Credentials);
    }
    let overlap = values.longest().max(2 * keys::REACH_BYTES);
    loop {
        if let Some((_, name)) = values.find(&chunk) {
            return Ok(Some(Leak::Value(name.into())));
        }
        if may_hold_keys && suspected.is_none() && keys::find_in_text(&chunk).is_some() {
            suspected = Some(Leak::Key);
        }
        chunk.drain(..chunk.len().saturating_sub(overlap));
        if rest.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)? == 0 {
            return Ok(suspected);
        }
    }
}

fn holds_credentials(path: &Path, contents: &[u8]) -> bool {
    let sets_one = || String::from_utf8_lossy(contents).lines().any(spotting::sets_credential);
    names::is_credential_file(path) || names::may_set_credentials(path) && sets_one()
}
