//! Wheels, installed as a virtual environment for the root's own Python.

pub(crate) mod names;
mod pip;
mod wheel;

use std::path::Path;

use serde::{Deserialize, Serialize};
use strongroom_protocol::deployment::Root;
use strongroom_protocol::{Check, Digest, Failure};

use self::names::{name_in, normalised};
use crate::archive::{self, Entry, Overlay, Tree};
use crate::interpreter::Interpreter;
use crate::lock::{Changes, Lock, Pin};
use crate::memo::Recipe;
use crate::packages::installed::{Installed, MOUNT};
use crate::sandboxes::{Sandboxes, step};
use crate::{downloads, progress};

/// The environment's interpreter, which finds the packages by its own path.
pub(crate) const PYTHON: &str = "/packages/bin/python";
const PROBE: &str = "import json, platform, sys; \
                     print(json.dumps([sys.executable, '%d.%d' % sys.version_info[:2], \
                     '%d.%d.%d' % sys.version_info[:3], platform.libc_ver()[1]]))";

/// What decides which wheels fit a root.
#[derive(Serialize, Deserialize)]
pub(crate) struct Python {
    executable: String,
    /// Such as `3.13`.
    version: String,
    /// Such as `3.13.5`.
    full_version: String,
    /// Empty for musl.
    glibc: String,
}

impl Python {
    /// Known from the pins alone, so that `lock` need not fetch a guest's root.
    pub(crate) fn of_debian(pins: &[Pin]) -> Option<Self> {
        let version = |name: &str, parts: usize| {
            let version = &pins.iter().find(|pin| pin.name == name)?.version;
            Some(version.split(|c: char| !c.is_ascii_digit()).take(parts).collect::<Vec<_>>().join("."))
        };
        let minor = version("python3-minimal", 2)?;
        Some(Self {
            executable: "/usr/bin/python3".into(),
            full_version: version(&format!("python{minor}-minimal"), 3)?,
            version: minor,
            glibc: version("libc6", 2)?,
        })
    }

    pub(crate) fn probe(sandboxes: &dyn Sandboxes, root: Root) -> Result<Self, Failure> {
        Interpreter::Python.recipe(root, PROBE).remember(
            |_| true,
            || {
                let (answer, _) = sandboxes.run(&step(root, None, &["python3", "-I", "-c", PROBE]))?;
                serde_json::from_slice(&answer)
                    .map_err(|_| Failure::usage(Check::Package, "the root's `python3` is not Python"))
            },
        )
    }

    /// glibc's minor version, rounded down to one that wheels are built for, so that similar machines share pins.
    fn manylinux(&self) -> Option<u32> {
        let minor: u32 = self.glibc.split('.').nth(1)?.parse().ok()?;
        Some([34, 28].into_iter().find(|level| minor >= *level).unwrap_or(17))
    }
}

/// Pins serve every patch release of a Python, unless one of the wheels tells those apart.
pub(crate) fn pin(lock: &mut Lock, python: &Python, requirements: &[String]) -> Result<Vec<Pin>, Failure> {
    let libc = python.manylinux().map_or("musl".into(), |minor| format!("glibc2.{minor}"));
    let request = |version: &str| format!("pypi python{version} {libc}: {}", requirements.join("; "));
    let (general, exact) = (request(&python.version), request(&python.full_version));
    // Earlier releases did not tell them apart, so `lock` looks at the wheels again.
    let is_reviewing = lock.changes == Changes::Review;
    let is_too_general = |pins: &[Pin]| is_reviewing && pip::fetch(python, pins).is_ok() && need_exact(python, pins);
    let (request, pins) = match (lock.pinned(&exact), lock.pinned(&general)) {
        (Some(pins), _) => (exact, pins.clone()),
        (None, Some(pins)) if !is_too_general(pins) => (general, pins.clone()),
        (None, earlier) => {
            lock.may_add(&exact)?;
            // The same versions for every Python, where they exist, so that a server lists the same tools in every mode.
            let preferred = earlier.cloned().unwrap_or_else(|| lock.for_another_target(&general));
            let pins = pip::resolve(python, requirements, &preferred)?;
            (if earlier.is_some() || need_exact(python, &pins) { exact } else { general }, pins)
        }
    };
    lock.packages(&request, || Ok(pins))
}

/// Whether a wheel's requirements name a patch release of this Python, as `python_full_version < "3.11.3"` does.
fn need_exact(python: &Python, pins: &[Pin]) -> bool {
    let series = format!("{}.", python.version);
    let names_patch = |condition: &String| {
        let versions = condition.split(|c: char| !c.is_ascii_digit() && c != '.');
        versions.filter_map(|version| version.strip_prefix(&series)).any(|patch| !matches!(patch, "" | "0"))
    };
    let wheels = pins.iter().filter_map(|pin| downloads::path(&pin.sha256).ok());
    // A wheel that cannot be read is reported when it is installed.
    wheels.filter_map(|path| wheel::conditions(&path).ok()).any(|conditions| conditions.iter().any(names_patch))
}

pub(crate) fn install(
    sandboxes: &dyn Sandboxes,
    root: Root,
    python: &Python,
    requirements: &[String],
    pins: &[Pin],
) -> Result<Installed, Failure> {
    Installed::cached(Interpreter::Python.recipe(root, (python, requirements, pins)), || {
        pip::fetch(python, pins)?;
        let _progress = progress::begin(format!("installing {}", requirements.join(", ")), 0);
        let mut tree = environment(python).map_err(|error| Failure::unavailable(Check::Cache, error))?;
        let mut programs = std::collections::BTreeMap::new();
        for pin in pins {
            let installed = wheel::install(&mut tree, &downloads::path(&pin.sha256)?, &site_packages(python));
            let names = installed.map_err(|error| downloads::malformed(pin, error))?;
            if requirements.iter().any(|requirement| normalised(name_in(requirement)) == pin.name) {
                programs.extend(names.into_iter().map(|name| (name.clone(), vec![format!("/{MOUNT}/bin/{name}")])));
            }
        }
        let sources = archive::store(&tree)?;
        add_bytecode(&mut tree, sandboxes, root, Some(sources), &format!("/{MOUNT}"), "lib")?;
        Ok(Installed { archive: archive::store(&tree)?, programs })
    })
}

fn site_packages(python: &Python) -> std::path::PathBuf {
    format!("lib/python{}/site-packages", python.version).into()
}

fn environment(python: &Python) -> std::io::Result<Tree> {
    let mut tree = Tree::new()?;
    let home = Path::new(&python.executable).with_file_name("");
    let settings = format!("home = {}\ninclude-system-site-packages = false\n", home.display());
    tree.add_file(Path::new("pyvenv.cfg"), false, settings.as_bytes())?;
    tree.add(Path::new("bin/python"), Entry::Link(python.executable.clone().into()))?;
    tree.add(Path::new("bin/python3"), Entry::Link("python".into()))?;
    tree.add(Path::new("lib64"), Entry::Link("lib".into()))?;
    tree.add(&site_packages(python), Entry::Folder)?;
    Ok(tree)
}

/// Debian compiles its Python when a package is configured, and ours never are.
pub(crate) fn root_with_bytecode(
    sandboxes: &dyn Sandboxes,
    pins: &[Pin],
    make: impl FnOnce() -> Result<Tree, Failure>,
) -> Result<Digest, Failure> {
    archive::cached(Recipe::new(("debian with bytecode", pins)), || {
        let mut tree = make()?;
        let _progress = progress::begin("compiling Python's library", 0);
        let sources = archive::store(&tree)?;
        add_bytecode(&mut tree, sandboxes, Root::Archive(sources), None, "/", "usr/lib")?;
        Ok(tree)
    })
}

/// A read-only root cannot cache bytecode, and without it Python starts three times slower.
fn add_bytecode(
    tree: &mut Tree,
    sandboxes: &dyn Sandboxes,
    root: Root,
    packages: Option<Digest>,
    mounted_at: &str,
    folder: &str,
) -> Result<(), Failure> {
    let argv = ["python3", "-S", "-W", "ignore", "-c", include_str!("bytecode.py"), mounted_at, folder];
    let (compiled, _) = sandboxes.run(&step(root, packages, &argv))?;
    tree.unpack(&compiled[..], Overlay::Package).map_err(|error| Failure::usage(Check::Package, error))
}
