//! Resolves and downloads with the owner's pip, which is given only wheels: reading a source distribution runs it.

use std::path::Path;

use serde::{Deserialize, Serialize};
use strongroom_protocol::{Check, Digest, Failure};

use super::Python;
use super::names::normalised;
use crate::lock::Pin;
use crate::packages::fetching::{outside_the_registry, scratch_folder, take_downloads};
use crate::{disk, downloads, external, progress};

/// What `pip_for.py` says before the name of a dependency that is given by URL, and of the package that has it.
const OUTSIDE_THE_INDEX: &str = "outside the index:";
const MAX_REPORT_BYTES: u64 = 1 << 20;

/// What is not skipped is for `pip_for.py`.
#[derive(Default, Serialize)]
pub(super) struct Question<'a> {
    #[serde(skip)]
    pub(super) requirements: &'a [String],
    #[serde(skip)]
    pub(super) options: &'a [&'a str],
    #[serde(skip)]
    pub(super) preferred: Vec<&'a Pin>,
    /// Downloads that pip may take as wheels of these names.
    #[serde(skip)]
    pub(super) own_wheels: Vec<(String, Digest)>,
    /// Stop at a release that has only a source distribution, unless its package is passed over.
    pub(super) takes_sources: bool,
    pub(super) passed_over: Vec<String>,
    /// Get only the source distribution of this name.
    pub(super) file: Option<&'a str>,
    /// Stop if this package's newest release is for one of the other Pythons.
    pub(super) newest: Option<&'a str>,
    pub(super) other_pythons: &'a [&'a str],
}

pub(super) enum Answer {
    Wheels(Vec<Pin>),
    /// pip cannot go on without a wheel of this.
    Source(Pin),
    /// If it `is_certain`, one of the `pythons` is wanted even though pip might find a way with this one.
    Failed {
        failure: Failure,
        pythons: Vec<String>,
        is_certain: bool,
    },
}

/// What `pip_for.py` has found.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Report {
    /// A name, a version, and the name of the file that is at `source`.
    source: Option<[String; 3]>,
    pythons: Vec<String>,
    is_certain: bool,
}

pub(super) fn wheels(python: &Python, requirements: &[String]) -> Result<Vec<Pin>, Failure> {
    files(python, &Question { requirements, ..Question::default() })
}

pub(super) fn fetch(python: &Python, pins: &[Pin]) -> Result<(), Failure> {
    let missing = downloads::missing(pins);
    if missing.is_empty() {
        return Ok(());
    }
    let _progress = progress::begin(format!("fetching {} packages from PyPI", missing.len()), 0);
    let (wheels, sources): (Vec<&Pin>, Vec<_>) = missing.iter().partition(|pin| pin.file.ends_with(".whl"));
    for pin in sources {
        files(python, &Question { requirements: &[exactly(pin)?], file: Some(&pin.file), ..Question::default() })?;
    }
    let lines = wheels.iter().map(|pin| Ok(format!("{} --hash=sha256:{}", exactly(pin)?, pin.sha256)));
    let requirements = &lines.collect::<Result<Vec<_>, Failure>>()?;
    let question = Question { requirements, options: &["--no-deps", "--require-hashes"], ..Question::default() };
    if !wheels.is_empty() {
        files(python, &question).map_err(|failure| {
            let is_mismatch = failure.message.contains("Expected sha256");
            let named = wheels.iter().find(|pin| is_mismatch && failure.message.contains(&pin.sha256.to_string()));
            named.map_or(failure.clone(), |pin| downloads::mismatch(pin))
        })?;
    }
    missing.iter().find(|pin| !downloads::has(&pin.sha256)).map_or(Ok(()), |pin| Err(downloads::mismatch(pin)))
}

fn files(python: &Python, question: &Question) -> Result<Vec<Pin>, Failure> {
    match ask(python, question)? {
        Answer::Wheels(pins) => Ok(pins),
        Answer::Source(pin) => Ok(vec![pin]),
        Answer::Failed { failure, .. } => Err(failure),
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

pub(super) fn ask(python: &Python, question: &Question) -> Result<Answer, Failure> {
    let scratch = scratch_folder()?;
    let folder = scratch.path();
    let Err(failure) = external::output(
        &mut pip(python, question, folder)?,
        &format!("get wheels for Python {} with pip", python.full_version),
    ) else {
        return take_downloads(&folder.join("wheels"))?
            .into_iter()
            .map(pin)
            .collect::<Result<_, _>>()
            .map(Answer::Wheels);
    };
    if let Some((_, names)) = failure.message.rsplit_once(OUTSIDE_THE_INDEX) {
        let (name, needed_by) = names.trim().split_once(' ').unwrap_or_default();
        return Err(outside_the_registry(needed_by, name));
    }
    let report = disk::read(&folder.join("report.json"), MAX_REPORT_BYTES).unwrap_or_default();
    let Report { source, mut pythons, is_certain } = serde_json::from_slice(&report).unwrap_or_default();
    if let Some([name, version, file]) = source {
        let sha256 = std::fs::File::open(folder.join("source")).and_then(downloads::store);
        let sha256 = sha256.map_err(|error| Failure::unavailable(Check::Cache, error))?;
        return Ok(Answer::Source(Pin { name, version, file, sha256 }));
    }
    // Not every index states a wheel's `Requires-Python` beside its link.
    if pythons.is_empty() && failure.message.contains("requires a different Python") {
        pythons = question.other_pythons.iter().map(|version| version.to_string()).collect();
    }
    Ok(Answer::Failed { failure, pythons, is_certain })
}

fn pin((file, sha256): (String, Digest)) -> Result<Pin, Failure> {
    match file.split('-').collect::<Vec<_>>()[..] {
        [name, version, ..] if file.ends_with(".whl") => {
            Ok(Pin { name: normalised(name), version: version.into(), file: file.clone(), sha256 })
        }
        _ => Err(Failure::usage(Check::Package, format!("pip downloaded {file}, which is not a wheel"))),
    }
}

fn pip(python: &Python, question: &Question, folder: &Path) -> Result<std::process::Command, Failure> {
    let preferred = question.preferred.iter().map(|pin| exactly(pin)).collect::<Result<Vec<_>, _>>()?;
    disk::replace(&folder.join("wanted"), question.requirements.join("\n").as_bytes())?;
    disk::replace(&folder.join("preferred"), preferred.join("\n").as_bytes())?;
    disk::replace(&folder.join("question.json"), &serde_json::to_vec(question).expect("a question can be encoded"))?;
    let mut pip = external::command("python3", |name| name.starts_with("PIP_"));
    pip.current_dir(folder).args(["-c", include_str!("pip_for.py"), &python.full_version]);
    pip.args(["download", "--quiet", "--no-input", "--disable-pip-version-check", "--only-binary=:all:"]);
    pip.args(["--implementation=cp", "--python-version", &python.full_version]).args(question.options);
    pip.args(platforms(python).iter().map(|platform| format!("--platform={platform}_x86_64")));
    pip.args(["--dest=wheels", "--requirement=wanted", "--constraint=preferred"]);
    for (name, wheel) in &question.own_wheels {
        let path = folder.join(name);
        std::fs::copy(downloads::path(wheel)?, &path).map_err(|error| disk::unwritable(&path, error))?;
        pip.arg(format!("--find-links={name}"));
    }
    Ok(pip)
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
