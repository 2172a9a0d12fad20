//! Where this user's lasting state is kept.

use std::path::PathBuf;

/// `None` without a home folder.
pub fn state_folder() -> Option<PathBuf> {
    let given = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(given.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("strongroom"))
}
