//! Has the spawner make volumes.

use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::mount::OpenTreeFlags;
use strongroom_protocol::deployment::{self, Keeping, LocalFolder, PAGE_BYTES};
use strongroom_protocol::{Check, Failure, wire};

use super::{Spawner, memory_file};
use crate::messages::{Done, Order, Wanted};
use crate::sys;
use crate::volume::Volume;

/// What the kernel takes for a file, beside its content.
pub const FILE_OVERHEAD_BYTES: u64 = 1024;

/// The most memory that a volume's files take.
pub fn memory_of(volume: &deployment::Volume) -> u64 {
    match volume.keeping {
        Keeping::Folder(_) => 0,
        Keeping::Session | Keeping::Lasting => volume.size + PAGE_BYTES + volume.max_files() * FILE_OVERHEAD_BYTES,
    }
}

impl Spawner {
    /// A new one, which holds only its `from`, or this machine's folder. The archive must have been unpacked.
    pub async fn volume(&self, name: &str, volume: &deployment::Volume) -> Result<Volume, Failure> {
        let made = match &volume.keeping {
            Keeping::Folder(folder) => self.folder(folder).await,
            Keeping::Session | Keeping::Lasting => {
                let wanted = Wanted::Memory { size: volume.size, files: volume.max_files(), seed: volume.from };
                self.fetch_volume(&wanted, None, memory_of(volume)).await
            }
        };
        made.map_err(|error| Failure::unavailable(Check::Volume, format!("volume `{name}` cannot be made: {error}")))
    }

    async fn folder(&self, folder: &LocalFolder) -> io::Result<Volume> {
        let made = async {
            let empty = self.fetch_volume(&Wanted::Memory { size: 0, files: 0, seed: None }, None, 0).await?;
            let is_ours = empty.owner().0 == rustix::process::geteuid();
            let tree = if is_ours { None } else { Some(self.lend(&folder.path).await?) };
            let wanted = Wanted::Folder(folder.clone());
            self.fetch_volume(&wanted, tree.as_ref().map(OwnedFd::as_fd), 0).await
        };
        made.await.map_err(|error| io::Error::other(format!("{}: {error}", folder.path)))
    }

    /// Root's sandboxes belong to `nobody`. This mount shows them the files of the folder's owner as their own.
    async fn lend(&self, path: &str) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
        let owner = rustix::fs::fstat(&folder)?;
        let [mapping] = self.fetch(&Wanted::Mapping { user: owner.st_uid, group: owner.st_gid }, None).await?;
        let mapped = |depth: OpenTreeFlags| {
            let flags =
                OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH;
            let tree = rustix::mount::open_tree(&folder, "", flags | depth)?;
            sys::set_mount_attributes(&tree, libc::MOUNT_ATTR_IDMAP, Some(mapping.as_fd())).map(|()| tree)
        };
        mapped(OpenTreeFlags::AT_RECURSIVE).or_else(|_| mapped(OpenTreeFlags::empty())).map_err(|error| {
            io::Error::other(format!(
                "root can lend a folder only with CAP_SYS_ADMIN, on a file system that maps owners, such as ext4, XFS \
                 or Btrfs ({error}); run Strongroom as an ordinary user"
            ))
        })
    }

    async fn fetch_volume(&self, wanted: &Wanted, tree: Option<BorrowedFd<'_>>, memory: u64) -> io::Result<Volume> {
        let [namespace, root] = self.fetch(wanted, tree).await?;
        Volume::new(namespace, root, memory)
    }

    async fn fetch<const N: usize>(&self, wanted: &Wanted, tree: Option<BorrowedFd<'_>>) -> io::Result<[OwnedFd; N]> {
        let mut file = memory_file()?;
        file.write_all(&wire::encode(wanted)).and_then(|()| file.rewind())?;
        let answer = self.order(Order::Volume, [file.as_fd()].into_iter().chain(tree).collect::<Vec<_>>()).await?;
        let (done, passed) = answer.receive::<Done>().await?;
        done.map_err(io::Error::other)?;
        passed.try_into().map_err(|_| io::Error::other("the runtime is out of file descriptors"))
    }
}
