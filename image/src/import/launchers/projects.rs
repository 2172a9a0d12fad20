//! What a script's own project says that it depends on.

use std::path::Path;

use serde_json::Value;

use crate::disk;
use crate::import::draft::Draft;
use crate::import::reading::document;
use crate::manifest::{is_npm_package, is_requirement};

const MAX_BYTES: u64 = 4 << 20;
/// How far above a script its project may begin.
const MAX_DEPTH: usize = 4;

/// The nearest folder above the script with one of these files, or else its own.
pub(super) fn root_of<'a>(script: &'a Path, files: &[&str], draft: &Draft) -> &'a Path {
    let is_root = |folder: &&Path| files.iter().any(|file| folder.join(file).is_file());
    let home = draft.options.home();
    let mut above = script.ancestors().skip(1).take(MAX_DEPTH).take_while(|folder| Some(*folder) != home.as_deref());
    above.find(is_root).or(script.parent()).unwrap_or(script)
}

fn text(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(disk::without_bom(&disk::read(path, MAX_BYTES).ok()?)).into())
}

/// Empty if they are installed in the folder.
pub(super) fn npm_dependencies(root: &Path, draft: &mut Draft) -> Vec<String> {
    let package = document(&root.join("package.json")).unwrap_or_default();
    let listed = package["dependencies"].as_object().filter(|_| !root.join("node_modules").is_dir());
    let written = listed.into_iter().flatten().map(|(name, range)| format!("{name}@{}", range.as_str().unwrap_or("*")));
    pinnable(written.collect(), is_npm_package, draft)
}

/// From the script's own head (PEP 723), or else from `pyproject.toml` or `requirements.txt`.
pub(super) fn python_dependencies(root: &Path, script: Option<&Path>, draft: &mut Draft) -> Vec<String> {
    let project = document(&root.join("pyproject.toml")).unwrap_or_default();
    let inline = script.and_then(inline_metadata).unwrap_or_default();
    match inline["dependencies"].as_array().or(project["project"]["dependencies"].as_array()) {
        Some(listed) => requirements(listed.iter().filter_map(Value::as_str), draft),
        None if root.join("requirements.txt").is_file() => requirements_file(&root.join("requirements.txt"), draft),
        None => Vec::new(),
    }
}

fn inline_metadata(script: &Path) -> Option<Value> {
    let text = text(script)?;
    let lines = text.lines().skip_while(|line| *line != "# /// script").skip(1).take_while(|line| *line != "# ///");
    toml::from_str(&Vec::from_iter(lines.map(|line| line.trim_start_matches('#'))).join("\n")).ok()
}

pub(super) fn requirements_file(path: &Path, draft: &mut Draft) -> Vec<String> {
    let Some(text) = text(path) else {
        draft.note(format!("{} cannot be read; list what it needs in `packages`", path.display()));
        return Vec::new();
    };
    let lines = text.lines().map(|line| line.split(['#', '\\']).next().unwrap_or_default().trim());
    requirements(lines.filter(|line| !line.is_empty() && !line.starts_with("--hash")), draft)
}

fn requirements<'a>(written: impl Iterator<Item = &'a str>, draft: &mut Draft) -> Vec<String> {
    // A manifest's requirement has no marker. Those for another system are the ones that would fail to install.
    let is_foreign =
        |marker: &str| marker.contains("==") && ["win32", "Windows", "arwin"].iter().any(|os| marker.contains(os));
    let parts = written.map(|line| line.split_once(';').unwrap_or((line, "")));
    let own = parts
        .filter(|(_, marker)| !is_foreign(marker))
        .map(|(requirement, _)| requirement.trim().replace(['(', ')'], ""));
    pinnable(own.collect(), is_requirement, draft)
}

fn pinnable(mut all: Vec<String>, is_pinnable: fn(&str) -> bool, draft: &mut Draft) -> Vec<String> {
    let count = all.len();
    all.retain(|written| is_pinnable(written));
    if all.len() < count {
        draft.note("a dependency that does not come from a registry is left out; install it in the server's folder");
    }
    all
}

/// The module and the function behind one of `[project.scripts]`.
pub(super) fn entry_point(root: &Path, name: &str) -> Option<(String, String)> {
    let project = document(&root.join("pyproject.toml")).ok()?;
    let (module, function) = project["project"]["scripts"][name].as_str()?.split_once(':')?;
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c));
    (is_name(module) && is_name(function)).then(|| (module.into(), function.into()))
}
