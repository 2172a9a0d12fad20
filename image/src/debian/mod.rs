//! Debian packages: resolved by apt against Debian's signed indexes, pinned in the lock, and fetched without root.

mod apt;
mod configure;
mod deb;
mod mirrors;
mod root;

use std::collections::BTreeSet;
use std::path::PathBuf;

use strongroom_protocol::Failure;

pub(crate) use configure::java_home;
pub(crate) use deb::{Part, read};
pub(crate) use root::{DEFAULT_SUITE, root_request, root_tree};

use crate::downloads;
use crate::lock::{Changes, Lock, Pin};

pub(crate) struct Request {
    /// Such as `trixie` or `bookworm-backports`. Its security updates are taken too.
    pub(crate) suite: String,
    pub(crate) packages: BTreeSet<String>,
    pub(crate) take: Take,
}

#[derive(Clone, Copy)]
pub(crate) enum Take {
    /// The packages and all that they depend on.
    Closure,
    /// The packages alone.
    Named,
    /// Those of the closure whose names start so, such as the kernel that a metapackage stands for.
    StartingWith(&'static str),
}

/// The packages' files, in the pins' order. The digest is all that is trusted, so apt is not needed.
pub(crate) fn fetch(pins: &[Pin]) -> Result<Vec<PathBuf>, Failure> {
    downloads::fetch(pins, mirrors::Mirrors::of_this_machine)
}

/// The first numbers of a package's version, such as `3.13`.
pub(crate) fn version_of(pins: &[Pin], name: &str, parts: usize) -> Option<String> {
    let version = &pins.iter().find(|pin| pin.name == name)?.version;
    Some(version.split(|c: char| !c.is_ascii_digit()).take(parts).collect::<Vec<_>>().join("."))
}

/// The lock's pins for this request, which are added if they are missing and the lock may change.
pub(crate) fn pin(lock: &mut Lock, request: &Request) -> Result<Vec<Pin>, Failure> {
    let names = request.packages.iter().map(String::as_str).collect::<Vec<_>>().join(" ");
    let taken = match request.take {
        Take::Closure => String::new(),
        Take::Named => " (alone)".into(),
        Take::StartingWith(prefix) => format!(" (only {prefix}*)"),
    };
    let refresh = lock.changes == Changes::Update;
    lock.packages(&format!("debian {}: {names}{taken}", request.suite), || apt::resolve(request, refresh))
}
