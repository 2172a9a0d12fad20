//! Files that outlast a sandbox.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Caller, Deployment};
use crate::Digest;
use crate::labels::Labels;

pub const MAX_MOUNTS_PER_PROGRAM: usize = 32;
/// What a file's content is counted in.
pub const PAGE_BYTES: u64 = 4096;
const SPARE_FILES: u64 = 1024;
const MAX_FILES: u64 = 1 << 20;

/// Each caller has its own copy, unless it is a folder of this machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Volume {
    pub keeping: Keeping,
    pub size: u64,
    /// An archive of its first content.
    pub from: Option<Digest>,
    /// What the files' tools may do with it.
    pub files: FileAccess,
    /// Whom the files' tools serve.
    pub callers: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Keeping {
    /// In the enclave's memory, until it ends.
    Session,
    /// Also sealed, and stored by the host.
    Lasting,
    /// For `process` mode only.
    Folder(LocalFolder),
}

/// A folder of the machine that the runtime runs on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LocalFolder {
    /// Absolute, and without a link.
    pub path: String,
    pub read_only: bool,
    /// What no tool may read, by its path in the folder.
    pub hidden: BTreeSet<String>,
    /// What no tool may change, likewise.
    pub frozen: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileAccess {
    None,
    Read,
    Write,
}

impl Volume {
    /// Folders and links count too.
    pub fn max_files(&self) -> u64 {
        (self.size / PAGE_BYTES + SPARE_FILES).min(MAX_FILES)
    }
}

impl Deployment {
    /// Each of the tools and agents in a caller's reach that mounts this volume, with where it does.
    pub fn mounts_of<'a>(&'a self, caller: &'a Caller, volume: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.reach_of(caller).into_iter().flat_map(move |tool| {
            let mounts = self.programs[&self.tools[tool].program].volumes.iter();
            mounts.filter(move |(_, name)| *name == volume).map(move |(path, _)| (tool, path.as_str()))
        })
    }
}

/// The names of [`super::Kind::Files`] and its tools.
pub mod file_tools {
    use super::FileAccess;

    pub const PROGRAM: &str = "strongroom";
    pub const PUT: &str = "strongroom__put_file";
    pub const GET: &str = "strongroom__get_file";
    pub const LIST: &str = "strongroom__list_files";
    pub const DELETE: &str = "strongroom__delete_file";
    /// Each with what it needs of a volume.
    pub const ALL: [(&str, FileAccess); 4] =
        [(PUT, FileAccess::Write), (GET, FileAccess::Read), (LIST, FileAccess::Read), (DELETE, FileAccess::Write)];
    /// The most that one call gets.
    pub const MAX_PIECE_BYTES: u64 = 8 << 20;
    pub const MAX_LISTED: usize = 10_000;
    /// In the `_meta` of a result of [`GET`]: the file's `size` and `version`, and the `most` that its volume holds.
    pub const META: &str = "strongroom/file";
}
