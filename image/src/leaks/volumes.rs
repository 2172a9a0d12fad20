//! Keeps secrets out of a volume's first content, and out of what a local folder shows.

use std::path::{Path, PathBuf};

use strongroom_protocol::Failure;
use strongroom_protocol::deployment::Deployment;

use super::{Shelf, Values, names, search, spotting};
use crate::{Manifest, disk};

const MAX_BYTES: u64 = 1 << 20;
/// Where editors keep the configuration that a project was imported from.
const EDITORS: [&str; 3] = [".claude", ".cursor", ".vscode"];

/// Searches the archive of each volume's `from`.
pub(crate) fn check_seeds(
    manifest: &Manifest,
    deployment: &Deployment,
    values: &Values,
    shelf: &Shelf<'_>,
) -> Result<(), Failure> {
    for (name, declared) in &manifest.volumes {
        let built = deployment.volumes.get(name).and_then(|volume| volume.from.as_ref());
        let Some((source, digest)) = declared.from.as_ref().zip(built) else { continue };
        if let Some((name, leak)) = search(shelf, digest, super::Origin::Files, values)? {
            shelf.discard(digest);
            let file = if source.is_dir() { source.join(name) } else { source.clone() };
            return Err(declared.place.error(leak.of(file.display())));
        }
    }
    Ok(())
}

/// What stands at the top of this folder and holds a login or a declared secret's value.
pub(crate) fn credentials_in(folder: &Path, values: &Values) -> Vec<PathBuf> {
    let folders =
        [folder.to_owned()].into_iter().chain(EDITORS.iter().chain(&[".config"]).map(|name| folder.join(name)));
    let paths = folders.flat_map(|folder| folder.read_dir().into_iter().flatten().flatten()).map(|entry| entry.path());
    let holds_one = |path: &PathBuf| {
        let Ok(kind) = path.symlink_metadata().map(|file| file.file_type()) else { return false };
        if !kind.is_file() {
            return kind.is_dir() && names::is_left_out(path, true);
        }
        let is_suspect = names::is_left_out(path, false) || names::may_set_credentials(path);
        let contents = (is_suspect || !values.is_empty()).then(|| disk::read(path, MAX_BYTES).ok()).flatten();
        contents.is_some_and(|contents| {
            values.find(&contents).is_some()
                || is_suspect && String::from_utf8_lossy(&contents).lines().any(spotting::sets_credential)
        })
    };
    paths.filter(holds_one).collect()
}
