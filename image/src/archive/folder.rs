//! A folder on this machine as an archive. Links are stored as links and never followed.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use strongroom_protocol::{Check, Digest, Failure};

use super::tree::{Entry, MAX_ENTRIES, Tree};
use crate::memo::Recipe;
use crate::{disk, leaks};

/// What to keep out of an archive, beside the files in which programs keep logins.
pub(crate) struct Leave {
    /// Files and folders of these names, at any depth.
    pub(crate) names: &'static [&'static str],
    /// These very files and folders, under whatever name.
    pub(crate) files: Vec<Metadata>,
}

impl Leave {
    fn covers(&self, path: &Path, metadata: &Metadata) -> bool {
        self.names.iter().any(|name| path.ends_with(name))
            || self.files.iter().any(|file| (file.dev(), file.ino()) == (metadata.dev(), metadata.ino()))
            || leaks::is_left_out(path, metadata.is_dir())
    }
}

/// Adds to the recipe what stands for the folder's contents, and returns its listing.
pub(crate) fn describe_folder(
    recipe: &mut Recipe,
    folder: &Path,
    leave: &Leave,
) -> Result<Vec<(PathBuf, Metadata)>, Failure> {
    let listing = list(folder, leave)?;
    for (path, metadata) in &listing {
        recipe.add(path.as_os_str().as_bytes());
        if !metadata.is_dir() {
            recipe.add_file(metadata);
        }
    }
    Ok(listing)
}

pub(crate) fn of_folder(folder: &Path, leave: &Leave) -> Result<Digest, Failure> {
    let folder = folder.canonicalize().map_err(|error| disk::unreadable(folder, error))?;
    let mut recipe = Recipe::new("folder");
    let listing = describe_folder(&mut recipe, &folder, leave)?;
    super::cached(recipe, || {
        let mut tree = Tree::new().map_err(|error| Failure::unavailable(Check::Cache, error))?;
        for (path, metadata) in &listing {
            let source = folder.join(path);
            add(&mut tree, path, &source, metadata).map_err(|error| disk::unreadable(&source, error))?;
        }
        Ok(tree)
    })
}

fn add(tree: &mut Tree, path: &Path, source: &Path, metadata: &Metadata) -> io::Result<()> {
    if metadata.is_dir() {
        tree.add(path, Entry::Folder)
    } else if metadata.is_symlink() {
        tree.add(path, Entry::Link(source.read_link()?))
    } else {
        tree.add_file(path, metadata.mode() & 0o100 != 0, File::open(source)?)
    }
}

/// Folders, files and links in order, by their paths from `root`. Devices, pipes and sockets are passed over.
fn list(root: &Path, leave: &Leave) -> Result<Vec<(PathBuf, Metadata)>, Failure> {
    let (mut listing, mut pending) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(folder) = pending.pop() {
        let unreadable = |error| disk::unreadable(&root.join(&folder), error);
        for entry in root.join(&folder).read_dir().map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let (path, metadata) = (folder.join(entry.file_name()), entry.metadata().map_err(unreadable)?);
            if leave.covers(&entry.path(), &metadata) {
                continue;
            }
            if metadata.is_dir() {
                pending.push(path.clone());
            }
            if metadata.is_dir() || metadata.is_file() || metadata.is_symlink() {
                listing.push((path, metadata));
            }
            if listing.len() > MAX_ENTRIES {
                return Err(disk::unreadable(root, format!("it has more files than the limit of {MAX_ENTRIES}")));
            }
        }
    }
    listing.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(listing)
}
