//! Resolves and downloads wheels with the owner's pip. Source distributions are never taken, as reading one runs it.

use std::collections::BTreeMap;

use strongroom_protocol::{Check, Digest, Failure};

use super::Python;
use super::names::normalised;
use crate::lock::Pin;
use crate::packages::fetching::{outside_the_registry, scratch_folder, take_downloads};
use crate::{disk, downloads, external, progress};

/// What `pip_for.py` says before the name of a dependency that is given by URL, and of the package that has it.
const OUTSIDE_THE_INDEX: &str = "outside the index:";

pub(super) fn resolve(python: &Python, requirements: &[String], preferred: &[Pin]) -> Result<Vec<Pin>, Failure> {
    let _progress = progress::begin(format!("resolving {} for Python {}", requirements.join(", "), python.version), 0);
    let wheels = match download(python, &[], requirements, preferred) {
        Err(_) if !preferred.is_empty() => download(python, &[], requirements, &[]),
        other => other,
    };
    let pins = wheels?.into_iter().map(|(file, sha256)| match file.split('-').collect::<Vec<_>>()[..] {
        [name, version, ..] if file.ends_with(".whl") => {
            Ok(Pin { name: normalised(name), version: version.into(), file: file.clone(), sha256 })
        }
        _ => Err(Failure::usage(Check::Package, format!("{file} is not a wheel, and only wheels can be installed"))),
    });
    pins.collect()
}

pub(super) fn fetch(python: &Python, pins: &[Pin]) -> Result<(), Failure> {
    let missing = downloads::missing(pins);
    if missing.is_empty() {
        return Ok(());
    }
    let _progress = progress::begin(format!("fetching {} wheels", missing.len()), 0);
    let lines = missing.iter().map(|pin| Ok(format!("{} --hash=sha256:{}", exactly(pin)?, pin.sha256)));
    match download(python, &["--no-deps", "--require-hashes"], &lines.collect::<Result<Vec<_>, Failure>>()?, &[]) {
        Err(failure) if failure.message.contains("Expected sha256") => {
            let named = missing.iter().find(|pin| failure.message.contains(&pin.sha256.to_string()));
            Err(named.map_or(failure.clone(), |pin| downloads::mismatch(pin)))
        }
        other => {
            other.and_then(|_| downloads::missing(pins).first().map_or(Ok(()), |pin| Err(downloads::mismatch(pin))))
        }
    }
}

/// The lock may come from a stranger's pull request, and a line of a requirements file can hold options.
fn exactly(pin: &Pin) -> Result<String, Failure> {
    let is_plain = |text: &str| {
        text.starts_with(|first: char| first.is_ascii_alphanumeric())
            && text.chars().all(|character| character.is_ascii_alphanumeric() || "-_.+!".contains(character))
    };
    if is_plain(&pin.name) && is_plain(&pin.version) {
        return Ok(format!("{}=={}", pin.name, pin.version));
    }
    Err(Failure::usage(
        Check::Lock,
        format!("`{} {}` in the lock is not a package and a version", pin.name, pin.version),
    ))
}

fn download(
    python: &Python,
    options: &[&str],
    requirements: &[String],
    constraints: &[Pin],
) -> Result<BTreeMap<String, Digest>, Failure> {
    let folder = scratch_folder()?;
    let constraints = constraints.iter().map(exactly).collect::<Result<Vec<_>, _>>()?;
    disk::replace(&folder.path().join("wanted"), requirements.join("\n").as_bytes())?;
    disk::replace(&folder.path().join("preferred"), constraints.join("\n").as_bytes())?;
    let mut pip = external::command("python3", |name| name.starts_with("PIP_"));
    pip.current_dir(folder.path()).args(["-c", include_str!("pip_for.py"), &python.full_version]);
    pip.args(["download", "--quiet", "--no-input", "--disable-pip-version-check", "--only-binary=:all:"]);
    pip.args(["--implementation=cp", "--python-version", &python.full_version]).args(options);
    pip.args(platforms(python).iter().map(|platform| format!("--platform={platform}_x86_64")));
    pip.args(["--dest=wheels", "--requirement=wanted", "--constraint=preferred"]);
    let downloaded = external::output(&mut pip, &format!("get wheels for Python {} with pip", python.full_version));
    downloaded.map_err(|failure| match failure.message.rsplit_once(OUTSIDE_THE_INDEX) {
        Some((_, names)) => {
            let (name, needed_by) = names.trim().split_once(' ').unwrap_or_default();
            outside_the_registry(needed_by, name)
        }
        None => failure,
    })?;
    take_downloads(&folder.path().join("wheels"))
}

/// Best first.
fn platforms(python: &Python) -> Vec<String> {
    match python.manylinux() {
        Some(newest) => {
            (5..=newest).rev().map(|minor| format!("manylinux_2_{minor}")).chain(["manylinux2014".into()]).collect()
        }
        None => vec!["musllinux_1_2".into(), "musllinux_1_1".into()],
    }
}
