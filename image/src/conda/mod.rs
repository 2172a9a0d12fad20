//! Node and Python from conda-forge, which keeps every version, built for any system with glibc.
//!
//! We resolve and unpack. No program of conda's is needed, and no package's script is run.

mod index;
mod solver;
mod spec;
mod unpack;

use std::path::Path;

use strongroom_protocol::{Check, Digest, Failure};

use self::index::Channel;
use crate::archive::{self, Entry, Tree};
use crate::interpreter::Interpreter;
use crate::lock::{Changes, Lock, Pin, runtime_request};
use crate::memo::Recipe;
use crate::{downloads, progress};

/// Where the runtime's own OpenSSL and Python look for what the sandbox has.
const LINKS: &[(&str, &str)] =
    &[("ssl/cert.pem", "/etc/ssl/certs/ca-certificates.crt"), ("share/zoneinfo", "/usr/share/zoneinfo")];

/// The newest release whose version starts with `version`, and the libraries that it needs.
pub(crate) fn pin(lock: &mut Lock, interpreter: Interpreter, version: &str) -> Result<Vec<Pin>, Failure> {
    let (package, refresh) = (interpreter.conda_package(), lock.changes == Changes::Update);
    lock.packages(&runtime_request(package, version), || {
        let index = Channel::of_this_machine().index(refresh)?;
        Recipe::new(("conda", index, package, version)).remember(
            |_| true,
            || {
                let _progress = progress::begin(format!("resolving {package} {version}"), 0);
                let text = index::read(&index)?;
                solver::solve(&index::Index::parse(&text)?, package, version).ok_or_else(|| {
                    let key = interpreter.key();
                    Failure::usage(Check::Package, format!("conda-forge has no {package} {version}; check `{key}`"))
                })
            },
        )
    })
}

/// The runtime's archive. `finish` is given its files, unless the cache has it.
pub(crate) fn install(
    interpreter: Interpreter,
    pins: &[Pin],
    finish: impl FnOnce(&mut Tree) -> Result<(), Failure>,
) -> Result<Digest, Failure> {
    archive::cached(Recipe::new(("runtime", interpreter.mount(), pins)), || {
        let files = downloads::fetch(pins, || Ok(Channel::of_this_machine()))?;
        let _progress = progress::begin(format!("unpacking {}", interpreter.conda_package()), 0);
        let (mut tree, prefix) = (archive::empty()?, format!("/{}", interpreter.mount()));
        for (pin, file) in pins.iter().zip(files) {
            unpack::add(&mut tree, &pin.name, &file, &prefix).map_err(|error| downloads::malformed(pin, error))?;
        }
        tree.leave_out(|path, _| is_unread(interpreter, path));
        for (path, target) in LINKS {
            let linked = tree.add(Path::new(path), Entry::Link(target.into()));
            linked.map_err(|error| Failure::usage(Check::Package, error))?;
        }
        finish(&mut tree)?;
        Ok(tree)
    })
}

/// A runtime lives in the guest's RAM. Its bytecode is for other file times, and its libraries' programs would hide
/// the root's. Node keeps its headers, for add-ons.
fn is_unread(interpreter: Interpreter, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_own = ["node", "npm", "npx", "python"].iter().any(|start| name.starts_with(start));
    ["share", "man", "sbin", "compiler_compat", "lib/terminfo"].iter().any(|folder| path.starts_with(folder))
        || path.parent() == Some(Path::new("bin")) && !is_own
        || path.starts_with("include") && interpreter == Interpreter::Python
        || ["__pycache__", "idlelib", "tkinter", "turtledemo"].contains(&&*name)
        || name.ends_with(".a")
}
