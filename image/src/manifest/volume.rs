//! `[volumes]`, and the `mounts` that show them to a program.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use strongroom_protocol::deployment::{FileAccess, Keeping, LocalFolder, MAX_MOUNTS_PER_PROGRAM, PAGE_BYTES};
use strongroom_protocol::labels::Labels;

use super::node::{Node, Place, Read};

const DEFAULT_SIZE: u64 = 256 << 20;
const MAX_MOUNT_PATH_BYTES: usize = 1024;
/// A volume here, or anywhere below, would stand in for the program's own files or the sandbox's.
const RESERVED: &[&str] = &[
    "/bin",
    "/dev",
    "/etc",
    "/lib",
    "/lib32",
    "/lib64",
    "/node_modules",
    "/packages",
    "/proc",
    "/runtime-node",
    "/runtime-python",
    "/sbin",
    "/sys",
    "/tool",
    "/usr",
    "/wasm",
    "/wasmtime",
];
/// Images keep their applications and data here.
const OPEN: &[&str] = &["/usr/src", "/usr/local/src", "/usr/local/var"];

pub struct Volume {
    pub place: Place,
    /// A folder's `path` is as it was written, from the manifest's folder. The build completes it.
    pub keeping: Keeping,
    pub size: u64,
    /// A folder, or one file.
    pub from: Option<PathBuf>,
    pub files: FileAccess,
    pub labels: Labels,
}

pub(super) fn read(node: &Node) -> Read<Volume> {
    let table = node.table(&["lifetime", "size", "from", "path", "read_only", "files", "labels"])?;
    let mut files = table.optional("files", Node::deserialize)?.unwrap_or(FileAccess::Write);
    let keeping = if let Some(path) = table.get("path") {
        table
            .without(&["lifetime", "size", "from"], "a volume with `path` is that folder as it is; remove this key")?;
        let read_only = table.optional("read_only", Node::deserialize)?.unwrap_or(false);
        if read_only {
            files = files.min(FileAccess::Read);
        }
        Keeping::Folder(LocalFolder { path: folder(path)?, read_only, ..LocalFolder::default() })
    } else {
        table.without(
            &["read_only"],
            "`read_only` belongs to `path`; for other files that tools only read, use `files`",
        )?;
        let lifetime = table.optional("lifetime", |node| node.among("lifetime", ["session", "lasting"]))?;
        if lifetime.is_some_and(|lifetime| lifetime == "lasting") { Keeping::Lasting } else { Keeping::Session }
    };
    let size = table.optional("size", |node| node.size(PAGE_BYTES..=1 << 40))?.unwrap_or(DEFAULT_SIZE);
    let from = table.optional("from", Node::path)?;
    Ok(Volume {
        place: node.place(),
        keeping,
        size: size.next_multiple_of(PAGE_BYTES),
        from,
        files,
        labels: table.labels()?,
    })
}

/// Not [`Node::path`]: no build reads the folder, so a change in it calls for none.
fn folder(node: &Node) -> Read<String> {
    let path = match node.text()? {
        "" => return Err(node.error("the path is empty")),
        path => node.relative(path),
    };
    path.into_os_string().into_string().map_err(|_| node.error("the folder's path is not UTF-8"))
}

pub(super) fn mounts(node: &Node, volumes: &BTreeMap<String, Volume>) -> Read<BTreeMap<String, String>> {
    let mut mounts = BTreeMap::<String, String>::new();
    for (written, name) in node.members()? {
        let path = written.strip_suffix('/').unwrap_or(written);
        check_mount_path(path).map_err(|fault| name.error(fault))?;
        let overlaps = |other: &&String| Path::new(path).starts_with(other) || Path::new(other).starts_with(path);
        if let Some(other) = mounts.keys().find(overlaps) {
            return Err(name.error(format!("{other} is a mount too, and no volume can lie in another; move one")));
        }
        if mounts.len() == MAX_MOUNTS_PER_PROGRAM {
            return Err(node.error(format!("there are more mounts than the limit of {MAX_MOUNTS_PER_PROGRAM}")));
        }
        mounts.insert(path.into(), name.among("volume", volumes.keys())?);
    }
    Ok(mounts)
}

fn check_mount_path(path: &str) -> Result<(), String> {
    let is_name =
        |name: &str| !matches!(name, "" | "." | "..") && name.len() <= 255 && !name.contains(char::is_control);
    if !path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_name)) || path.len() > MAX_MOUNT_PATH_BYTES {
        return Err(format!(
            "a volume is mounted at a plain absolute path of up to {MAX_MOUNT_PATH_BYTES} bytes, \
             as in mounts = {{ \"/data\" = \"work\" }}"
        ));
    }
    let among = |folders: &[&'static str]| folders.iter().copied().find(|folder| Path::new(path).starts_with(folder));
    match among(RESERVED).filter(|_| among(OPEN).is_none()) {
        Some(folder) => Err(format!("{folder} is the sandbox's own; mount the volume elsewhere, such as at /data")),
        None if path == "/tmp" => Err("/tmp is the sandbox's own; mount the volume below it, or at /data".into()),
        None => Ok(()),
    }
}
