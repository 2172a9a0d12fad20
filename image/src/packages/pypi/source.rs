//! Builds a source distribution into a wheel. That runs its code, so it happens in a sandbox.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use strongroom_protocol::{Check, Digest, Failure};

use super::names::{is_requirement, name_in};
use super::{PYTHON, Python, environment, pip};
use crate::archive::{self, Overlay, Tree, decompressed};
use crate::ground::Ground;
use crate::interpreter::Interpreter;
use crate::lock::Pin;
use crate::packages::fetching::outside_the_registry;
use crate::sandboxes::Sandboxes;
use crate::{disk, downloads, progress};

const FOLDER: &str = "source";
const MAX_PROJECT_BYTES: u64 = 1 << 20;
const MAX_REQUIREMENTS: usize = 256;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Project {
    build_system: BuildSystem,
}

#[derive(Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct BuildSystem {
    requires: Vec<String>,
    build_backend: String,
    backend_path: Vec<String>,
}

/// PEP 517's, for a project that has only a `setup.py`.
impl Default for BuildSystem {
    fn default() -> Self {
        let (requires, build_backend) = (vec!["setuptools".into()], "setuptools.build_meta:__legacy__".into());
        Self { requires, build_backend, backend_path: Vec::new() }
    }
}

pub(super) struct Source<'a> {
    pub(super) pin: &'a Pin,
    pub(super) python: &'a Python,
    pub(super) sandboxes: &'a dyn Sandboxes,
    pub(super) ground: &'a Ground,
}

impl Source<'_> {
    /// The wheels that it takes to build this: those that it names, and those that its backend then asks for.
    pub(super) fn resolve_tools(&self) -> Result<Vec<Pin>, Failure> {
        let mut requirements = self.unpack(&mut archive::empty()?)?.requires;
        let named = self.resolve(&requirements)?;
        let asked: Vec<String> = serde_json::from_slice(&self.run("requires", &named)?)
            .map_err(|_| downloads::malformed(self.pin, "its backend does not say what it needs"))?;
        if asked.is_empty() {
            return Ok(named);
        }
        requirements.extend(asked);
        self.resolve(&requirements)
    }

    /// The wheel's digest among the downloads.
    pub(super) fn build(&self, tools: &[Pin]) -> Result<Digest, Failure> {
        self.ground.recipe(Interpreter::Python, ("wheel", self.pin, tools)).remember(downloads::has, || {
            let _progress = progress::begin(format!("building {} {}", self.pin.name, self.pin.version), 0);
            pip::fetch(self.python, tools)?;
            downloads::store(&self.run("wheel", tools)?[..]).map_err(|error| Failure::unavailable(Check::Cache, error))
        })
    }

    /// The requirements are a stranger's, and go into a file in which pip would also take options and addresses.
    fn resolve(&self, requirements: &[String]) -> Result<Vec<Pin>, Failure> {
        let is_plain = |requirement: &str| {
            let (wanted, marker) = requirement.split_once(';').unwrap_or((requirement, ""));
            is_requirement(wanted.replace(['(', ')'], " ").trim())
                && marker.chars().all(|c| c.is_ascii_alphanumeric() || "_.'\"()=<>!~* ".contains(c))
        };
        match requirements.iter().find(|requirement| !is_plain(requirement)) {
            Some(odd) => Err(outside_the_registry(&self.pin.name, name_in(odd))),
            None if requirements.is_empty() => Ok(Vec::new()),
            None if requirements.len() > MAX_REQUIREMENTS => Err(downloads::malformed(
                self.pin,
                format!("it has more build requirements than the limit of {MAX_REQUIREMENTS}"),
            )),
            None => pip::wheels(self.python, requirements),
        }
    }

    fn run(&self, task: &str, tools: &[Pin]) -> Result<Vec<u8>, Failure> {
        let (mut tree, _) = environment::of(self.python, tools.iter().map(|pin| (pin, pin.sha256)))?;
        let BuildSystem { build_backend, backend_path, .. } = self.unpack(&mut tree)?;
        let mut argv = vec![PYTHON, "-I", "-W", "ignore", "-c", include_str!("build_wheel.py"), task, &build_backend];
        argv.extend(backend_path.iter().map(String::as_str));
        Ok(self.sandboxes.run(&self.ground.step(Some(archive::store(&tree)?), &argv))?.0)
    }

    fn unpack(&self, tree: &mut Tree) -> Result<BuildSystem, Failure> {
        let path = downloads::path(&self.pin.sha256)?;
        let mut unpack = || -> io::Result<BuildSystem> {
            let (file, folder) = (File::open(&path)?, Path::new(FOLDER));
            match self.pin.file.ends_with(".zip") {
                true => unzip(tree, file, folder)?,
                false => tree.unpack(decompressed(file)?, Overlay::FilesInto(folder))?,
            }
            let Ok(project) = tree.read(&folder.join("pyproject.toml")) else { return Ok(BuildSystem::default()) };
            let text = disk::read_all(project, MAX_PROJECT_BYTES)?;
            let project = toml::from_str::<Project>(&String::from_utf8_lossy(disk::without_bom(&text)));
            Ok(project.map_err(|error| io::Error::other(format!("pyproject.toml: {}", error.message())))?.build_system)
        };
        unpack().map_err(|error| downloads::malformed(self.pin, error))
    }
}

fn unzip(tree: &mut Tree, file: File, folder: &Path) -> io::Result<()> {
    let mut zip = zip::ZipArchive::new(BufReader::new(file))?;
    for index in 0..zip.len() {
        let member = zip.by_index(index)?;
        let name: PathBuf = Path::new(&*String::from_utf8_lossy(member.name_raw())).iter().skip(1).collect();
        if !member.is_dir() {
            tree.add_file(&folder.join(name), false, member)?;
        }
    }
    Ok(())
}
