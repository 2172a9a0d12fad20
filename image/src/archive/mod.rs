//! Tool file systems as reproducible tar archives and layers, kept in the user's cache under their digests.

mod folder;
mod image;
pub(crate) mod layers;
pub(crate) mod oci;
mod tree;
mod unpack;

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use strongroom_protocol::boot::files;
use strongroom_protocol::{Check, Digest, Failure};

pub(crate) use folder::{Leave, describe_folder, of_folder};
pub(crate) use image::{Start, Unpacked};
pub(crate) use tree::{Entry, MAX_BYTES, Tree};
pub(crate) use unpack::{Overlay, decompressed};

use crate::memo::Recipe;
use crate::{disk, progress};

/// Smaller archives are not worth a wait for the disk. One that a crash cut short no longer matches its stamp.
const SYNCED_FROM_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub(crate) enum Form {
    Tar,
    Layer,
}

impl Form {
    /// Its name in a build's folder.
    pub(crate) fn in_build(self, digest: &Digest) -> String {
        match self {
            Self::Tar => files::archive(digest),
            Self::Layer => files::layer(digest),
        }
    }

    pub(crate) fn in_cache(self, digest: &Digest) -> Result<PathBuf, Failure> {
        Ok(disk::cache("archives")?.join(Path::new(&self.in_build(digest)).file_name().unwrap_or_default()))
    }

    fn is_intact(self, digest: &Digest) -> bool {
        let file = self.in_cache(digest).ok().and_then(|path| path.metadata().ok());
        file.is_some_and(|file| file.is_file() && file.modified().is_ok_and(|modified| modified == stamp(file.len())))
    }

    pub(crate) fn discard(self, digest: &Digest) {
        self.in_cache(digest).iter().for_each(|path| disk::discard(path));
    }

    /// Returns the digest and the size of what `write` wrote.
    fn store(self, write: impl FnOnce(&File) -> io::Result<()>) -> Result<(Digest, u64), Failure> {
        let folder = disk::cache("archives")?;
        let stage = || {
            let staged = disk::staged_in(&folder)?;
            write(staged.as_file())?;
            let digest = Digest::of_reader(File::open(staged.path())?)?;
            let size = staged.as_file().metadata()?.len();
            staged.as_file().set_modified(stamp(size))?;
            if size >= SYNCED_FROM_BYTES {
                staged.as_file().sync_all()?;
            }
            io::Result::Ok((staged, digest, size))
        };
        let (staged, digest, size) = stage().map_err(|error| disk::unwritable(&folder, error))?;
        disk::keep(staged, &self.in_cache(&digest)?).map_err(|error| disk::unwritable(&folder, error))?;
        Ok((digest, size))
    }
}

/// Where the cache keeps this archive.
pub fn path(digest: &Digest) -> Result<PathBuf, Failure> {
    Form::Tar.in_cache(digest)
}

/// The archive of the tree that `make` returns, which is called only if the recipe is new.
pub(crate) fn cached(recipe: Recipe, make: impl FnOnce() -> Result<Tree, Failure>) -> Result<Digest, Failure> {
    recipe.remember(is_intact, || store(&make()?))
}

/// A tree with nothing in it.
pub(crate) fn empty() -> Result<Tree, Failure> {
    Tree::new().map_err(|error| Failure::unavailable(Check::Cache, error))
}

/// A stored archive's modification time is set from its size, so that a later write to it shows without a reading.
/// Damage that leaves the time alone shows where the archive is used, and [`mended_after`] deals with it.
fn stamp(size: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(size / 512)
}

pub(crate) fn is_intact(digest: &Digest) -> bool {
    Form::Tar.is_intact(digest)
}

/// The archive at `path`, once it has been seen to have this digest.
pub(crate) fn open_checked(path: &Path, digest: &Digest) -> Result<File, Failure> {
    let check = || {
        let mut file = File::open(path)?;
        if Digest::of_reader(&file)? != *digest {
            return Err(io::Error::other("it is damaged; build again"));
        }
        file.rewind().map(|()| file)
    };
    check().map_err(|error| Failure::refused(Check::ArchiveDigest, disk::unreadable(path, error).message))
}

/// Adds what a stored archive holds.
pub(crate) fn lay_over(tree: &mut Tree, digest: &Digest) -> Result<(), Failure> {
    let file = open_checked(&path(digest)?, digest)?;
    tree.unpack(BufReader::new(file), Overlay::Package).map_err(|error| Failure::usage(Check::Package, error))
}

/// If the failure may come of damaged archives in the cache, removes them. True if it is worth trying again.
pub fn mended_after(failure: &Failure) -> bool {
    if !matches!(failure.check, Check::ArchiveDigest | Check::Archive) {
        return false;
    }
    let Ok(folder) = disk::cache("archives") else { return false };
    let _progress = progress::begin("checking the cache for damage", 0);
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        if named_by(&entry).is_some_and(|digest| open_checked(&entry.path(), &digest).is_err()) {
            disk::discard(&entry.path());
        }
    }
    // Also if none was found here: another build may have just removed it.
    true
}

/// The digest in the file name of an archive or a layer.
pub(crate) fn named_by(entry: &std::fs::DirEntry) -> Option<Digest> {
    let name = entry.file_name().into_string().ok()?;
    let digest = name.split_once('.')?.0.parse().ok()?;
    [Form::Tar, Form::Layer].iter().any(|form| form.in_build(&digest).ends_with(&name)).then_some(digest)
}

pub(crate) fn store(tree: &Tree) -> Result<Digest, Failure> {
    let write = |file: &File| {
        let mut writer = BufWriter::with_capacity(256 << 10, file);
        tree.write_tar(&mut writer).and_then(|()| writer.flush())
    };
    Ok(Form::Tar.store(write)?.0)
}
