//! What a sandbox sees of files. Each program's tree is built once, in a mount namespace that its sandboxes copy.

mod tree;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::thread::{LinkNameSpaceType, UnshareFlags};
use strongroom_protocol::Digest;
use strongroom_protocol::deployment::Root;

use super::During;
use crate::messages::Blueprint;
use crate::sys::{self, SingleThreaded};
pub(super) use tree::mount_tmpfs;
use tree::{Folders, Tree, add};

/// Covered by a tmpfs in the spawner's own mount namespace.
const STORE: &str = "/tmp";
const NEW_ROOT: &str = "/tmp/root";
const STAGING: &str = "/tmp/staging";
/// Each sandbox has its own of these, which would hide a folder that was made in them.
const PRIVATE: [&str; 3] = ["/dev", "/proc", "/tmp"];
/// What `/usr` needs of the rest of this machine: the links into it, and lists that say nothing about the user.
const HOST_ENTRIES: [&str; 6] = ["usr", "bin", "sbin", "lib", "lib32", "lib64"];
const HOST_ETC_ENTRIES: [&str; 6] =
    ["alternatives", "ld.so.cache", "mime.types", "os-release", "protocols", "services"];
const DEVICES: [&str; 5] = ["null", "zero", "full", "random", "urandom"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("shm", "/tmp"),
];

/// A mount namespace.
pub(super) struct Template(File);

impl Template {
    fn current() -> io::Result<Self> {
        File::open("/proc/self/ns/mnt").map(Self)
    }

    pub(super) fn enter(&self) -> io::Result<()> {
        rustix::thread::move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Mount))
            .during("entering a mount namespace")
    }
}

/// The unpacked archives, in RAM.
pub(super) struct Store(Template);

impl Store {
    pub(super) fn new() -> io::Result<Self> {
        mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        mount_tmpfs(STORE, "mode=755,size=90%")?;
        fs::create_dir(NEW_ROOT)?;
        fs::create_dir(STAGING)?;
        Template::current().map(Self)
    }

    pub(super) fn unpack(&self, digest: &Digest, archive: File) -> io::Result<()> {
        self.0.enter()?;
        fs::create_dir(unpacked(digest))?;
        // `tar` refuses entries that would land outside the folder, by their path or through a link.
        tar::Archive::new(BufReader::with_capacity(1 << 16, archive)).unpack(unpacked(digest))
    }

    pub(super) fn template(&self, process: SingleThreaded, blueprint: &Blueprint) -> io::Result<Template> {
        self.0.enter()?;
        process.unshare(UnshareFlags::NEWNS)?;
        let root = Path::new(NEW_ROOT);
        let mut tree = Tree::new(root, Path::new(STAGING))?;
        // Ours come first, so that nothing is ever written through a link that an archive supplied.
        add_generated(root, blueprint).during("generating /etc and /dev")?;
        add_root(root, blueprint.root).during("mounting the tool's root")?;
        add_folders(&mut tree, blueprint)?;
        sys::seal_mounts(c"/tmp/root").during("making the root read-only")?;
        // A sandbox writes its id maps here and then covers it. The kernel lets it mount a /proc only over a whole one.
        mount_proc(&root.join("proc"), MountFlags::empty())?;
        rustix::process::chdir(root)?;
        rustix::process::pivot_root(".", ".").during("changing root")?;
        mount::unmount(".", UnmountFlags::DETACH)?;
        Template::current()
    }
}

fn unpacked(digest: &Digest) -> PathBuf {
    Path::new(STORE).join(digest.to_string())
}

pub(super) fn mount_proc(at: &Path, flags: MountFlags) -> io::Result<()> {
    mount::mount("proc", at, "proc", flags | MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC, None)
        .during("mounting /proc")
}

fn add_generated(root: &Path, blueprint: &Blueprint) -> io::Result<()> {
    for folder in ["dev", "etc", "proc", "tmp"] {
        fs::create_dir(root.join(folder))?;
    }
    for (name, text) in &blueprint.etc {
        let path = root.join("etc").join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, text)?;
    }
    for device in DEVICES {
        let path = root.join("dev").join(device);
        File::create(&path)?;
        mount::mount_bind(Path::new("/dev").join(device), path)?;
    }
    for (name, target) in DEVICE_LINKS {
        symlink(target, root.join("dev").join(name))?;
    }
    blueprint.mounts.iter().try_for_each(|(name, digest)| add(&unpacked(digest), &root.join(name), Folders::Bound))
}

fn add_root(root: &Path, source: Root) -> io::Result<()> {
    match source {
        Root::Empty => Ok(()),
        Root::Host => {
            let entries = HOST_ENTRIES.map(|name| (PathBuf::from(name), Folders::Bound));
            let etc_entries = HOST_ETC_ENTRIES.map(|name| (Path::new("etc").join(name), Folders::Copied));
            let present = entries.into_iter().chain(etc_entries).filter(|(path, _)| Path::new("/").join(path).exists());
            present
                .into_iter()
                .try_for_each(|(path, folders)| add(&Path::new("/").join(&path), &root.join(path), folders))
        }
        Root::Archive(digest) => fs::read_dir(unpacked(&digest))?.try_for_each(|entry| {
            let entry = entry?;
            let folders = if entry.file_name() == OsStr::new("etc") { Folders::Copied } else { Folders::Bound };
            add(&entry.path(), &root.join(entry.file_name()), folders)
        }),
    }
}

fn add_folders(tree: &mut Tree, blueprint: &Blueprint) -> io::Result<()> {
    for path in blueprint.mount_points.iter().chain([&blueprint.workdir]) {
        let step = format!("making the folder {path}");
        let resolved = tree.resolve(path).during(&step)?;
        if !PRIVATE.iter().any(|private| resolved.starts_with(private)) {
            tree.make_folder(resolved).during(&step)?;
        } else if resolved != Path::new(path) && blueprint.mount_points.contains(path) {
            let cause = format!("a link in the root leads it to {}; mount the volume elsewhere", resolved.display());
            return Err(cause).during(&step);
        }
    }
    Ok(())
}
