//! npm packages, laid out as npm would lay them out.

mod engines;
pub(crate) mod names;
mod needs;
mod node;
mod registry;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use strongroom_protocol::{Check, Digest, Failure};

use self::names::{is_name, split, unscoped};
pub(crate) use self::needs::Needs;
pub(crate) use self::node::Node;
use crate::archive::{self, Entry, Overlay, Tree, decompressed};
use crate::ground::Ground;
use crate::interpreter::Interpreter;
use crate::lock::{Lock, Pin};
use crate::memo::Recipe;
use crate::packages::installed::{Installed, MOUNT, Programs};
use crate::sandboxes::Sandboxes;
use crate::{disk, downloads, progress};

/// Node looks in `/node_modules` last, from any script, for `import` as for `require`.
pub(crate) const MODULES: &str = "node_modules";
const MAX_PACKAGE_JSON_BYTES: u64 = 4 << 20;
const INSTALL_EVENTS: [&str; 3] = ["preinstall", "install", "postinstall"];

/// The packages are resolved together. Of two with one name, the first counts.
pub(crate) fn pin(lock: &mut Lock, wanted: &[String]) -> Result<Vec<Pin>, Failure> {
    lock.packages(&format!("npm: {}", wanted.join("; ")), || registry::resolve(wanted))
}

/// Install scripts run on the `workshop` if there is one, which has a compiler and a runtime with its headers.
pub(crate) fn install(
    sandboxes: &dyn Sandboxes,
    (ground, workshop): (&Ground, Option<&Ground>),
    wanted: &[String],
    pins: &[Pin],
) -> Result<Installed, Failure> {
    Installed::cached(ground.recipe(Interpreter::Node, (workshop, wanted, pins)), || {
        registry::fetch(pins)?;
        let _progress = progress::begin(format!("installing {}", wanted.join(", ")), 0);
        let (mut tree, mut programs, mut scripts) = (archive::empty()?, BTreeMap::new(), Vec::new());
        let is_wanted = |name: &str| wanted.iter().any(|package| split(package).0 == name);
        let mut pins = Vec::from_iter(pins);
        // Where two have a program of one name, that of a package which was asked for is on the path.
        pins.sort_by_key(|pin| !top_name(pin).is_some_and(is_wanted));
        for pin in pins {
            let malformed = |error| downloads::malformed(pin, error);
            let description = unpack(&mut tree, pin, &downloads::path(&pin.sha256)?).map_err(malformed)?;
            // The lock has the add-ons for both C libraries, as it serves every root.
            if let Some(libcs) = description["libc"].as_array().filter(|_| !is_wanted(&pin.name))
                && libcs.iter().all(|libc| libc == "musl" || libc == "glibc")
                && !libcs.contains(&Node::probe(sandboxes, ground)?.libc.into())
            {
                tree.remove_under(Path::new(&pin.file), |_| true);
                continue;
            }
            let added = Package::link(&mut tree, pin, &description, workshop.is_some()).map_err(malformed)?;
            programs.extend(top_name(pin).map(|name| (name.into(), added.programs)));
            scripts.extend(added.scripts);
        }
        if !scripts.is_empty() {
            // The packages that were asked for go last, and any other after those nested in it.
            scripts.sort_by_key(|script| {
                let depth = std::cmp::Reverse(script["folder"].as_str().map(str::len));
                (script["name"].as_str().is_some_and(is_wanted), depth)
            });
            tree = after_scripts(sandboxes, (ground, workshop), &tree, scripts)?;
        }
        Ok(Installed { archive: archive::store(&tree)?, programs })
    })
}

/// An archive to show at [`MODULES`], with a link to each package.
pub(crate) fn links(pins: &[Pin]) -> Result<Digest, Failure> {
    let names = Vec::from_iter(pins.iter().filter_map(top_name));
    archive::cached(Recipe::new(("npm links", &names)), || {
        let mut tree = archive::empty()?;
        let mut link = |name: &str| tree.add(Path::new(name), Entry::Link(format!("/{MOUNT}/{MODULES}/{name}").into()));
        names.iter().try_for_each(|name| link(name)).map_err(|error| Failure::usage(Check::Lock, error))?;
        Ok(tree)
    })
}

/// The name by which any script finds it, unless it is nested in another package.
fn top_name(pin: &Pin) -> Option<&str> {
    pin.file.strip_prefix("node_modules/").filter(|name| !name.contains("/node_modules/"))
}

/// Returns its `package.json`.
fn unpack(tree: &mut Tree, pin: &Pin, tarball: &Path) -> io::Result<Value> {
    let folder = Path::new(&pin.file);
    tree.unpack(decompressed(File::open(tarball)?)?, Overlay::FilesInto(folder))?;
    let description = disk::read_all(tree.read(&folder.join("package.json"))?, MAX_PACKAGE_JSON_BYTES)?;
    Ok(serde_json::from_slice(disk::without_bom(&description))?)
}

struct Package {
    programs: Programs,
    /// As `install-scripts.js` takes them.
    scripts: Vec<Value>,
}

impl Package {
    fn link(tree: &mut Tree, pin: &Pin, description: &Value, can_compile: bool) -> io::Result<Self> {
        let folder = Path::new(&pin.file);
        let bins: Vec<(&str, &Value)> = match &description["bin"] {
            Value::Object(bins) => bins.iter().map(|(name, file)| (unscoped(name), file)).collect(),
            file => vec![(unscoped(&pin.name), file)],
        };
        let siblings = folder.ancestors().find(|folder| folder.ends_with("node_modules")).unwrap_or(folder);
        let mut programs = BTreeMap::new();
        for (name, file) in bins.into_iter().filter_map(|(name, file)| Some((name, file.as_str()?))) {
            let file: PathBuf = folder.join(file.trim_start_matches('/')).components().collect();
            let link = siblings.join(".bin").join(name);
            if is_name(name) && tree.entry(&link)?.is_none() {
                let from_link = Path::new("..").join(file.strip_prefix(siblings).unwrap_or(&file));
                tree.add(&link, Entry::Link(from_link))?;
            }
            programs.insert(name.into(), command(tree, &file)?);
        }

        let is_addon = can_compile && description["gypfile"] != false && tree.contains(&folder.join("binding.gyp"));
        let scripts = INSTALL_EVENTS.iter().filter_map(|event| {
            let implied = (is_addon && *event == "install").then_some("node-gyp rebuild");
            let command = description["scripts"][event].as_str().or(implied)?;
            Some(json!({ "name": pin.name, "version": pin.version, "folder": pin.file, "event": event, "command": command }))
        });
        Ok(Self { programs, scripts: scripts.collect() })
    }
}

/// npm makes programs executable, and mends a `#!` line that ends with CRLF. Naming `node` ourselves does as much.
fn command(tree: &mut Tree, file: &Path) -> io::Result<Vec<String>> {
    let path = format!("/{MOUNT}/{}", file.display());
    let mut start = Vec::new();
    // An install script may yet make the file.
    let Ok(contents) = tree.read(file) else { return Ok(vec![path]) };
    contents.take(256).read_to_end(&mut start)?;
    tree.make_executable(file)?;
    let first_line = start.split(|byte| *byte == b'\n').next().unwrap_or_default().trim_ascii_end();
    let runs_itself = start.starts_with(b"\x7fELF") || first_line.starts_with(b"#!") && !first_line.ends_with(b"node");
    Ok(if runs_itself { vec![path] } else { vec!["node".into(), path] })
}

fn after_scripts(
    sandboxes: &dyn Sandboxes,
    (ground, workshop): (&Ground, Option<&Ground>),
    tree: &Tree,
    scripts: Vec<Value>,
) -> Result<Tree, Failure> {
    let unpacked = archive::store(tree)?;
    let _progress = workshop.map(|_| progress::begin("compiling add-ons", 0));
    let work = json!({ "scripts": scripts, "compiles": workshop.is_some() }).to_string();
    let argv = ["node", "--eval", include_str!("install-scripts.js"), &work];
    let (installed, warnings) = sandboxes.run(&workshop.unwrap_or(ground).step(Some(unpacked), &argv))?;
    warnings.lines().for_each(progress::warn);
    let mut tree = archive::empty()?;
    tree.unpack(&installed[..], Overlay::Package).map_err(|error| Failure::usage(Check::Package, error))?;
    Ok(tree)
}
