//! Goes through a tree that tools control, and may be changing. It follows no link, and opens no pipe.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

/// Each level holds a descriptor while it is walked.
pub(super) const MAX_DEPTH: usize = 256;
/// Within Linux's limit, with room for a temporary name.
pub(super) const MAX_PATH_BYTES: usize = 4000;
/// No volume in memory has as many.
const MAX_NAMES_IN_FOLDER: usize = 1 << 21;

pub(super) struct Found<'a> {
    pub(super) folder: BorrowedFd<'a>,
    pub(super) name: &'a CStr,
    /// From where the walk began.
    pub(super) path: &'a [u8],
    /// 0 for what lies there.
    pub(super) depth: usize,
    pub(super) stat: Stat,
}

impl Found<'_> {
    pub(super) fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    pub(super) fn is_too_deep(&self) -> bool {
        self.depth >= MAX_DEPTH || self.path.len() > MAX_PATH_BYTES
    }
}

pub(super) enum Next {
    /// Into it, if it is a folder and not too deep.
    Enter,
    Pass,
    Stop,
}

/// What to do about a folder whose mode shuts its owner out.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Locked {
    Skip,
    /// Its mode is changed for as long as it is read.
    Open,
}

type Visit<'a> = dyn FnMut(&Found<'_>) -> io::Result<Next> + 'a;

/// Visits a folder before what it holds, and names in the order of their bytes. What goes meanwhile is passed over.
pub(super) fn walk(top: BorrowedFd<'_>, locked: Locked, visit: &mut Visit<'_>) -> io::Result<()> {
    Walk { locked, visit, path: Vec::new() }.enter(top, 0).map(drop)
}

struct Walk<'a, 'b> {
    locked: Locked,
    visit: &'a mut Visit<'b>,
    path: Vec<u8>,
}

impl Walk<'_, '_> {
    /// False if the walk is to stop.
    fn enter(&mut self, folder: BorrowedFd<'_>, depth: usize) -> io::Result<bool> {
        let _unlocked = (self.locked == Locked::Open).then(|| Unlocked::new(folder, 0o500)).transpose()?;
        let names = match names_in(folder) {
            Err(Errno::ACCESS) if self.locked == Locked::Skip => return Ok(true),
            Err(Errno::NOENT) => return Ok(true),
            names => names?,
        };
        let above = self.path.len();
        for name in &names {
            let stat = match rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => continue,
                stat => stat?,
            };
            self.path.truncate(above);
            self.path.extend((depth > 0).then_some(b'/'));
            self.path.extend_from_slice(name.as_bytes());
            let found = Found { folder, name, path: &self.path, depth, stat };
            match (self.visit)(&found)? {
                Next::Stop => return Ok(false),
                Next::Enter if found.kind().is_dir() && !found.is_too_deep() => {
                    if let Some((inner, _)) = pin(folder, name, FileType::Directory)?
                        && !self.enter(inner.as_fd(), depth + 1)?
                    {
                        return Ok(false);
                    }
                }
                Next::Enter | Next::Pass => {}
            }
        }
        Ok(true)
    }
}

pub(super) fn names_in(folder: BorrowedFd<'_>) -> rustix::io::Result<Vec<CString>> {
    let opened = rustix::fs::openat(folder, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    let mut names = Vec::new();
    for entry in Dir::new(opened)? {
        let entry = entry?;
        if !matches!(entry.file_name().to_bytes(), b"." | b"..") {
            names.push(entry.file_name().to_owned());
        }
        if names.len() > MAX_NAMES_IN_FOLDER {
            return Err(Errno::OVERFLOW);
        }
    }
    names.sort_unstable();
    // A name that is replaced meanwhile may be listed twice.
    names.dedup();
    Ok(names)
}

/// A handle on what has this name now, if it is of this kind. It opens nothing, and stays true whatever is renamed.
pub(super) fn pin(folder: BorrowedFd<'_>, name: &CStr, kind: FileType) -> io::Result<Option<(OwnedFd, Stat)>> {
    let handle =
        match rustix::fs::openat(folder, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()) {
            Err(Errno::NOENT) => return Ok(None),
            handle => handle?,
        };
    let stat = rustix::fs::fstat(&handle)?;
    Ok((FileType::from_raw_mode(stat.st_mode) == kind).then_some((handle, stat)))
}

/// A path that leads to this very file.
pub(super) fn path_to(handle: impl AsFd) -> String {
    format!("/proc/self/fd/{}", handle.as_fd().as_raw_fd())
}

/// Opens a pinned file. It does not wait for a tool that holds a lease on it.
pub(super) fn read(handle: impl AsFd) -> io::Result<std::fs::File> {
    Ok(rustix::fs::open(path_to(handle), OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// Gives a pinned file's owner rights that its mode lacks, until this is dropped.
pub(super) struct Unlocked<'a> {
    handle: BorrowedFd<'a>,
    before: u32,
    now: u32,
}

impl<'a> Unlocked<'a> {
    pub(super) fn new(handle: BorrowedFd<'a>, rights: u32) -> io::Result<Self> {
        let before = rustix::fs::fstat(handle)?.st_mode;
        if before & rights != rights {
            rustix::fs::chmod(path_to(handle), Mode::from_raw_mode(before | rights))?;
        }
        Ok(Self { handle, before, now: before | rights })
    }
}

impl Drop for Unlocked<'_> {
    fn drop(&mut self) {
        // A mode that a tool has set meanwhile stands.
        if self.before != self.now && rustix::fs::fstat(self.handle).is_ok_and(|stat| stat.st_mode == self.now) {
            let _ = rustix::fs::chmod(path_to(self.handle), Mode::from_raw_mode(self.before));
        }
    }
}
