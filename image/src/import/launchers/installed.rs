//! Tells from where a program is installed on this machine which package it is of.

use std::path::{Path, PathBuf};

use super::program_name;
use crate::import::Options;

pub(super) enum Installed {
    Npm(String),
    Pypi(String),
}

/// With its links followed.
pub(super) fn locate(command: &str, folder: &Path, options: &Options) -> Option<PathBuf> {
    if command.contains('/') {
        return options.resolve(folder, command).canonicalize().ok();
    }
    let folders = std::env::split_paths(options.variables.get("PATH")?);
    folders.map(|folder| folder.join(command)).find(|path| path.is_file())?.canonicalize().ok()
}

pub(super) fn package_of(path: &Path) -> Option<Installed> {
    let text = path.to_str()?;
    if let Some((_, inside)) = text.rsplit_once("/node_modules/") {
        let segments = inside.split('/').take(if inside.starts_with('@') { 2 } else { 1 });
        return Some(Installed::Npm(Vec::from_iter(segments).join("/"))).filter(|_| !inside.starts_with('.'));
    }
    distribution(path, &format!("/bin/{},", program_name(text))).map(Installed::Pypi)
}

/// The distribution that has installed this module for the Python at `python`.
pub(super) fn package_with_module(python: &Path, module: &str) -> Option<String> {
    distribution(python, &format!("\n{}/", module.replace('.', "/")))
        .or_else(|| distribution(python, &format!("\n{}.py,", module.replace('.', "/"))))
}

/// `NAME==VERSION` of the distribution whose list of files has `mark`, in the environment of a program in `bin`.
fn distribution(program: &Path, mark: &str) -> Option<String> {
    let children = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let installed =
        children(program.parent()?.with_file_name("lib")).flat_map(|python| children(python.join("site-packages")));
    installed.filter(|path| path.extension().is_some_and(|extension| extension == "dist-info")).find_map(|path| {
        let files = format!("\n{}", std::fs::read_to_string(path.join("RECORD")).ok()?);
        // One that was installed from a folder or a repository may share its name with a stranger's on PyPI.
        let is_from_registry = !path.join("direct_url.json").exists();
        let (name, version) = path.file_stem()?.to_str()?.split_once('-')?;
        (is_from_registry && files.contains(mark)).then(|| format!("{}=={version}", name.replace('_', "-")))
    })
}
