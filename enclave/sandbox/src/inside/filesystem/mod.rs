//! What a sandbox sees of files. Each program's tree is built once, in a mount namespace that its sandboxes copy.

mod browser;
mod host;
mod keystore;
mod layers;
mod tree;
mod trust;

use std::cell::{LazyCell, RefCell};
use std::collections::BTreeSet;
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
use crate::blueprint::{Blueprint, CA_FILE};
use crate::delivery::Delivery;
use crate::sys::{self, SingleThreaded};
pub(super) use tree::mount_tmpfs;
use tree::{Folders, Tree, add};
use trust::Trust;

/// Covered by a tmpfs in the spawner's own mount namespace.
const STORE: &str = "/tmp";
const NEW_ROOT: &str = "/tmp/root";
const STAGING: &str = "/tmp/staging";
/// Each sandbox has its own of these, which would hide a folder that was made in them.
const PRIVATE: [&str; 3] = ["/dev", "/proc", "/tmp"];
/// `tty` is the terminal of whoever opens it, and a sandbox starts with none.
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 6] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("shm", "/tmp"),
    ("ptmx", "pts/ptmx"),
];
const UTC: &str = "/usr/share/zoneinfo/Etc/UTC";
/// For a root without zones. RFC 8536: a header that counts one type and four letters, and then those.
const UTC_ZONE: [&[u8]; 4] = [b"TZif", &[0; 32], &[0, 0, 0, 1, 0, 0, 0, 4], b"\0\0\0\0\0\0UTC\0"];

/// What a program sees of files: a mount namespace.
pub(super) struct View(File);

impl View {
    fn current() -> io::Result<Self> {
        File::open("/proc/self/ns/mnt").map(Self)
    }

    pub(super) fn enter(&self) -> io::Result<()> {
        rustix::thread::move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Mount))
            .during("entering a mount namespace")
    }
}

/// The archives, in RAM: unpacked, or as mounts of their layers.
pub(super) struct Store {
    namespace: View,
    /// The archives whose lists of roots have the gateway's authority. A spawner serves only one gateway.
    trusting: RefCell<BTreeSet<Digest>>,
    hosts_lists_of_roots: LazyCell<Vec<PathBuf>>,
}

impl Store {
    pub(super) fn new() -> io::Result<Self> {
        mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        mount_tmpfs(STORE, "mode=755,size=90%")?;
        fs::create_dir(NEW_ROOT)?;
        fs::create_dir(STAGING)?;
        Ok(Self {
            namespace: View::current()?,
            trusting: RefCell::default(),
            hosts_lists_of_roots: LazyCell::new(host::lists_of_roots),
        })
    }

    pub(super) fn receive(&self, delivery: &Delivery, file: File) -> io::Result<()> {
        self.namespace.enter()?;
        match delivery {
            Delivery::Archive(digest) => {
                fs::create_dir(unpacked(digest))?;
                // `tar` refuses entries that would land outside the folder, by their path or through a link.
                tar::Archive::new(BufReader::with_capacity(1 << 16, file)).unpack(unpacked(digest))
            }
            Delivery::Layer(digest) => layers::attach(Path::new(STORE), digest, &file),
            Delivery::Layered(digest) => {
                self.trusting.borrow_mut().insert(*digest);
                layers::assemble(Path::new(STORE), file, &unpacked(digest))
            }
        }
    }

    pub(super) fn view(&self, process: SingleThreaded, blueprint: &Blueprint) -> io::Result<View> {
        self.namespace.enter()?;
        // A step of the build has no gateway, and must see its archives as they are.
        let authority = blueprint.etc.get(CA_FILE).filter(|pem| !pem.is_empty() && !blueprint.listeners.is_empty());
        let trust = authority.map(|pem| Trust::new(pem)).transpose()?;
        if let Some(trust) = &trust {
            self.add_trust_to_archives(trust, blueprint).during("adding the gateway's authority to an archive")?;
        }
        process.unshare(UnshareFlags::NEWNS)?;
        let root = Path::new(NEW_ROOT);
        let mut tree = Tree::new(root, Path::new(STAGING))?;
        // Ours come first, so that nothing is ever written through a link that an archive supplied.
        add_generated(root, blueprint).during("generating /etc and /dev")?;
        add_root(root, blueprint.root).during("mounting the tool's root")?;
        if let Some(trust) = &trust {
            let found = if blueprint.root == Root::Host { &self.hosts_lists_of_roots[..] } else { &[] };
            trust.add_to_tree(&mut tree, found).during("adding the gateway's authority")?;
        }
        browser::set_up(&mut tree, trust.as_ref()).during("setting up Chromium")?;
        add_time_zone(&mut tree).during("making /etc/localtime")?;
        add_folders(&mut tree, blueprint)?;
        sys::seal_mounts(c"/tmp/root").during("making the root read-only")?;
        // A sandbox writes its id maps here and then covers it. The kernel lets it mount a /proc only over a whole one.
        mount_proc(&root.join("proc"), MountFlags::empty())?;
        rustix::process::chdir(root)?;
        rustix::process::pivot_root(".", ".").during("changing root")?;
        mount::unmount(".", UnmountFlags::DETACH)?;
        View::current()
    }

    fn add_trust_to_archives(&self, trust: &Trust, blueprint: &Blueprint) -> io::Result<()> {
        let root = if let Root::Archive(digest) = &blueprint.root { Some(digest) } else { None };
        for digest in blueprint.mounts.values().chain(root) {
            if self.trusting.borrow_mut().insert(*digest) {
                trust.add_to_archive(&unpacked(digest))?;
            }
        }
        Ok(())
    }
}

pub(super) fn unpacked(digest: &Digest) -> PathBuf {
    Path::new(STORE).join(digest.to_string())
}

pub(super) fn mount_proc(at: &Path, flags: MountFlags) -> io::Result<()> {
    mount::mount("proc", at, "proc", flags | MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC, None)
        .during("mounting /proc")
}

fn add_generated(root: &Path, blueprint: &Blueprint) -> io::Result<()> {
    for folder in ["dev", "dev/pts", "etc", "proc", "tmp"] {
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
        Root::Host => host::add_to(root),
        Root::Archive(digest) => fs::read_dir(unpacked(&digest))?.try_for_each(|entry| {
            let entry = entry?;
            let folders = if entry.file_name() == OsStr::new("etc") { Folders::Copied } else { Folders::Bound };
            add(&entry.path(), &root.join(entry.file_name()), folders)
        }),
    }
}

/// A root's own zone stays.
fn add_time_zone(tree: &mut Tree) -> io::Result<()> {
    const LOCAL: &str = "/etc/localtime";
    match (tree.has(LOCAL), tree.has(UTC)) {
        (true, _) => Ok(()),
        // Libraries take the zone's name from the link.
        (false, true) => tree.link(LOCAL, UTC),
        (false, false) => tree.put(LOCAL, UTC_ZONE.concat()),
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
