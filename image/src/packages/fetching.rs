//! What running pip and running npm have in common.

use std::collections::BTreeMap;
use std::path::Path;

use strongroom_protocol::{Check, Digest, Failure};

pub(super) fn outside_the_registry(package: &str, dependency: &str) -> Failure {
    let fault = "is given by URL, git or path, so it cannot be pinned";
    let remedy = "use a version without it, or install the package in a folder or an image yourself";
    Failure::usage(Check::Package, format!("{package} needs `{dependency}`, which {fault}; {remedy}"))
}

pub(super) fn scratch_folder() -> Result<tempfile::TempDir, Failure> {
    tempfile::tempdir().map_err(|error| crate::disk::unwritable(&std::env::temp_dir(), error))
}

/// Moves a package manager's downloads into the cache, and returns their digests by file name.
pub(super) fn take_downloads(folder: &Path) -> Result<BTreeMap<String, Digest>, Failure> {
    let take = |entry: std::io::Result<std::fs::DirEntry>| {
        let entry = entry?;
        Ok((entry.file_name().to_string_lossy().into(), crate::downloads::store(std::fs::File::open(entry.path())?)?))
    };
    folder
        .read_dir()
        .and_then(|entries| entries.map(take).collect())
        .map_err(|error| Failure::unavailable(Check::Cache, error))
}
