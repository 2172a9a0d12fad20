//! File access with limits, and errors that name the path.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) use strongroom_local::files::{read_all, unreadable, unwritable, without_bom};
use strongroom_local::user_cache;
use strongroom_protocol::{Check, Failure};
use tempfile::NamedTempFile;

pub(crate) const MAX_KEY_BYTES: u64 = 16 << 10;
/// Time for whoever has made a temporary file to lock it.
const GRACE: Duration = Duration::from_mins(1);

pub(crate) fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    read_all(File::open(path)?, limit)
}

/// A file to fill and then rename into place beside `path`, so that no reader sees half of it.
pub(crate) fn staged(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    tempfile::Builder::new().permissions(Permissions::from_mode(0o644)).tempfile_in(folder)
}

/// As [`staged`], in a folder that is ours alone. It also clears away what interrupted builds have left there.
pub(crate) fn staged_in(folder: &Path) -> io::Result<NamedTempFile> {
    sweep(folder, ".tmp");
    let file = staged(&folder.join("new"))?;
    file.as_file().lock()?;
    Ok(file)
}

/// Removes the temporary files and folders with this prefix whose makers have gone, and so hold no lock on them.
pub fn sweep(folder: &Path, prefix: &str) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let is_old = || {
            entry
                .metadata()
                .and_then(|file| file.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > GRACE))
        };
        let is_free = || File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok());
        if entry.file_name().to_string_lossy().starts_with(prefix) && is_old() && is_free() {
            discard(&entry.path());
        }
    }
}

/// Removes whatever stands at a path of ours. If that fails, so does the next write to it, which reports why.
pub(crate) fn discard(path: &Path) {
    let _ = std::fs::remove_file(path).or_else(|_| std::fs::remove_dir_all(path));
}

/// Gives a staged file its name in the cache, even where damage has put a folder there.
pub(crate) fn keep(staged: NamedTempFile, path: &Path) -> io::Result<()> {
    if path.is_dir() {
        discard(path);
    }
    staged.persist(path)?.unlock()
}

/// Does not wait for the disk: what is written this way can be made again.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> Result<(), Failure> {
    write(path, bytes, |_| Ok(())).map_err(|error| unwritable(path, error))
}

pub(crate) fn replace_durably(path: &Path, bytes: &[u8]) -> Result<(), Failure> {
    write(path, bytes, File::sync_all).map_err(|error| unwritable(path, error))
}

fn write(path: &Path, bytes: &[u8], settle: fn(&File) -> io::Result<()>) -> io::Result<()> {
    let mut file = staged(path)?;
    file.write_all(bytes)?;
    settle(file.as_file())?;
    file.persist(path)?;
    Ok(())
}

pub(crate) fn cache(name: &str) -> Result<PathBuf, Failure> {
    let made = user_cache(name).or_else(|_| {
        // Damage may have left a file in the folder's place.
        let _ = std::fs::remove_file(user_cache("")?.join(name));
        user_cache(name)
    });
    made.map_err(|error| Failure::unavailable(Check::Cache, error))
}
