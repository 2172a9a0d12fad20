//! A file outside the store that says how far its log had come, so that an older copy put in its place is noticed.

use std::cell::Cell;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::Location;

pub(super) fn path_beside(store: &Path) -> PathBuf {
    store.with_extension("witness")
}

pub(super) struct Witness {
    path: PathBuf,
    has_warned: Cell<bool>,
}

impl Witness {
    pub(super) fn of(location: &Location) -> Option<Self> {
        let path = match location {
            Location::Memory => return None,
            Location::Sqlite(path) => path_beside(path),
            Location::Postgres { witness, .. } => witness.clone(),
        };
        Some(Self { path, has_warned: Cell::new(false) })
    }

    pub(super) fn has_seen_past(&self, sequence: u64) -> bool {
        let seen = std::fs::read_to_string(&self.path).ok().and_then(|text| text.trim().parse::<u64>().ok());
        seen.is_some_and(|seen| seen > sequence)
    }

    /// The commit is on disk already, so a failure here must not read as its failure.
    pub(super) fn see(&self, sequence: u64) {
        let write = || -> std::io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(self.path.parent().unwrap_or(Path::new(".")))?;
            writeln!(file, "{sequence}")?;
            // Or a power cut could leave the new name on an empty file.
            file.as_file().sync_data()?;
            file.persist(&self.path)?;
            Ok(())
        };
        if let Err(error) = write()
            && !self.has_warned.replace(true)
        {
            let remedy = "after restoring the store by other means than `broker restore`, run `strongroom broker hold`";
            tracing::warn!(%error, "cannot write {}; {remedy}", self.path.display());
        }
    }
}
