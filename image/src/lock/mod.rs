//! `strongroom.lock`: what the manifest names, by digest. It holds no registry's address, so any mirror can serve it.

mod differences;
mod listings;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use strongroom_protocol::{Check, Digest, Failure, from_versioned_json};

use crate::{Manifest, disk};
use listings::Listing;

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 32 << 20;

/// One file from a registry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pin {
    pub(crate) name: String,
    pub(crate) version: String,
    /// Debian and conda-forge: its path on a mirror. npm: its folder under `node_modules`. PyPI: the file's name,
    /// behind `SOURCE/` for a wheel that only builds that source distribution.
    pub(crate) file: String,
    pub(crate) sha256: Digest,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    version: u32,
    /// By request, written as `registry target: what was asked for`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    packages: BTreeMap<String, Vec<Pin>>,
    /// The version that serves a request which the interpreter of its target does not fit.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    runtimes: BTreeMap<String, String>,
    /// Container images: a saved one by its path in the manifest, and a registry's as `image NAME`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    images: BTreeMap<String, Digest>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    servers: BTreeMap<String, Listing>,
}

/// How much of the lock a command may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Changes {
    None,
    /// Pin what is new in the manifest.
    Add,
    /// Also accept what images and servers now hold.
    Review,
    /// Also take the newest packages.
    Update,
}

#[derive(Clone)]
pub(crate) struct Lock {
    path: PathBuf,
    pub(crate) changes: Changes,
    before: Option<Stored>,
    now: Stored,
    /// What this run has asked for, which it neither resolves twice nor prunes.
    asked: Stored,
}

pub(crate) fn path_of(manifest: &Manifest) -> PathBuf {
    manifest.path.with_extension("lock")
}

impl Lock {
    pub(crate) fn open(manifest: &Manifest, changes: Changes) -> Result<Self, Failure> {
        let path = path_of(manifest);
        let damaged = |cause: String| {
            let remedy = "restore it, or delete it and run `strongroom lock`";
            Failure::usage(Check::Lock, format!("{}; {remedy}", disk::unreadable(&path, cause)))
        };
        let before: Option<Stored> = match disk::read(&path, MAX_BYTES) {
            Ok(bytes) => Some(from_versioned_json(&bytes, VERSION).map_err(|error| damaged(error.to_string()))?),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(damaged(error.to_string())),
        };
        let now = before.clone().unwrap_or(Stored { version: VERSION, ..Stored::default() });
        Ok(Self { path, changes, before, now, asked: Stored::default() })
    }

    /// What this run would keep.
    fn standing(&self) -> &Stored {
        if self.changes == Changes::Update { &self.asked } else { &self.now }
    }

    pub(crate) fn pinned(&self, request: &str) -> Option<&Vec<Pin>> {
        self.standing().packages.get(request)
    }

    pub(crate) fn packages(
        &mut self,
        request: &str,
        resolve: impl FnOnce() -> Result<Vec<Pin>, Failure>,
    ) -> Result<Vec<Pin>, Failure> {
        let pins = match self.pinned(request) {
            Some(pins) => pins.clone(),
            None => {
                self.may_add(request)?;
                resolve()?.into_iter().collect::<BTreeSet<_>>().into_iter().collect()
            }
        };
        self.now.packages.insert(request.into(), pins.clone());
        self.asked.packages.insert(request.into(), pins.clone());
        Ok(pins)
    }

    /// The pins of the same request for another interpreter, if there are any.
    pub(crate) fn for_another_target(&self, request: &str) -> Vec<Pin> {
        self.standing()
            .packages
            .iter()
            .find(|(key, _)| same_request(key, request))
            .map(|(_, pins)| pins.clone())
            .unwrap_or_default()
    }

    pub(crate) fn runtime_for(&self, request: &str) -> Option<&String> {
        self.standing().runtimes.get(request)
    }

    pub(crate) fn set_runtime(&mut self, request: &str, version: &str) {
        self.now.runtimes.insert(request.into(), version.into());
        self.asked.runtimes.insert(request.into(), version.into());
    }

    /// The digest that an image's name stood for when it was pinned. As with packages, only an update asks again.
    pub(crate) fn tag(&mut self, name: &str, ask: impl FnOnce() -> Result<Digest, Failure>) -> Result<Digest, Failure> {
        let key = format!("image {name}");
        let digest = match self.standing().images.get(&key) {
            Some(digest) => *digest,
            None => self.may_add(&key).and_then(|()| ask())?,
        };
        self.now.images.insert(key.clone(), digest);
        self.asked.images.insert(key, digest);
        Ok(digest)
    }

    pub(crate) fn image(&mut self, name: &str, actual: Digest) -> Result<(), Failure> {
        match self.now.images.get(name) {
            None => self.may_add(name)?,
            Some(pinned) if *pinned != actual && self.changes < Changes::Review => {
                let lock = self.path.display();
                let remedy = "if you meant to change it, run `strongroom lock`";
                return Err(Failure::refused(
                    Check::Lock,
                    format!("{name} is {actual}, and {lock} pins {pinned}; {remedy}"),
                ));
            }
            Some(_) => {}
        }
        self.now.images.insert(name.into(), actual);
        self.asked.images.insert(name.into(), actual);
        Ok(())
    }

    pub(crate) fn may_add(&self, what: &str) -> Result<(), Failure> {
        if self.changes == Changes::None {
            let lock = self.path.display();
            return Err(Failure::refused(Check::Lock, format!("{lock} does not pin `{what}`; run `strongroom lock`")));
        }
        Ok(())
    }

    /// Drops what the manifest no longer names. Pins of the same request for another target, such as a colleague's
    /// Python, stay. So do Debian's and the runtimes, unless this run has asked for all that guests need.
    pub(crate) fn prune(&mut self, covered_guests: bool) {
        let for_others = |key: &str| {
            self.changes < Changes::Update && self.asked.packages.keys().any(|asked| same_request(key, asked))
        };
        self.now.runtimes.retain(|key, _| self.asked.runtimes.contains_key(key) || for_others(key));
        let is_chosen = |key: &str| self.now.runtimes.values().any(|chosen| key == runtime_request("python", chosen));
        let wanted = |key: &str| match key.split([' ', ':']).next() {
            _ if self.asked.packages.contains_key(key) => true,
            Some("debian") => !covered_guests,
            Some("conda-forge") => !covered_guests || is_chosen(key),
            _ => for_others(key),
        };
        self.now.packages.retain(|key, _| wanted(key));
        self.now.images.retain(|key, _| self.asked.images.contains_key(key));
        self.now.servers.retain(|key, _| self.asked.servers.contains_key(key));
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn differences(&self) -> Vec<String> {
        differences::between(self.before.as_ref().unwrap_or(&Stored::default()), &self.now)
    }

    /// Writes the file if it changed. A project that pins nothing gets one only from `strongroom lock`.
    pub(crate) fn save(&self) -> Result<(), Failure> {
        let is_empty = self.now == Stored { version: VERSION, ..Stored::default() };
        if self.before.as_ref().map_or(is_empty && self.changes < Changes::Review, |before| *before == self.now) {
            return Ok(());
        }
        let text = serde_json::to_string_pretty(&self.now).expect("a lock can be encoded") + "\n";
        disk::replace_durably(&self.path, text.as_bytes())
    }
}

/// The key of an interpreter's pins.
pub(crate) fn runtime_request(package: &str, version: &str) -> String {
    format!("conda-forge: {package} {version}")
}

/// Whether two keys ask one registry for the same, whatever their targets.
fn same_request(a: &str, b: &str) -> bool {
    let parts = |key| (str::split(key, [' ', ':']).next(), str::split_once(key, ": ").map(|(_, request)| request));
    parts(a) == parts(b)
}
