//! Packages from PyPI and npm, as an archive that a sandbox shows at `/packages`.
//!
//! pip and npm only resolve and download. We unpack, and a package's own code runs nowhere but in a sandbox.

pub(crate) mod npm;
pub(crate) mod pypi;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use strongroom_protocol::deployment::Root;
use strongroom_protocol::{Digest, Failure};

use crate::memo::Recipe;
use crate::{archive, unknown_name};

pub(crate) const MOUNT: &str = "packages";

#[derive(Serialize, Deserialize)]
pub(crate) struct Installed {
    pub(crate) archive: Digest,
    /// The command for each program of the packages that were asked for, by its name.
    programs: BTreeMap<String, Vec<String>>,
}

impl Installed {
    fn cached(recipe: Recipe, make: impl FnOnce() -> Result<Self, Failure>) -> Result<Self, Failure> {
        recipe.remember(|installed: &Self| archive::is_intact(&installed.archive), make)
    }

    /// The program named `bin`, or else the one named as the package is, or else the only one.
    pub(crate) fn command(&self, package: &str, bin: Option<&str>) -> Result<Vec<String>, String> {
        if let Some(bin) = bin {
            return self.programs.get(bin).cloned().ok_or_else(|| unknown_name("`bin`", bin, self.programs.keys()));
        }
        let namesake = self.programs.iter().find(|(name, _)| pypi::normalised(name) == pypi::normalised(package));
        match namesake.or(self.programs.first_key_value()) {
            Some((_, command)) if namesake.is_some() || self.programs.values().all(|other| other == command) => {
                Ok(command.clone())
            }
            Some(_) => {
                let names = self.programs.keys().cloned().collect::<Vec<_>>().join(", ");
                Err(format!("{package} has several programs; choose one with `bin` ({names})"))
            }
            None => Err(format!("{package} has no program to run; check that it is an MCP server")),
        }
    }
}

/// The interpreters that a guest's root is given, and that `process` mode borrows from this machine.
#[derive(Clone, Copy)]
pub(crate) enum Interpreter {
    Python,
    Node,
}

impl Interpreter {
    pub(crate) fn debian_package(self) -> &'static str {
        match self {
            Self::Python => "python3",
            Self::Node => "nodejs",
        }
    }

    /// Where a sandbox that sees only this machine's `/usr` would find it.
    pub(crate) fn on_this_machine(self) -> Option<PathBuf> {
        let name = match self {
            Self::Python => "python3",
            Self::Node => "node",
        };
        let found =
            ["/usr/local/bin", "/usr/bin"].iter().filter_map(|folder| Path::new(folder).join(name).canonicalize().ok());
        found.into_iter().find(|path| path.starts_with("/usr"))
    }

    /// A recipe for what this interpreter makes in that root.
    fn recipe(self, root: Root, inputs: impl Serialize) -> Recipe {
        let mut recipe = Recipe::new((root, inputs));
        if let Some(file) = self.on_this_machine().filter(|_| root == Root::Host).and_then(|path| path.metadata().ok())
        {
            recipe.add_file(&file);
        }
        recipe
    }
}

fn outside_the_registry(package: &str, dependency: &str) -> Failure {
    let fault = "is given by URL, git or path, so it cannot be pinned";
    let remedy = "use a version without it, or install the package in a folder or an image yourself";
    Failure::usage("package", format!("{package} needs `{dependency}`, which {fault}; {remedy}"))
}

fn scratch_folder() -> Result<tempfile::TempDir, Failure> {
    tempfile::tempdir().map_err(|error| crate::disk::unwritable(&std::env::temp_dir(), error))
}

/// Moves a package manager's downloads into the cache, and returns their digests by file name.
fn take_downloads(folder: &Path) -> Result<BTreeMap<String, Digest>, Failure> {
    let take = |entry: std::io::Result<std::fs::DirEntry>| {
        let entry = entry?;
        Ok((entry.file_name().to_string_lossy().into(), crate::downloads::store(std::fs::File::open(entry.path())?)?))
    };
    folder
        .read_dir()
        .and_then(|entries| entries.map(take).collect())
        .map_err(|error| Failure::unavailable("cache", error))
}
