//! Tells cheaply whether a build would read the same files as before.

use strongroom_protocol::Digest;

use super::file_systems::LEFT_OUT_OF_FILES;
use crate::archive::{self, Leave};
use crate::memo::Recipe;
use crate::{Manifest, lock};

/// Stands for the manifest, its lock and all that it names. `None` where that cannot be told: a folder is unreadable,
/// or a file has changed so recently that it could change again unseen.
pub fn inputs(manifest: &Manifest) -> Option<Digest> {
    let mut recipe = Recipe::new("inputs");
    for path in [&manifest.path, &lock::path_of(manifest)].into_iter().chain(&manifest.named) {
        match path.metadata() {
            Ok(folder) if folder.is_dir() => {
                let is_root = manifest.programs.values().any(|program| program.root_folder() == Some(path));
                let leave = Leave { names: if is_root { &[] } else { LEFT_OUT_OF_FILES }, files: Vec::new() };
                archive::describe_folder(&mut recipe, path, &leave).ok()?;
            }
            Ok(file) => recipe.add_file(&file),
            Err(_) => recipe.add("missing"),
        }
        recipe.add(());
    }
    recipe.key()
}
