//! The links that maintainers' scripts would make. The scripts are read, and never run.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::archive::{Entry, Tree};
use crate::disk;
use crate::lock::Pin;

const MAX_SCRIPT_BYTES: u64 = 1 << 20;
/// Debian's answers to fontconfig's questions.
const FONT_SETTINGS: &[&str] = &["10-hinting-slight.conf", "70-no-bitmaps-except-emoji.conf"];

/// Each link's possible targets, by priority.
#[derive(Default)]
pub(super) struct Alternatives(BTreeMap<PathBuf, BTreeMap<i64, PathBuf>>);

impl Alternatives {
    pub(super) fn note(&mut self, script: &str) {
        for (link, priority, target) in alternatives_in(script) {
            self.add(link, priority, target);
        }
    }

    fn add(&mut self, link: PathBuf, priority: i64, target: PathBuf) {
        self.0.entry(link).or_default().insert(priority, target);
    }
}

pub(crate) fn java_home(version: &str) -> String {
    format!("/usr/lib/jvm/java-{version}-openjdk-amd64")
}

pub(super) fn apply(tree: &mut Tree, mut alternatives: Alternatives, pins: &[Pin]) -> io::Result<()> {
    // Java's script makes its links in a loop.
    for version in pins.iter().filter_map(|pin| pin.name.strip_prefix("openjdk-")?.strip_suffix("-jre-headless")) {
        let programs = Path::new(&java_home(version)).join("bin");
        for name in tree.names_in(&programs) {
            alternatives.add(Path::new("/usr/bin").join(&name), version.parse().unwrap_or(0), programs.join(name));
        }
    }
    for name in FONT_SETTINGS {
        let target = Path::new("/usr/share/fontconfig/conf.avail").join(name);
        alternatives.add(Path::new("/etc/fonts/conf.d").join(name), 0, target);
    }
    for (link, choices) in alternatives.0 {
        let best = choices.into_values().rev().find(|target| tree.contains(target));
        if let Some(target) = best.filter(|_| !tree.contains(&link)) {
            tree.add(&link, Entry::Link(target))?;
        }
    }
    Ok(())
}

pub(super) fn postinst(control: &mut dyn Read) -> io::Result<String> {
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
