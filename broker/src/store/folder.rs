//! A store in a folder, with its key beside it, which the brokers of several local stacks may have open at once.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use strongroom_local::files;
use strongroom_protocol::{Check, Failure};
use zeroize::Zeroizing;

use super::{Location, StorageKey, StorageKeys, Store, StoreSettings};

const MAX_KEY_BYTES: usize = 1024;

impl Store {
    /// Makes it if it is not there. `file` is the database.
    pub(crate) async fn open_shared(file: &Path) -> Result<Self, Failure> {
        let file = file.to_owned();
        let made = tokio::task::spawn_blocking(move || make(&file)).await;
        let (settings, _lock) = made.map_err(|error| Failure::unavailable(Check::Store, error))??;
        Ok(Self::open(settings, true).await?)
    }
}

/// Under a lock, as SQLite does not wait for another process that is setting up the same file.
fn make(file: &Path) -> Result<(StoreSettings, File), Failure> {
    let folder = files::folder_of(file);
    let locked = DirBuilder::new().recursive(true).mode(0o700).create(folder).and_then(|()| {
        let lock = File::create(folder.join("lock"))?;
        lock.lock().map(|()| lock)
    });
    let lock = locked.map_err(|error| files::unwritable(folder, error))?;
    let path = folder.join("storage.key");
    if !path.exists() {
        files::create(&path, StorageKey::generate().expose_hex().as_bytes(), 0o600)?;
    }
    let settings = || {
        let key = StorageKey::from_file_bytes(&Zeroizing::new(files::read(&path, MAX_KEY_BYTES)?));
        let damaged =
            || files::unreadable(&path, "it is damaged; put it back, or remove its folder and lose what that holds");
        let keys = StorageKeys { current: key.ok_or_else(damaged)?, others: Vec::new() };
        Ok::<_, Failure>(StoreSettings { location: Location::Sqlite(file.into()), keys })
    };
    super::create(settings()?, true)?;
    Ok((settings()?, lock))
}
