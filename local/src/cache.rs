//! Where a user's cached files live.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

/// A private folder of this name under `$STRONGROOM_CACHE`, `$XDG_CACHE_HOME/strongroom` or `~/.cache/strongroom`.
pub fn user_cache(name: &str) -> io::Result<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let folder = variable("STRONGROOM_CACHE")
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("strongroom")))
        .or_else(|| Some(std::env::home_dir()?.join(".cache/strongroom")))
        .ok_or_else(|| io::Error::other("there is no home folder; set STRONGROOM_CACHE to a folder for cached files"))?
        .join(name);
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(|error| {
        let message = format!("cannot make {}: {error}; set STRONGROOM_CACHE to a writable folder", folder.display());
        io::Error::new(error.kind(), message)
    })?;
    Ok(folder)
}
