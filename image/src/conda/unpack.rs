//! A `.conda` file: a zip of two tar archives, one with the files and one that describes them.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use memchr::memmem;
use serde::Deserialize;

use crate::archive::{Overlay, Tree, decompressed};
use crate::disk;

const MAX_PATHS_BYTES: u64 = 64 << 20;
const MAX_MOVED_BYTES: u64 = 512 << 20;

#[derive(Deserialize)]
struct Paths {
    paths: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    #[serde(rename = "_path")]
    path: PathBuf,
    /// The folder that it was built in, where the file names it.
    prefix_placeholder: Option<String>,
    file_mode: Option<String>,
}

/// Adds the package's files, as they must be to run from `prefix`, and its licences.
pub(super) fn add(tree: &mut Tree, name: &str, package: &Path, prefix: &str) -> io::Result<()> {
    let mut zip = zip::ZipArchive::new(BufReader::new(File::open(package)?))?;
    for index in 0..zip.len() {
        let member = zip.by_index(index)?;
        if member.name_raw().ends_with(b".tar.zst") {
            tree.unpack(decompressed(member)?, Overlay::Package)?;
        }
    }
    let listed = disk::read_all(tree.read(Path::new("info/paths.json"))?, MAX_PATHS_BYTES)?;
    for Listed { path, prefix_placeholder, file_mode } in serde_json::from_slice::<Paths>(&listed)?.paths {
        let Some(built_in) = prefix_placeholder.filter(|built_in| built_in.len() >= prefix.len()) else { continue };
        let contents = disk::read_all(tree.read(&path)?, MAX_MOVED_BYTES)?;
        let is_binary = file_mode.is_some_and(|mode| mode == "binary");
        let change = if is_binary { moved_in_place } else { replaced };
        tree.rewrite(&path, &change(&contents, built_in.as_bytes(), prefix.as_bytes())[..])?;
    }
    for licence in tree.names_in(Path::new("info/licenses")) {
        if let Some(entry) = tree.entry(&Path::new("info/licenses").join(&licence))?.cloned() {
            tree.add(&Path::new("licenses").join(name).join(licence), entry)?;
        }
    }
    tree.remove_under(Path::new("info"), |_| true);
    Ok(())
}

fn replaced(contents: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let (mut changed, mut done) = (Vec::new(), 0);
    for found in memmem::find_iter(contents, old) {
        changed.extend_from_slice(&contents[done..found]);
        changed.extend_from_slice(new);
        done = found + old.len();
    }
    changed.extend_from_slice(&contents[done..]);
    changed
}

/// Nothing in a program may shift, so each C string is padded to its old length.
fn moved_in_place(contents: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let (mut changed, mut done) = (contents.to_vec(), 0);
    while let Some(start) = memmem::find(&contents[done..], old).map(|found| done + found) {
        let after = start + old.len();
        done = memchr::memchr(0, &contents[after..]).map_or(contents.len(), |end| after + end);
        let mut string = replaced(&contents[start..done], old, new);
        string.resize(done - start, 0);
        changed[start..done].copy_from_slice(&string);
    }
    changed
}
