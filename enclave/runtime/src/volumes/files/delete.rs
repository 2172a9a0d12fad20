//! Deletes a file, a link or a folder.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{AtFlags, FileType, OFlags};
use rustix::io::Errno;
use serde_json::{Value, json};
use strongroom_protocol::Failure;

use super::place::{Place, check_not_shielded, find};
use super::structured;
use crate::volumes::walk::{self, MAX_DEPTH, Unlocked};

/// Bounds the work against a tool that makes files as fast as they go.
const MAX_DELETED: u64 = 1 << 21;

pub(super) async fn run(place: Place, recursive: bool) -> Result<Value, Failure> {
    let (volume, path) = (place.volume.clone(), place.path.clone());
    let deleting = volume.work(move |top| {
        let mut deletion = Deletion { recursive, may_unlock: !place.volume.is_local(), count: 0 };
        let deleted = place.split().and_then(|(folder, name)| {
            let mut delete = || deletion.remove(find(top, folder, OFlags::DIRECTORY)?.as_fd(), &CString::new(name)?, 0);
            delete().map_err(|error| place.failure(error))
        });
        place.volume.recount();
        // Also after a failure, which may have come half way.
        (deleted.map(|()| deletion.count), place.volume.commit())
    });
    let (deleted, commit) = deleting.await;
    commit.await?;
    Ok(structured(json!({ "volume": volume.name, "path": path, "deleted": deleted? })))
}

struct Deletion {
    recursive: bool,
    /// The modes of a user's own folders are left alone.
    may_unlock: bool,
    count: u64,
}

impl Deletion {
    fn remove(&mut self, folder: BorrowedFd<'_>, name: &CStr, depth: usize) -> io::Result<()> {
        if depth > MAX_DEPTH || self.count > MAX_DELETED {
            return Err(Errno::NAMETOOLONG.into());
        }
        check_not_shielded(folder, name)?;
        let inner = walk::pin(folder, name, FileType::Directory)?;
        if let Some((inner, _)) = inner.as_ref().filter(|_| self.recursive) {
            let _unlocked = self.may_unlock.then(|| Unlocked::new(inner.as_fd(), 0o700)).transpose()?;
            walk::names_in(inner.as_fd())?.iter().try_for_each(|name| self.remove(inner.as_fd(), name, depth + 1))?;
        }
        self.count += 1;
        match rustix::fs::unlinkat(folder, name, if inner.is_some() { AtFlags::REMOVEDIR } else { AtFlags::empty() }) {
            Err(Errno::NOENT) if depth > 0 => Ok(()),
            removed => Ok(removed?),
        }
    }
}
