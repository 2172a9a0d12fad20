//! A root file system from packages. They are unpacked and never configured, so no maintainer's script runs.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use strongroom_protocol::{Check, Failure};

use super::deb::{self, Part};
use super::{Request, Take};
use crate::archive::{Entry, Overlay, Tree};
use crate::lock::Pin;
use crate::{disk, downloads, progress};

pub(crate) const DEFAULT_SUITE: &str = "trixie";
/// What scripts take for granted. Debian calls these essential, so no package declares that it needs them.
const BASE: &[&str] =
    &["base-files", "bash", "coreutils", "dash", "findutils", "grep", "gzip", "libc-bin", "mawk", "sed", "tar"];
/// A root lives in the guest's RAM, and no tool reads these.
const UNREAD: &[&str] = &["usr/share/doc", "usr/share/man", "usr/share/info", "usr/share/locale", "usr/share/lintian"];
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

pub(crate) fn root_request(suite: &str, packages: &BTreeSet<String>) -> Request {
    let packages = BASE.iter().map(|name| name.to_string()).chain(packages.iter().cloned()).collect();
    Request { suite: suite.into(), packages, take: Take::Closure }
}

pub(crate) fn root_tree(pins: &[Pin]) -> Result<Tree, Failure> {
    let debs = super::fetch(pins)?;
    let progress = progress::begin(format!("unpacking {} Debian packages", pins.len()), pins.len());
    let mut tree = merged_usr().map_err(|error| Failure::unavailable(Check::Cache, error))?;
    let mut alternatives = BTreeMap::new();
    for (pin, deb) in pins.iter().zip(&debs) {
        let unpacked = deb::read(deb, Part::Data, |data| tree.unpack(data, Overlay::Package));
        let script = unpacked.and_then(|()| deb::read(deb, Part::Control, postinst));
        for (link, priority, target) in alternatives_in(&script.map_err(|error| downloads::malformed(pin, error))?) {
            alternatives.entry(link).or_insert_with(BTreeMap::new).insert(priority, target);
        }
        progress.inc(1);
    }
    for folder in UNREAD {
        // Licences stay, as a root is copied to the host.
        let licences =
            |path: &Path| path.ends_with("copyright") || path.starts_with("usr/share/doc") && path.iter().count() <= 4;
        tree.remove_under(Path::new(folder), |path| !licences(path));
    }
    for (link, choices) in alternatives {
        let best = choices.into_values().rev().find(|target| tree.contains(target));
        if let Some(target) = best.filter(|_| !tree.contains(&link)) {
            tree.add(&link, Entry::Link(target)).map_err(|error| Failure::usage(Check::Package, error))?;
        }
    }
    Ok(tree)
}

/// Before trixie, packages have files under both /lib and /usr/lib, and the installer joins the two.
fn merged_usr() -> io::Result<Tree> {
    let mut tree = Tree::new()?;
    for name in ["bin", "sbin", "lib", "lib64"] {
        tree.add(&Path::new("usr").join(name), Entry::Folder)?;
        tree.add(Path::new(name), Entry::Link(Path::new("usr").join(name)))?;
    }
    Ok(tree)
}

fn postinst(control: &mut dyn Read) -> io::Result<String> {
    for entry in tar::Archive::new(control).entries()? {
        let entry = entry?;
        if entry.path()?.ends_with("postinst") {
            return Ok(String::from_utf8_lossy(&disk::read_all(entry, MAX_SCRIPT_BYTES)?).into());
        }
    }
    Ok(String::new())
}

/// The link, priority and target of each `update-alternatives --install` with literal arguments, and of its
/// `--slave`s. Without these links there would be no `awk`, `which` or `libblas.so.3`.
fn alternatives_in(script: &str) -> Vec<(PathBuf, i64, PathBuf)> {
    let mut found = Vec::new();
    for line in script.replace("\\\n", " ").lines().filter(|line| line.contains("update-alternatives")) {
        let words: Vec<_> = line.split_whitespace().map(|word| word.trim_matches(['"', '\''])).collect();
        let priority = words.windows(5).find(|words| words[0] == "--install").and_then(|words| words[4].parse().ok());
        let is_literal = |path: &str| path.starts_with('/') && !path.contains('$');
        for words in words.windows(4).filter(|words| matches!(words[0], "--install" | "--slave")) {
            if is_literal(words[1]) && is_literal(words[3]) {
                found.push((words[1].into(), priority.unwrap_or(0), words[3].into()));
            }
        }
    }
    found
}
