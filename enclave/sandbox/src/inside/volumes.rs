//! Makes volumes, and shows them to sandboxes.
//!
//! Each volume is mounted in a namespace of its own, which only the runtime holds. So the spawner keeps nothing of it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{self, MoveMountFlags, OpenTreeFlags};
use rustix::thread::{LinkNameSpaceType, UnshareFlags};
use strongroom_protocol::deployment::{LocalFolder, PAGE_BYTES};

use super::During;
use super::filesystem::{Store, mount_tmpfs, unpacked};
use crate::messages::{TOOL_ID, Wanted};
use crate::sys::{self, SingleThreaded};

/// Where a volume's namespace shows it.
const SHELF: &str = "/tmp/volume";
const BLANK_FOLDER: &str = "/tmp/blank";
const BLANK_FILE: &str = "/tmp/blank-file";

/// Two mount namespaces: this machine's, and the store's, whose `/tmp` covers the machine's.
pub(super) struct Depot {
    machine: File,
    store: File,
}

impl Depot {
    pub(super) fn with_store(process: SingleThreaded) -> io::Result<(Self, Store)> {
        let machine = present_namespace()?;
        process.unshare(UnshareFlags::NEWNS)?;
        let store = Store::new()?;
        [SHELF, BLANK_FOLDER].into_iter().try_for_each(fs::create_dir)?;
        File::options().write(true).create_new(true).mode(0o000).open(BLANK_FILE)?;
        Ok((Self { machine, store: present_namespace()? }, store))
    }

    /// For a child of the spawner, which is left in other namespaces. `tree` is a folder that the runtime has opened.
    pub(super) fn make(&self, process: SingleThreaded, wanted: Wanted, tree: Option<OwnedFd>) -> io::Result<Vec<File>> {
        let leave_the_store = || enter(&self.store).and_then(|()| process.unshare(UnshareFlags::NEWNS));
        match wanted {
            Wanted::Mapping { user, group } => {
                enter(&self.store)?;
                process.unshare(UnshareFlags::NEWUSER)?;
                fs::write("/proc/self/setgroups", "deny")?;
                fs::write("/proc/self/uid_map", format!("{user} {TOOL_ID} 1"))?;
                fs::write("/proc/self/gid_map", format!("{group} {TOOL_ID} 1"))?;
                return Ok(vec![File::open("/proc/self/ns/user")?]);
            }
            Wanted::Memory { size, files, seed } => {
                leave_the_store()?;
                // A page and a file more than the limit, so that a full one has passed it. The root is a file too.
                mount_tmpfs(SHELF, &format!("mode=755,size={},nr_inodes={}", size + PAGE_BYTES, files + 2))?;
                seed.map_or(Ok(()), |seed| copy(&unpacked(&seed), Path::new(SHELF))).during("copying its `from`")?;
            }
            Wanted::Folder(folder) => {
                let tree = tree.map_or_else(|| self.open_folder(&folder.path), Ok)?;
                sys::set_mount_attributes(&tree, libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV, None)?;
                leave_the_store()?;
                attach(&tree, SHELF)?;
                guard(&folder).during("shielding the project's files")?;
                if folder.read_only {
                    sys::set_mount_attributes(File::open(SHELF)?, libc::MOUNT_ATTR_RDONLY, None)?;
                }
            }
        }
        Ok(vec![present_namespace()?, File::open(SHELF)?])
    }

    fn open_folder(&self, path: &str) -> io::Result<OwnedFd> {
        enter(&self.machine)?;
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        duplicate(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
    }
}

fn present_namespace() -> io::Result<File> {
    File::open("/proc/self/ns/mnt")
}

fn enter(namespace: impl AsFd) -> io::Result<()> {
    Ok(rustix::thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))?)
}

/// A mount of this file or folder that is not attached anywhere yet.
fn duplicate(place: impl AsFd) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    Ok(mount::open_tree(place, "", flags | OpenTreeFlags::AT_EMPTY_PATH)?)
}

fn locate(path: &str) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

fn attach(tree: &OwnedFd, at: &str) -> io::Result<()> {
    cover(tree, locate(at)?.as_fd())
}

fn cover(tree: &OwnedFd, place: BorrowedFd<'_>) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(tree, "", place, "", flags)?)
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    fs::read_dir(from)?.try_for_each(|entry| {
        let entry = entry?;
        let (source, target, kind) = (entry.path(), to.join(entry.file_name()), entry.file_type()?);
        if kind.is_dir() {
            fs::create_dir(&target).and_then(|()| copy(&source, &target))
        } else if kind.is_symlink() {
            symlink(fs::read_link(source)?, target)
        } else {
            fs::copy(source, target).map(drop)
        }
    })
}

/// A mount point can be neither renamed nor removed, so the folders above a guarded file are made mount points too.
fn guard(LocalFolder { hidden, frozen, .. }: &LocalFolder) -> io::Result<()> {
    let root = locate(SHELF)?;
    let mount_on = |path: &Path, tree: &dyn Fn(&OwnedFd) -> io::Result<OwnedFd>| {
        let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
        match rustix::fs::openat2(&root, path, flags, Mode::empty(), resolve) {
            Err(Errno::NOENT) => Ok(()),
            place => {
                let place = place.during(path.display())?;
                tree(&place).and_then(|tree| cover(&tree, place.as_fd())).during(path.display())
            }
        }
    };
    let read_only = |tree: OwnedFd| sys::set_mount_attributes(&tree, libc::MOUNT_ATTR_RDONLY, None).map(|()| tree);
    let above = BTreeSet::from_iter(hidden.iter().chain(frozen).flat_map(|path| Path::new(path).ancestors().skip(1)));
    for path in above.into_iter().filter(|path| !path.as_os_str().is_empty()) {
        mount_on(path, &|place| duplicate(place))?;
    }
    for path in frozen {
        mount_on(path.as_ref(), &|place| read_only(duplicate(place)?))?;
    }
    hidden.iter().try_for_each(|path| {
        mount_on(path.as_ref(), &|place| {
            let is_folder = FileType::from_raw_mode(rustix::fs::fstat(place)?.st_mode).is_dir();
            read_only(duplicate(locate(if is_folder { BLANK_FOLDER } else { BLANK_FILE })?)?)
        })
    })
}

/// A mount of the volume that this namespace shows. The caller is left in that namespace.
pub(super) fn take(namespace: &OwnedFd) -> io::Result<OwnedFd> {
    enter(namespace).and_then(|()| duplicate(locate(SHELF)?)).during("fetching a volume")
}

/// In a new sandbox, once it has its own `/tmp`. The other mount points are in its view.
pub(super) fn show(trees: &[OwnedFd], mount_points: &[String]) -> io::Result<()> {
    trees.iter().zip(mount_points).try_for_each(|(tree, at)| {
        fs::create_dir_all(at).and_then(|()| attach(tree, at)).during(format_args!("mounting a volume at {at}"))
    })
}
