//! Writes a file, all or nothing. Until its last piece has come it has no name, so no tool sees it.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::future::BoxFuture;
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use serde_json::{Value, json};
use strongroom_protocol::{Check, Failure, random};
use tokio_util::task::AbortOnDropHandle;

use super::place::{Place, check_not_shielded, find};
use super::{Input, structured};
use crate::call::{Call, Session};
use crate::volumes::volume::Claim;
use crate::volumes::walk::path_to;

const MAX_UPLOADS_PER_CONNECTION: usize = 16;
const PAUSE_BETWEEN_PIECES: Duration = Duration::from_mins(5);

/// The connection's address, the volume and the path.
type Key = (usize, String, String);

/// The files whose next piece is awaited, each with the task that drops it if none comes.
#[derive(Default)]
pub(super) struct Uploads(Mutex<HashMap<Key, (Upload, AbortOnDropHandle<()>)>>);

struct Upload {
    file: File,
    size: u64,
    claim: Claim,
}

enum Step {
    Waiting(Upload),
    Storing(BoxFuture<'static, Result<(), Failure>>),
}

impl Uploads {
    fn waiting(&self) -> MutexGuard<'_, HashMap<Key, (Upload, AbortOnDropHandle<()>)>> {
        self.0.lock().expect("no panic holds the uploads")
    }

    fn keep(self: &Arc<Self>, key: Key, upload: Upload, session: Arc<Session>) -> Result<(), Failure> {
        let mut waiting = self.waiting();
        if waiting.keys().filter(|other| other.0 == key.0).count() >= MAX_UPLOADS_PER_CONNECTION {
            let message = format!("{MAX_UPLOADS_PER_CONNECTION} files wait for their next piece already; finish one");
            return Err(Failure::unavailable(Check::Volume, message));
        }
        let (this, expired) = (self.clone(), key.clone());
        let expiry = tokio::spawn(async move {
            let _ = tokio::time::timeout(PAUSE_BETWEEN_PIECES, session.closed.cancelled()).await;
            this.waiting().remove(&expired);
        });
        waiting.insert(key, (upload, AbortOnDropHandle::new(expiry)));
        Ok(())
    }
}

pub(super) async fn run(uploads: &Arc<Uploads>, call: &Call, place: Place, input: Input) -> Result<Value, Failure> {
    place.split()?;
    let Input { text, base64, more, offset, .. } = input;
    let volume = place.volume.clone();
    let key = (Arc::as_ptr(&call.session).addr(), volume.name.clone(), place.path.clone());
    let earlier = uploads.waiting().remove(&key).map(|(upload, _)| upload);
    let earlier = earlier.filter(|upload| upload.size == offset && Arc::ptr_eq(&upload.claim.0, &volume));
    if earlier.is_none() && offset > 0 {
        let message =
            format!("no file of {offset} bytes waits for its next piece at this path; send it again from offset 0");
        return Err(Failure::usage(Check::Input, message));
    }
    let (claim, path) = (volume.claim().await?, place.path.clone());
    let writing = volume.work(move |top| {
        let content = decode(text, base64)?;
        let mut upload = earlier.map_or_else(|| begin(top, &place, claim), Ok)?;
        upload.file.write_all(&content).map_err(|error| place.failure(error))?;
        upload.size += content.len() as u64;
        if place.volume.tree.is_full() {
            return Err(place.volume.full());
        }
        let size = upload.size;
        if more {
            return Ok((size, Step::Waiting(upload)));
        }
        finish(top, &place, &upload.file)?;
        drop(upload);
        // Begun here, so that a file is stored though its call is cancelled.
        Ok((size, Step::Storing(place.volume.commit())))
    });
    let (size, step) = writing.await?;
    match step {
        Step::Waiting(upload) => uploads.keep(key, upload, call.session.clone())?,
        Step::Storing(commit) => commit.await?,
    }
    Ok(structured(json!({ "volume": volume.name, "path": path, "size": size, "complete": !more })))
}

fn decode(text: Option<String>, base64: Option<String>) -> Result<Vec<u8>, Failure> {
    match (text, base64) {
        (Some(text), None) => Ok(text.into()),
        (None, Some(encoded)) => {
            let mut encoded = encoded.into_bytes();
            // The `base64` command breaks its lines.
            if memchr::memchr3(b'\n', b'\r', b' ', &encoded).is_some() {
                encoded.retain(|byte| !byte.is_ascii_whitespace());
            }
            encoded.resize(encoded.len().next_multiple_of(4), b'=');
            BASE64_STANDARD
                .decode(encoded)
                .map_err(|error| Failure::usage(Check::Input, format!("`base64` is not base64: {error}")))
        }
        _ => Err(Failure::usage(Check::Input, "give the content as either `text` or `base64`")),
    }
}

/// The paths of the folders above a file, from the top.
fn folders_above(place: &Place) -> impl DoubleEndedIterator<Item = &str> {
    [""].into_iter().chain(place.path.match_indices('/').map(|(at, _)| &place.path[..at]))
}

/// In the nearest folder that exists, which is on the same mount as the file will be.
fn begin(top: BorrowedFd<'_>, place: &Place, claim: Claim) -> Result<Upload, Failure> {
    let mut folders = folders_above(place).rev().map(|path| find(top, path, OFlags::DIRECTORY));
    let nearest = folders.find(|found| !matches!(found, Err(Errno::NOENT))).unwrap_or(Err(Errno::NOENT));
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = nearest.and_then(|folder| rustix::fs::openat(folder, ".", flags, Mode::from_raw_mode(0o644)));
    Ok(Upload { file: file.map_err(|error| place.failure(error))?.into(), size: 0, claim })
}

fn finish(top: BorrowedFd<'_>, place: &Place, file: &File) -> Result<(), Failure> {
    let (_, name) = place.split()?;
    let named = || {
        let folder = make_folders(top, place)?;
        check_not_shielded(&folder, name)?;
        if place.volume.is_local() {
            rustix::fs::fsync(file)?;
        }
        let link = |name: &str| rustix::fs::linkat(CWD, path_to(file), &folder, name, AtFlags::SYMLINK_FOLLOW);
        match link(name) {
            Err(Errno::EXIST) => {}
            linked => return linked,
        }
        if let Ok(old) = rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)
            && FileType::from_raw_mode(old.st_mode).is_file()
        {
            rustix::fs::fchmod(file, Mode::from_raw_mode(old.st_mode & 0o777))?;
        }
        let passing = format!(".strongroom-{:016x}", u64::from_le_bytes(random()));
        link(&passing)?;
        rustix::fs::renameat(&folder, &passing, &folder, name).inspect_err(|_| {
            let _ = rustix::fs::unlinkat(&folder, &passing, AtFlags::empty());
        })
    };
    named().map_err(|error| place.failure(error))
}

fn make_folders(top: BorrowedFd<'_>, place: &Place) -> rustix::io::Result<OwnedFd> {
    folders_above(place).skip(1).try_fold(find(top, "", OFlags::DIRECTORY)?, |above, path| {
        match find(top, path, OFlags::DIRECTORY) {
            Err(Errno::NOENT) => {}
            found => return found,
        }
        let name = path.rsplit_once('/').map_or(path, |(_, name)| name);
        match rustix::fs::mkdirat(above, name, Mode::from_raw_mode(0o755)) {
            Ok(()) | Err(Errno::EXIST) => find(top, path, OFlags::DIRECTORY),
            Err(error) => Err(error),
        }
    })
}
