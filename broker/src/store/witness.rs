//! A file beside an SQLite store that says how far its log had come, so that an older copy put in its place is noticed.

use std::io::Write;
use std::path::{Path, PathBuf};

pub(super) fn path_beside(store: &Path) -> PathBuf {
    store.with_extension("witness")
}

pub(super) struct Witness(PathBuf);

impl Witness {
    pub(super) fn beside(store: &Path) -> Self {
        Self(path_beside(store))
    }

    pub(super) fn has_seen_past(&self, sequence: u64) -> bool {
        let seen = std::fs::read_to_string(&self.0).ok().and_then(|text| text.trim().parse::<u64>().ok());
        seen.is_some_and(|seen| seen > sequence)
    }

    /// The commit is on disk already, so a failure here must not read as its failure.
    pub(super) fn see(&self, sequence: u64) {
        let write = || -> std::io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(self.0.parent().unwrap_or(Path::new(".")))?;
            writeln!(file, "{sequence}")?;
            file.persist(&self.0)?;
            Ok(())
        };
        if let Err(error) = write() {
            tracing::warn!(%error, "cannot write {}", self.0.display());
        }
    }
}
