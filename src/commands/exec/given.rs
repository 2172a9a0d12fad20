//! The files that a program finds its secrets and its token in.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use strongroom_local::files;
use strongroom_protocol::Failure;

/// They are removed when this is dropped, so that none outlasts the program.
#[derive(Default)]
pub(super) struct Files(BTreeSet<PathBuf>);

impl Files {
    /// A reader sees the old contents or the new, and never a part.
    pub(super) fn write(&mut self, path: &Path, contents: &[u8]) -> Result<(), Failure> {
        files::replace(path, contents, 0o600)?;
        self.0.insert(path.into());
        Ok(())
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        self.0.iter().for_each(|path| drop(std::fs::remove_file(path)));
    }
}
