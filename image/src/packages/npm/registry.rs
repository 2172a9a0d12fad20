//! Resolves and downloads packages with the owner's npm, which is kept from starting any program.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;
use serde_json::{Value, json};
use strongroom_protocol::{Check, Digest, Failure};

use super::names::{is_name, split};
use crate::lock::Pin;
use crate::memo::Recipe;
use crate::packages::fetching::{outside_the_registry, scratch_folder, take_downloads};
use crate::{disk, downloads, external, progress};

const MAX_LOCK_BYTES: u64 = 64 << 20;
/// What `no-programs.cjs` says before the repository that npm would have fetched.
const REFUSED: &str = "no program may run for";
const MAX_SETTINGS_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
struct PackageLock {
    packages: BTreeMap<String, Resolved>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Resolved {
    /// Given where the folder is an alias.
    name: Option<String>,
    version: String,
    resolved: String,
    integrity: String,
    in_bundle: bool,
    /// A list of names, or `true` for all.
    bundle_dependencies: Value,
    dependencies: BTreeMap<String, String>,
    optional_dependencies: BTreeMap<String, String>,
    peer_dependencies: BTreeMap<String, String>,
    os: Vec<String>,
    cpu: Vec<String>,
}

#[derive(Deserialize)]
struct Packed {
    name: String,
    version: String,
    filename: String,
    #[serde(default)]
    integrity: String,
}

/// A tarball in the cache.
struct Downloaded {
    sha256: Digest,
    /// Its hash as npm writes it.
    integrity: String,
}

impl Resolved {
    /// A dependency that neither comes with the package nor is asked of the registry.
    fn foreign_dependency(&self) -> Option<&String> {
        let is_bundled = |name: &str| match &self.bundle_dependencies {
            Value::Array(names) => names.iter().any(|bundled| bundled == name),
            all => *all == true,
        };
        let mut all = self.dependencies.iter().chain(&self.optional_dependencies).chain(&self.peer_dependencies);
        all.find(|(name, wanted)| !is_from_registry(wanted) && !is_bundled(name)).map(|(name, _)| name)
    }

    fn suits_guests(&self) -> bool {
        let admits = |list: &[String], ours: &str| {
            let (refused, named): (Vec<_>, Vec<_>) = list.iter().partition(|item| item.starts_with('!'));
            !refused.iter().any(|item| &item[1..] == ours)
                && (named.is_empty() || named.iter().any(|item| *item == ours || *item == "any"))
        };
        admits(&self.os, "linux") && admits(&self.cpu, "x64")
    }
}

/// Versions or a tag, perhaps of another package after `npm:`. npm reads all else as a URL, a repository or a path.
fn is_from_registry(wanted: &str) -> bool {
    let versions = wanted.strip_prefix("npm:").map_or(wanted, |alias| split(alias).1).trim().to_ascii_lowercase();
    let is_tarball = [".tgz", ".tar", ".tar.gz"].iter().any(|ending| versions.ends_with(ending));
    !versions.contains([':', '/', '\\']) && !versions.starts_with('.') && !is_tarball
}

/// The owner's settings for npm, which may take a registry's token from a variable as `${NAME}`.
fn settings() -> String {
    let variable = |name: &str| std::env::var_os(name).or_else(|| std::env::var_os(name.to_uppercase()));
    let user =
        variable("npm_config_userconfig").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".npmrc")));
    let files = user.into_iter().chain(variable("npm_config_globalconfig").map(PathBuf::from));
    let contents = files.filter_map(|path| disk::read(&path, MAX_SETTINGS_BYTES).ok());
    contents.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect()
}

/// An npm that works in this folder, on a project with these dependencies.
fn npm(folder: &Path, dependencies: Value) -> Result<Command, Failure> {
    // Without a project here, npm would take one from a folder above, and its settings with it.
    disk::replace(&folder.join("package.json"), json!({ "dependencies": dependencies }).to_string().as_bytes())?;
    disk::replace(&folder.join("no-programs.cjs"), include_bytes!("no-programs.cjs"))?;
    let settings = settings();
    let is_named = |name: &str| ["}", "?}"].iter().any(|end| settings.contains(&format!("${{{name}{end}")));
    let mut npm = external::command("npm", |name| name.to_lowercase().starts_with("npm_config_") || is_named(name));
    npm.current_dir(folder).env("NODE_OPTIONS", "--require=./no-programs.cjs");
    npm.args(["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error"]);
    // The Node that counts is the sandbox's.
    npm.arg("--no-engine-strict");
    Ok(npm)
}

pub(super) fn resolve(wanted: &[String]) -> Result<Vec<Pin>, Failure> {
    let package = &wanted.join(", ");
    let _progress = progress::begin(format!("resolving {package}"), 0);
    let folder = scratch_folder()?;
    let mut dependencies = BTreeMap::new();
    for (name, versions) in wanted.iter().map(|package| split(package)) {
        if !is_from_registry(versions) {
            return Err(outside_the_registry("the manifest", name));
        }
        dependencies.entry(name).or_insert(if versions.is_empty() { "latest" } else { versions });
    }
    let mut npm = npm(folder.path(), json!(dependencies))?;
    let options =
        ["install", "--package-lock-only", "--package-lock", "--lockfile-version=3", "--install-strategy=hoisted"];
    external::output(npm.args(options), &format!("resolve {package}")).map_err(|failure| {
        match failure.message.split_once(REFUSED).and_then(|(_, rest)| rest.lines().next()) {
            Some(repository) => outside_the_registry(package, repository.trim()),
            None => failure,
        }
    })?;
    let path = folder.path().join("package-lock.json");
    let lock = disk::read(&path, MAX_LOCK_BYTES).and_then(|bytes| Ok(serde_json::from_slice::<PackageLock>(&bytes)?));

    let mut resolved = Vec::new();
    for (file, entry) in lock.map_err(|error| disk::unreadable(&path, error))?.packages {
        let Some((_, alias)) = file.rsplit_once("node_modules/").filter(|_| !entry.in_bundle && entry.suits_guests())
        else {
            continue;
        };
        let name = entry.name.clone().unwrap_or_else(|| alias.into());
        if let Some(dependency) = entry.foreign_dependency() {
            return Err(outside_the_registry(&name, dependency));
        }
        if !entry.resolved.is_empty() && !entry.resolved.starts_with("http") {
            return Err(outside_the_registry(package, &name));
        }
        resolved.push((Pin { name, version: entry.version, file, sha256: Digest::ZERO }, entry.integrity));
    }
    with_digests(package, resolved)
}

/// Each pin comes with the hash that the registry states. Servers share most of their packages, so what a hash has
/// been seen to stand for is not downloaded again.
fn with_digests(package: &str, mut resolved: Vec<(Pin, String)>) -> Result<Vec<Pin>, Failure> {
    let seen = |pin: &Pin, integrity: &str| Recipe::new(("npm tarball", &pin.name, &pin.version, integrity));
    for (pin, integrity) in &mut resolved {
        pin.sha256 = seen(pin, integrity).recall().unwrap_or(Digest::ZERO);
    }
    let (known, new): (Vec<_>, Vec<_>) = resolved.into_iter().partition(|(pin, _)| pin.sha256 != Digest::ZERO);
    let downloaded = download(new.iter().map(|(pin, _)| pin))?;
    let pins = new.into_iter().map(|(pin, integrity)| {
        let missing = || Failure::unavailable(Check::PackageManager, format!("npm did not download {}", pin.name));
        let tarball = downloaded.get(&(pin.name.clone(), pin.version.clone())).ok_or_else(missing)?;
        if integrity.contains("sha512-") {
            // A package's shrinkwrap can name any tarball, which the registry's namesake must not stand in for.
            if tarball.integrity.is_empty() || !integrity.contains(&tarball.integrity) {
                return Err(outside_the_registry(package, &pin.name));
            }
            seen(&pin, &integrity).remember(|_| false, || Ok(tarball.sha256))?;
        }
        Ok(Pin { sha256: tarball.sha256, ..pin })
    });
    pins.chain(known.into_iter().map(|(pin, _)| Ok(pin))).collect()
}

pub(super) fn fetch(pins: &[Pin]) -> Result<(), Failure> {
    let missing = downloads::missing(pins);
    if !missing.is_empty() {
        let _progress = progress::begin(format!("fetching {} npm packages", missing.len()), 0);
        download(missing.iter().copied())?;
    }
    missing.iter().find(|pin| !downloads::has(&pin.sha256)).map_or(Ok(()), |pin| Err(downloads::mismatch(pin)))
}

/// Brings the tarballs into the cache, and returns them by name and version.
fn download<'a>(pins: impl Iterator<Item = &'a Pin>) -> Result<BTreeMap<(String, String), Downloaded>, Failure> {
    let wanted = pins.map(exactly).collect::<Result<BTreeSet<_>, _>>()?;
    if wanted.is_empty() {
        return Ok(BTreeMap::new());
    }
    let folder = scratch_folder()?;
    let tarballs = folder.path().join("tarballs");
    std::fs::create_dir(&tarballs).map_err(|error| disk::unwritable(&tarballs, error))?;
    let options = ["pack", "--json", "--prefer-offline", "--pack-destination=tarballs", "--"];
    let report = external::output(npm(folder.path(), json!({}))?.args(options).args(wanted), "download packages")?;
    let packed: Vec<Packed> = serde_json::from_str(&report)
        .map_err(|error| Failure::unavailable(Check::PackageManager, format!("cannot read npm's report: {error}")))?;
    let files = take_downloads(&tarballs)?;
    let digests = packed.into_iter().filter_map(|Packed { name, version, filename, integrity }| {
        // npm 8 reports a scoped package's file under another name than it wrote.
        let sha256 = *files.get(&filename.trim_start_matches('@').replace('/', "-"))?;
        Some(((name, version), Downloaded { sha256, integrity }))
    });
    Ok(digests.collect())
}

/// The lock may come from a stranger's pull request, and npm also takes paths and addresses here.
fn exactly(pin: &Pin) -> Result<String, Failure> {
    let is_version = pin.version.starts_with(|first: char| first.is_ascii_digit())
        && pin.version.chars().all(|character| character.is_ascii_alphanumeric() || "-.+".contains(character));
    if is_name(&pin.name) && is_version && is_from_registry(&pin.version) {
        return Ok(format!("{}@{}", pin.name, pin.version));
    }
    Err(Failure::usage(
        Check::Lock,
        format!("`{} {}` in the lock is not a package and a version", pin.name, pin.version),
    ))
}
