//! A read-only root cannot cache bytecode, and without it Python starts three times slower.

use strongroom_protocol::deployment::{Program, Root};
use strongroom_protocol::{Check, Failure};

use crate::archive::{self, Overlay, Tree};
use crate::ground::Ground;
use crate::interpreter::Interpreter;
use crate::packages::installed::MOUNT;
use crate::progress;
use crate::sandboxes::Sandboxes;

/// Debian compiles its Python when a package is configured, and ours never are.
pub(crate) fn for_root(tree: &mut Tree, sandboxes: &dyn Sandboxes) -> Result<(), Failure> {
    let _progress = progress::begin("compiling Python's library", 0);
    let ground = Ground::new(Root::Archive(archive::store(tree)?), None);
    add(tree, sandboxes, &ground.step(None, &argv("/", "usr/lib")))
}

/// `ground` is only where the runtime runs meanwhile.
pub(crate) fn for_runtime(tree: &mut Tree, sandboxes: &dyn Sandboxes, ground: &Ground) -> Result<(), Failure> {
    let _progress = progress::begin("compiling Python's library", 0);
    let ground = ground.clone().with(Interpreter::Python, archive::store(tree)?);
    add(tree, sandboxes, &ground.step(None, &argv(&format!("/{}", Interpreter::Python.mount()), "lib")))
}

pub(super) fn for_packages(tree: &mut Tree, sandboxes: &dyn Sandboxes, ground: &Ground) -> Result<(), Failure> {
    let sources = archive::store(tree)?;
    add(tree, sandboxes, &ground.step(Some(sources), &argv(&format!("/{MOUNT}"), "lib")))
}

fn argv<'a>(mounted_at: &'a str, folder: &'a str) -> [&'a str; 8] {
    ["python3", "-S", "-W", "ignore", "-c", include_str!("bytecode.py"), mounted_at, folder]
}

fn add(tree: &mut Tree, sandboxes: &dyn Sandboxes, step: &Program) -> Result<(), Failure> {
    let (compiled, _) = sandboxes.run(step)?;
    tree.unpack(&compiled[..], Overlay::Package).map_err(|error| Failure::usage(Check::Package, error))
}
