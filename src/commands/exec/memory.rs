//! File systems that are in memory.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use strongroom_protocol::{Check, Failure};
use tempfile::TempDir;

const TMPFS_MAGIC: u32 = 0x0102_1994;
const RAMFS_MAGIC: u32 = 0x8584_58f6;
const USUAL_PLACES: [&str; 2] = ["/run", "/dev/shm"];
const NOT_IN_A_NAME: &AsciiSet = &CONTROLS.add(b'/').add(b'%');

/// Whether files in `folder`, which need not exist yet, would be in memory.
pub(super) fn holds(folder: &Path) -> bool {
    let Ok(folder) = std::path::absolute(folder) else { return false };
    let nearest = folder.ancestors().find_map(|folder| rustix::fs::statfs(folder).ok());
    nearest.is_some_and(|system| matches!(system.f_type as u32, TMPFS_MAGIC | RAMFS_MAGIC))
}

/// A new folder that only this user can enter. It is removed when this is dropped.
pub(super) struct Folder(TempDir);

impl Folder {
    /// Never on a disk.
    pub(super) fn make() -> Result<Self, Failure> {
        let own = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).filter(|path| path.is_absolute());
        let mut builder = tempfile::Builder::new();
        builder.prefix("strongroom-").permissions(Permissions::from_mode(0o700));
        let places = own.into_iter().chain(USUAL_PLACES.map(PathBuf::from));
        let made = places.filter(|place| holds(place)).find_map(|place| builder.tempdir_in(place).ok());
        made.map(Self).ok_or_else(|| {
            let remedy = "mount one, and name it in XDG_RUNTIME_DIR";
            let message = format!("--secret-path needs a tmpfs that it can write, such as /run or /dev/shm; {remedy}");
            Failure::unavailable(Check::Runtime, message)
        })
    }

    pub(super) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(super) fn file_for(&self, secret: &str) -> PathBuf {
        self.path().join(utf8_percent_encode(secret, NOT_IN_A_NAME).to_string())
    }
}
