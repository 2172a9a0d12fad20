//! A WebAssembly tool's two archives: the runner, and the program as machine code.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use strongroom_protocol::deployment::Root;
use strongroom_protocol::deployment::wasm::{self, PROGRAM, RUNNER};
use strongroom_protocol::{Check, Digest, Failure};

use crate::archive::{self, Tree};
use crate::memo::{self, Recipe};
use crate::sandboxes::{Sandboxes, step};
use crate::{disk, prebuilt, progress};

const MAX_BYTES: u64 = 256 << 20;

/// The compiler reads a stranger's file, so it runs in a sandbox too.
pub(super) fn mounts(sandboxes: &dyn Sandboxes, root: Root, source: &Path) -> Result<[(String, Digest); 2], Failure> {
    let source_digest = memo::file_digest(source)?;
    let runner = runner_archive()?;
    let mounts = |program| [(RUNNER.0.to_owned(), runner), (PROGRAM.0.to_owned(), program)];
    let compiled = archive::cached(Recipe::new(("wasm", runner, source_digest)), || {
        let _progress = progress::begin(format!("compiling {}", source.display()), 0);
        let bytes = disk::read(source, MAX_BYTES).map_err(|error| disk::unreadable(source, error))?;
        let mut compiler = step(root, None, &[&wasm::path(RUNNER), "compile", &wasm::path(PROGRAM)]);
        compiler.mounts.extend(mounts(archive::store(&one_file(PROGRAM.1, false, disk::without_bom(&bytes))?)?));
        let (code, _) = sandboxes.run(&compiler)?;
        one_file(PROGRAM.1, false, &code[..])
    })?;
    Ok(mounts(compiled))
}

fn runner_archive() -> Result<Digest, Failure> {
    let path = prebuilt::wasm_runner()?;
    archive::cached(Recipe::new(("wasm runner", memo::file_digest(&path)?)), || {
        one_file(RUNNER.1, true, File::open(&path).map_err(|error| disk::unreadable(&path, error))?)
    })
}

fn one_file(name: &str, executable: bool, contents: impl Read) -> Result<Tree, Failure> {
    let fill = || -> io::Result<Tree> {
        let mut tree = Tree::new()?;
        tree.add_file(Path::new(name), executable, contents)?;
        Ok(tree)
    };
    fill().map_err(|error| Failure::unavailable(Check::Cache, error))
}
