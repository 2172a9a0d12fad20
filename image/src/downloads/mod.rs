//! Pinned files, kept in the user's cache under their digests.

mod mirror;
mod workers;

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use strongroom_protocol::{Check, Digest, Failure};

use crate::disk;
use crate::lock::Pin;
pub(crate) use mirror::{Mirror, cause_of, client, fetch};
pub(crate) use workers::{apart, side_by_side};

const MAX_BYTES: u64 = 4 << 30;

pub(crate) fn path(digest: &Digest) -> Result<PathBuf, Failure> {
    Ok(disk::cache("downloads")?.join(digest.to_string()))
}

/// Whether the cache holds it undamaged.
pub(crate) fn has(digest: &Digest) -> bool {
    let file = path(digest).ok().and_then(|path| File::open(path).ok());
    file.and_then(|file| Digest::of_reader(file).ok()) == Some(*digest)
}

pub(crate) fn missing(pins: &[Pin]) -> Vec<&Pin> {
    pins.iter().filter(|pin| !has(&pin.sha256)).collect()
}

pub(crate) fn store(contents: impl Read) -> io::Result<Digest> {
    let folder = disk::cache("downloads").map_err(io::Error::other)?;
    let mut staged = disk::staged_in(&folder)?;
    if io::copy(&mut contents.take(MAX_BYTES + 1), &mut staged)? > MAX_BYTES {
        return Err(io::Error::other(format!("it is larger than the limit of {} GiB", MAX_BYTES >> 30)));
    }
    let digest = Digest::of_reader(File::open(staged.path())?)?;
    disk::keep(staged, &folder.join(digest.to_string()))?;
    Ok(digest)
}

pub(crate) fn mismatch(pin: &Pin) -> Failure {
    let Pin { name, version, sha256, .. } = pin;
    let remedy = "do not use it until you know why, then run `strongroom lock --update`";
    Failure::refused(
        Check::Lock,
        format!("{name} {version} no longer has the digest {sha256} that the lock pins; {remedy}"),
    )
}

/// For a package that arrived whole and cannot be unpacked.
pub(crate) fn malformed(pin: &Pin, cause: impl ToString) -> Failure {
    Failure::usage(Check::Package, format!("cannot unpack {} {}: {}", pin.name, pin.version, cause.to_string()))
}
