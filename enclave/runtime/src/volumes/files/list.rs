//! Lists a folder, a page at a time.

use std::os::fd::AsFd;
use std::sync::Arc;

use rustix::fs::{FileType, OFlags, Stat};
use serde_json::{Value, json};
use strongroom_gateway::Keyring;
use strongroom_protocol::Failure;
use strongroom_protocol::deployment::file_tools::MAX_LISTED;

use super::place::{Place, find};
use super::{Input, structured};
use crate::call::Call;
use crate::volumes::walk::{self, Found, Locked, Next};

const DEFAULT_LIMIT: usize = 500;
/// A page ends early once its paths take this much.
const MAX_PATHS_BYTES: usize = 512 << 10;

pub(super) async fn run(
    call: &Arc<Call>,
    keyrings: Vec<Arc<Keyring>>,
    place: Place,
    input: Input,
) -> Result<Value, Failure> {
    let (call, volume) = (call.clone(), place.volume.clone());
    // A count, and not a name: a name in it could not be masked.
    let passed = input.after.as_deref().map_or(Ok(0), str::parse::<usize>);
    let passed = passed.map_err(|_| place.fault("has no such page; give `after` the `next` of the listing before"))?;
    let (limit, recursive) = (input.limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LISTED), input.recursive.unwrap_or(true));
    let listing = volume.work(move |top| {
        let entry = |below: &[u8], stat: &Stat| {
            let separator: &[u8] = if place.path.is_empty() || below.is_empty() { b"" } else { b"/" };
            let mut path = [place.path.as_bytes(), separator, below].concat();
            keyrings.iter().for_each(|keyring| call.record_masked(&keyring.scrubber.scrub(&mut path)));
            describe(&path, stat)
        };
        let folder = find(top, &place.path, OFlags::empty()).map_err(|error| place.failure(error))?;
        let stat = rustix::fs::fstat(&folder).map_err(|error| place.failure(error))?;
        if !FileType::from_raw_mode(stat.st_mode).is_dir() {
            return Ok(structured(json!({ "volume": place.volume.name, "files": [entry(b"", &stat)] })));
        }
        let (mut files, mut seen, mut bytes, mut next) = (Vec::new(), 0, 0, None);
        let mut visit = |found: &Found<'_>| {
            if files.len() == limit || bytes > MAX_PATHS_BYTES || call.over.is_cancelled() {
                next = Some(seen.to_string());
                return Ok(Next::Stop);
            }
            if seen >= passed {
                files.push(entry(found.path, &found.stat));
                bytes += place.path.len() + found.path.len();
            }
            seen += 1usize;
            Ok(if recursive { Next::Enter } else { Next::Pass })
        };
        walk::walk(folder.as_fd(), Locked::Skip, &mut visit).map_err(|error| place.failure(error))?;
        let mut facts = json!({ "volume": place.volume.name, "files": files });
        if let Some(next) = next {
            facts["next"] = next.into();
        }
        Ok(structured(facts))
    });
    listing.await
}

fn describe(path: &[u8], stat: &Stat) -> Value {
    let (kind, size) = match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => ("file", stat.st_size),
        FileType::Directory => ("folder", 0),
        FileType::Symlink => ("link", 0),
        _ => ("other", 0),
    };
    json!({ "path": String::from_utf8_lossy(path), "type": kind, "size": size, "modified": stat.st_mtime })
}
