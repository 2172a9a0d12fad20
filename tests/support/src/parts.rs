//! Finds what `scripts/setup` has installed, and skips tests that lack it.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, thread};

/// Says why a test does nothing, which is a failure where skips are forbidden.
///
/// A test runner takes such a test for passed, so `scripts/test` has it listed in the file `$STRONGROOM_SKIPS`.
pub fn skip(reason: &str) {
    assert!(env::var_os("STRONGROOM_NO_SKIP").is_none(), "{reason}");
    eprintln!("skipped: {reason}");
    if let Some(path) = env::var_os("STRONGROOM_SKIPS") {
        let line = format!("{} {}\t{reason}\n", env::var("CARGO_PKG_NAME").unwrap(), thread::current().name().unwrap());
        File::options().create(true).append(true).open(path).unwrap().write_all(line.as_bytes()).unwrap();
    }
}

fn or_skip(found: Option<PathBuf>, what: &Path) -> Option<PathBuf> {
    if found.is_none() {
        skip(&format!("{} is not installed; run scripts/setup", what.display()));
    }
    found
}

/// The folder that `scripts/common.sh` calls `tools`.
fn tools() -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = || variable("XDG_CACHE_HOME").unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cache"));
    variable("STRONGROOM_TOOLS").unwrap_or_else(|| cache().join("strongroom-tools"))
}

/// PATH as the scripts have it, so that a plain `cargo test` finds the same programs.
pub fn search_path() -> OsString {
    let inherited = env::var_os("PATH").unwrap_or_default();
    let folders = [tools().join("bin")].into_iter().chain(env::split_paths(&inherited)).chain(["/usr/sbin".into()]);
    env::join_paths(folders).unwrap()
}

/// A program, named by its path or found on [`search_path`]. Without it, the test is reported as skipped.
pub fn program(name: &str) -> Option<PathBuf> {
    or_skip(env::split_paths(&search_path()).map(|folder| folder.join(name)).find(|path| path.exists()), name.as_ref())
}

/// Whether [`program`] finds it.
pub fn installed(name: &str) -> bool {
    program(name).is_some()
}

/// The path, if it exists. If not, the test is reported as skipped.
pub fn present(path: impl AsRef<Path>) -> Option<PathBuf> {
    let path = path.as_ref();
    or_skip(path.exists().then(|| path.into()), path)
}

/// A path under `$STRONGROOM_TOOLS`, such as `python/bin/python`, if it is [`present`].
pub fn tool(path: &str) -> Option<PathBuf> {
    present(tools().join(path))
}

/// The guest's runtime, its firmware or the WebAssembly runner, if it is [`present`] beside the command.
pub fn prebuilt(name: &str) -> Option<PathBuf> {
    present(crate::binary().with_file_name("../lib/strongroom").join(name))
}
