//! npm packages, laid out as npm would lay them out.

pub(crate) mod names;
mod registry;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use strongroom_protocol::deployment::Root;
use strongroom_protocol::{Check, Failure};

use self::names::{is_name, split, unscoped};
use crate::archive::{self, Entry, Overlay, Tree, decompressed};
use crate::interpreter::Interpreter;
use crate::lock::{Lock, Pin};
use crate::packages::installed::{Installed, MOUNT};
use crate::sandboxes::{Sandboxes, step};
use crate::{disk, downloads, progress};

const MAX_PACKAGE_JSON_BYTES: u64 = 4 << 20;
const INSTALL_EVENTS: [&str; 3] = ["preinstall", "install", "postinstall"];

pub(crate) fn pin(lock: &mut Lock, package: &str) -> Result<Vec<Pin>, Failure> {
    lock.packages(&format!("npm: {package}"), || registry::resolve(package))
}

pub(crate) fn install(
    sandboxes: &dyn Sandboxes,
    root: Root,
    package: &str,
    pins: &[Pin],
) -> Result<Installed, Failure> {
    Installed::cached(Interpreter::Node.recipe(root, (package, pins)), || {
        registry::fetch(pins)?;
        let _progress = progress::begin(format!("installing {package}"), 0);
        let mut tree = Tree::new().map_err(|error| Failure::unavailable(Check::Cache, error))?;
        let (mut programs, mut scripts) = (BTreeMap::new(), Vec::new());
        for pin in pins {
            let tarball = downloads::path(&pin.sha256)?;
            let added = Package::add(&mut tree, pin, &tarball).map_err(|error| downloads::malformed(pin, error))?;
            if pin.file == format!("node_modules/{}", split(package).0) {
                programs = added.programs;
            }
            scripts.extend(added.scripts);
        }
        if !scripts.is_empty() {
            // The package that was asked for goes last, and any other after those nested in it.
            scripts.sort_by_key(|script| {
                (script["name"] == split(package).0, std::cmp::Reverse(script["folder"].as_str().map(str::len)))
            });
            tree = after_scripts(sandboxes, root, &tree, scripts)?;
        }
        Ok(Installed { archive: archive::store(&tree)?, programs })
    })
}

struct Package {
    programs: BTreeMap<String, Vec<String>>,
    /// As `install-scripts.js` takes them.
    scripts: Vec<Value>,
}

impl Package {
    fn add(tree: &mut Tree, pin: &Pin, tarball: &Path) -> io::Result<Self> {
        let folder = Path::new(&pin.file);
        tree.unpack(decompressed(File::open(tarball)?)?, Overlay::FilesInto(folder))?;
        let description = disk::read_all(tree.read(&folder.join("package.json"))?, MAX_PACKAGE_JSON_BYTES)?;
        let description: Value = serde_json::from_slice(disk::without_bom(&description))?;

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

        let scripts = INSTALL_EVENTS.iter().filter_map(|event| {
            let command = description["scripts"][event].as_str()?;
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

fn after_scripts(sandboxes: &dyn Sandboxes, root: Root, tree: &Tree, scripts: Vec<Value>) -> Result<Tree, Failure> {
    let unpacked = archive::store(tree)?;
    let argv = ["node", "--eval", include_str!("install-scripts.js"), &Value::from(scripts).to_string()];
    let (installed, warnings) = sandboxes.run(&step(root, Some(unpacked), &argv))?;
    warnings.lines().for_each(progress::warn);
    let mut tree = Tree::new().map_err(|error| Failure::unavailable(Check::Cache, error))?;
    tree.unpack(&installed[..], Overlay::Package).map_err(|error| Failure::usage(Check::Package, error))?;
    Ok(tree)
}
