//! The deployment's volumes.

mod folder;
mod keys;
mod tools;

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bytesize::ByteSize;
use strongroom_protocol::boot::{Mode, Platform};
use strongroom_protocol::deployment::{Caller, Deployment, FileAccess, Keeping, PAGE_BYTES, Volume};
use strongroom_protocol::{Digest, Failure};

use super::Builder;
use super::file_systems::LEFT_OUT_OF_FILES;
use crate::archive::{self, Tree};
use crate::manifest::{self, LOCAL_CALLER};
use crate::{disk, leaks};
pub(super) use tools::without_file_tools;

impl Builder<'_> {
    /// Adds the volumes, and the tools that put and get their files. The programs and callers must be there.
    pub(super) fn add_volumes(&self, deployment: &mut Deployment) -> Result<(), Failure> {
        for (name, declared) in &self.manifest.volumes {
            let callers = if declared.files == FileAccess::None { BTreeSet::new() } else { users(deployment, name) };
            deployment.volumes.insert(name.clone(), Volume { callers, ..self.volume(declared)? });
        }
        leaks::check_seeds(self.manifest, deployment, &self.secrets, &leaks::Shelf::Cache)?;
        tools::add(self.manifest, deployment)
    }

    /// With no caller for the files' tools.
    pub(super) fn volume(&self, declared: &manifest::Volume) -> Result<Volume, Failure> {
        let keeping = match &declared.keeping {
            Keeping::Folder(_) if self.mode != Mode::Process => {
                return Err(declared.place.error(format!(
                    "`path` lends this machine's folder, which only process mode can do, and this is {} mode; \
                     use `from` for a copy of it",
                    self.mode
                )));
            }
            Keeping::Lasting if self.mode != Mode::Process && self.manifest.machine.platform == Platform::Azure => {
                return Err(declared.place.error(
                    "platform `azure` has no launcher to store a lasting volume; use lifetime = \"session\", or platform `snp`",
                ));
            }
            Keeping::Folder(folder) => {
                Keeping::Folder(self.guarded(folder).map_err(|fault| declared.place.error(fault))?)
            }
            other => other.clone(),
        };
        let from = declared.from.as_deref().map(|path| self.seed(path)).transpose();
        let from = from.map_err(|failure| declared.place.blame(failure))?.or_else(|| self.seed_from_image(declared));
        let manifest::Volume { size, files, labels, .. } = *declared;
        let volume = Volume { keeping, size, from, files, labels, callers: BTreeSet::new() };
        if let Some(digest) = &from {
            let path = archive::path(digest)?;
            let (bytes, files) = measure(&path).map_err(|error| disk::unreadable(&path, error))?;
            if bytes > volume.size || files > volume.max_files() {
                return Err(declared.place.error(format!(
                    "its first content takes {} in {files} files, and the volume holds {} in {}; raise `size`",
                    ByteSize(bytes),
                    ByteSize(volume.size),
                    volume.max_files()
                )));
            }
        }
        Ok(volume)
    }

    fn seed(&self, path: &Path) -> Result<Digest, Failure> {
        let Some(name) = path.file_name().filter(|_| path.is_file()) else {
            return self.folder(path, LEFT_OUT_OF_FILES);
        };
        let is_this = |other: &Path| other.canonicalize().ok() == path.canonicalize().ok();
        if leaks::is_left_out(path, false) || leaks::files_with_secrets(self.manifest).iter().any(|file| is_this(file))
        {
            return Err(disk::unreadable(path, "it is a file of credentials, which the host could read"));
        }
        let tree = || {
            let (mut tree, file) = (Tree::new()?, File::open(path)?);
            tree.add_file(name.as_ref(), file.metadata()?.mode() & 0o100 != 0, file).map(|()| tree)
        };
        archive::store(&tree().map_err(|error| disk::unreadable(path, error))?)
    }
}

/// The callers that have a tool which mounts the volume. The owner's own has every volume.
fn users(deployment: &Deployment, volume: &str) -> BTreeSet<String> {
    let is_user =
        |name: &str, caller: &Caller| name == LOCAL_CALLER || deployment.mounts_of(caller, volume).next().is_some();
    deployment.callers.iter().filter(|(name, caller)| is_user(name, caller)).map(|(name, _)| name.clone()).collect()
}

/// The bytes and the files that an archive takes of a volume.
fn measure(archive: &Path) -> io::Result<(u64, u64)> {
    let mut archive = tar::Archive::new(File::open(archive)?);
    let mut entries = archive.entries_with_seek()?;
    entries
        .try_fold((0, 0), |(bytes, files), entry| Ok((bytes + entry?.size().next_multiple_of(PAGE_BYTES), files + 1)))
}
