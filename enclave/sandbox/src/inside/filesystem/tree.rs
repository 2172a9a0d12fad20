//! A program's tree while it is being built.
//!
//! Most of it is other folders, bound into it. Nothing here writes to those, nor through a link that leads out of the tree.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;
use rustix::mount::{self, MountFlags, UnmountFlags};

/// As many as the kernel follows in one path.
const MAX_LINKS: usize = 40;
/// A larger file is bound, which takes no memory but adds a mount to every sandbox.
const MAX_COPIED_BYTES: u64 = 256 << 10;

pub(crate) fn mount_tmpfs(at: impl AsRef<Path>, options: &str) -> io::Result<()> {
    mount::mount("tmpfs", at.as_ref(), "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, &*CString::new(options)?)
        .map_err(|error| io::Error::other(format!("mounting a tmpfs: {error}")))
}

/// Its methods take paths as a sandbox would name them.
pub(super) struct Tree {
    root: PathBuf,
    /// An empty folder outside the tree.
    staging: PathBuf,
    /// The file systems that belong to this tree alone.
    own_devices: Vec<u64>,
}

impl Tree {
    pub(super) fn new(root: &Path, staging: &Path) -> io::Result<Self> {
        mount_tmpfs(root, "mode=755")?;
        Ok(Self { root: root.into(), staging: staging.into(), own_devices: vec![fs::metadata(root)?.dev()] })
    }

    /// Where `path` leads, if links are followed as under `chroot`. What it names need not exist.
    pub(super) fn resolve(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        let (mut resolved, mut rest, mut links) = (PathBuf::from("/"), path.as_ref().to_owned(), 0);
        loop {
            let mut components = rest.components();
            let Some(next) = components.next() else { return Ok(resolved) };
            let mut after = components.as_path().to_owned();
            match next {
                Component::RootDir => resolved = "/".into(),
                Component::ParentDir => drop(resolved.pop()),
                Component::Normal(name) => match fs::read_link(self.outside(&resolved).join(name)) {
                    Ok(_) if links == MAX_LINKS => return Err(Errno::LOOP.into()),
                    Ok(target) => (after, links) = (target.join(after), links + 1),
                    Err(_) => resolved.push(name),
                },
                Component::CurDir | Component::Prefix(_) => {}
            }
            rest = after;
        }
    }

    /// The spawner's name for a resolved path.
    fn outside(&self, resolved: &Path) -> PathBuf {
        self.root.join(resolved.strip_prefix("/").unwrap_or(resolved))
    }

    pub(super) fn has(&self, path: impl AsRef<Path>) -> bool {
        self.resolve(path).is_ok_and(|path| self.outside(&path).exists())
    }

    pub(super) fn read(&self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        fs::read(self.outside(&self.resolve(path)?))
    }

    /// Makes a folder, and those above it, unless it exists.
    pub(super) fn make_folder(&mut self, path: impl AsRef<Path>) -> io::Result<()> {
        let path = self.outside(&self.resolve(path)?);
        if path.is_dir() { Ok(()) } else { self.make_room(&path).and_then(|()| fs::create_dir(path)) }
    }

    /// Makes a file, or covers the one that is there.
    pub(super) fn put(&mut self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> io::Result<()> {
        let path = self.outside(&self.resolve(path)?);
        if !path.exists() {
            self.make_room(&path)?;
        } else if !self.owns(&path)? {
            let cover = self.staging.join("cover");
            mount_tmpfs(&self.staging, "mode=755")?;
            fs::write(&cover, contents)?;
            mount::mount_bind(cover, path)?;
            return Ok(mount::unmount(&self.staging, UnmountFlags::DETACH)?);
        }
        fs::write(path, contents)
    }

    /// Makes `path` lead to `target`, unless it leads to something already.
    pub(super) fn link(&mut self, path: &str, target: &str) -> io::Result<()> {
        let path = self.outside(&self.resolve(path)?);
        if path.exists() { Ok(()) } else { self.make_room(&path).and_then(|()| symlink(target, path)) }
    }

    fn owns(&self, path: &Path) -> io::Result<bool> {
        Ok(self.own_devices.contains(&fs::metadata(path)?.dev()))
    }

    /// Sees to it that the folder which is to hold `path` exists, and belongs to this tree.
    fn make_room(&mut self, path: &Path) -> io::Result<()> {
        let parent = path.parent().ok_or(Errno::INVAL)?;
        let existing = path.ancestors().find(|folder| folder.exists()).ok_or(Errno::NOENT)?;
        if !existing.is_dir() {
            return Err(Errno::NOTDIR.into());
        }
        if !self.owns(existing)? {
            // A bound folder is covered by one of ours with the same entries.
            mount_tmpfs(&self.staging, "mode=755")?;
            add_entries(existing, &self.staging, Folders::Bound)?;
            mount::mount_move(&self.staging, existing)?;
            self.own_devices.push(fs::metadata(existing)?.dev());
        }
        fs::create_dir_all(parent)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Folders {
    Bound,
    /// Merged with what is there.
    Copied,
}

/// Shows `source` at `target`, unless something is there already. Follows no link.
pub(super) fn add(source: &Path, target: &Path, folders: Folders) -> io::Result<()> {
    let metadata = fs::symlink_metadata(source)?;
    let existing = fs::symlink_metadata(target).ok();
    if metadata.is_dir() && folders == Folders::Copied && existing.as_ref().is_none_or(fs::Metadata::is_dir) {
        fs::create_dir_all(target)?;
        return add_entries(source, target, folders);
    }
    if existing.is_some() {
        Ok(())
    } else if metadata.is_symlink() {
        symlink(fs::read_link(source)?, target)
    } else if metadata.is_dir() {
        fs::create_dir(target)?;
        // Every mount is copied for every sandbox, so an empty folder does without.
        let is_empty = fs::read_dir(source)?.next().is_none();
        if is_empty { Ok(()) } else { Ok(mount::mount_bind_recursive(source, target)?) }
    } else if !metadata.is_file() {
        Ok(())
    } else if metadata.len() > MAX_COPIED_BYTES {
        File::create(target)?;
        Ok(mount::mount_bind(source, target)?)
    } else {
        fs::copy(source, target).map(drop)
    }
}

/// Leaves out what this user may not read, as a sandbox could not read it either.
fn add_entries(source: &Path, target: &Path, folders: Folders) -> io::Result<()> {
    fs::read_dir(source)?.try_for_each(|entry| {
        let entry = entry?;
        match add(&entry.path(), &target.join(entry.file_name()), folders) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
            added => added,
        }
    })
}
