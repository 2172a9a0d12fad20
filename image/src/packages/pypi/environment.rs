//! Wheels, laid out as a virtual environment.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use strongroom_protocol::{Check, Digest, Failure};

use super::{Python, wheel};
use crate::archive::{Entry, Tree};
use crate::downloads;
use crate::lock::Pin;
use crate::packages::installed::{MOUNT, Programs};

/// `wheels` gives each pin its wheel among the downloads. Also returns each package's programs.
pub(super) fn of<'a>(
    python: &Python,
    wheels: impl IntoIterator<Item = (&'a Pin, Digest)>,
) -> Result<(Tree, BTreeMap<String, Programs>), Failure> {
    let site_packages = PathBuf::from(format!("lib/python{}/site-packages", python.version));
    let mut tree = empty(python, &site_packages).map_err(|error| Failure::unavailable(Check::Cache, error))?;
    let mut programs = BTreeMap::new();
    for (pin, wheel) in wheels {
        let installed = wheel::install(&mut tree, &downloads::path(&wheel)?, &site_packages);
        let names = installed.map_err(|error| downloads::malformed(pin, error))?;
        let commands = names.into_iter().map(|name| (name.clone(), vec![format!("/{MOUNT}/bin/{name}")]));
        programs.insert(pin.name.clone(), commands.collect());
    }
    Ok((tree, programs))
}

fn empty(python: &Python, site_packages: &Path) -> io::Result<Tree> {
    let mut tree = Tree::new()?;
    let home = Path::new(&python.executable).with_file_name("");
    let settings = format!("home = {}\ninclude-system-site-packages = false\n", home.display());
    tree.add_file(Path::new("pyvenv.cfg"), false, settings.as_bytes())?;
    tree.add(Path::new("bin/python"), Entry::Link(python.executable.clone().into()))?;
    tree.add(Path::new("bin/python3"), Entry::Link("python".into()))?;
    tree.add(&Path::new("bin").join(format!("python{}", python.version)), Entry::Link("python".into()))?;
    tree.add(Path::new("lib64"), Entry::Link("lib".into()))?;
    tree.add(site_packages, Entry::Folder)?;
    // Not by the setting above, which would miss a virtual environment of an image's own.
    let line = |folder: &String| format!("import site; site.addsitedir({})\n", serde_json::json!(folder));
    if !python.site.is_empty() {
        let lines = String::from_iter(python.site.iter().map(line));
        tree.add_file(&site_packages.join("zz-root.pth"), false, lines.as_bytes())?;
    }
    Ok(tree)
}
