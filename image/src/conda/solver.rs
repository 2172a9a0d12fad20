//! Chooses a release of an interpreter and of each library that it needs: the newest that go together.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::index::{Index, PLATFORM, Record};
use super::spec::{admits, compare, name_in};
use crate::lock::Pin;

/// Data that the root has, conda's own bookkeeping, and what only compilers and desktops use.
const NOT_NEEDED: &[&str] =
    &["_libgcc_mutex", "_openmp_mutex", "ca-certificates", "ld_impl_linux-64", "pip", "python_abi", "tk", "tzdata"];
/// The oldest glibc on which a runtime must run.
const GLIBC: &str = "2.34";
/// An interpreter takes a few dozen.
const MAX_STEPS: usize = 10_000;
const MAX_PACKAGES: usize = 200;

pub(super) fn solve(index: &Index, package: &str, version: &str) -> Option<Vec<Pin>> {
    let wanted = format!("{package} ={version}");
    let mut search = Search { index, wanted: &wanted, releases: BTreeMap::new(), chosen: Vec::new(), steps: 0 };
    let pin = |record: &Rc<Record>| Pin {
        name: record.name.clone(),
        version: record.version.clone(),
        file: format!("{PLATFORM}/{}", record.file),
        sha256: record.sha256,
    };
    search.complete().then(|| search.chosen.iter().map(pin).collect())
}

struct Search<'a> {
    index: &'a Index<'a>,
    wanted: &'a String,
    /// By name, best first.
    releases: BTreeMap<String, Vec<Rc<Record>>>,
    chosen: Vec<Rc<Record>>,
    steps: usize,
}

impl Search<'_> {
    /// Adds to the chosen until nothing is missing, or leaves them as they were.
    fn complete(&mut self) -> bool {
        self.steps += 1;
        let needed =
            self.chosen.iter().flat_map(|record| &record.depends).chain([self.wanted]).map(|spec| name_in(spec));
        let is_missing = |name: &&str| {
            !name.starts_with("__")
                && !NOT_NEEDED.contains(name)
                && self.chosen.iter().all(|record| record.name != *name)
        };
        let missing = Vec::from_iter(needed.filter(is_missing).map(String::from));
        // The package with the fewest choices goes first, so that a dead end shows at once.
        let Some(choices) = missing.iter().map(|name| self.choices(name)).min_by_key(Vec::len) else { return true };
        for record in choices {
            if self.steps > MAX_STEPS || self.chosen.len() >= MAX_PACKAGES {
                break;
            }
            self.chosen.push(record);
            if self.complete() {
                return true;
            }
            self.chosen.pop();
        }
        false
    }

    fn choices(&mut self, name: &str) -> Vec<Rc<Record>> {
        let releases = self.releases.entry(name.into()).or_insert_with(|| best_first(self.index.records_of(name)));
        let asked = self.chosen.iter().flat_map(|record| specs(record)).chain([self.wanted]);
        let asked = Vec::from_iter(asked.filter(|spec| name_in(spec) == name));
        let is_met = |spec: &String| match name_in(spec) {
            "__glibc" => admits(spec, GLIBC, ""),
            name => self.chosen.iter().all(|other| other.name != name || admits(spec, &other.version, &other.build)),
        };
        let fits = |record: &&Rc<Record>| {
            asked.iter().all(|spec| admits(spec, &record.version, &record.build)) && specs(record).all(is_met)
        };
        releases.iter().filter(fits).cloned().collect()
    }
}

fn specs(record: &Record) -> impl Iterator<Item = &String> {
    record.depends.iter().chain(&record.constrains)
}

fn best_first(mut records: Vec<Record>) -> Vec<Rc<Record>> {
    // Wheels are chosen for the ordinary CPython, which these builds are not.
    let is_other_python = |record: &Record| {
        record.name == "python"
            && (record.version.contains(char::is_alphabetic)
                || record.build.ends_with('t')
                || ["debug", "pypy", "graalpy"].iter().any(|word| record.build.contains(word)))
    };
    records.retain(|record| record.track_features.as_deref().is_none_or(str::is_empty) && !is_other_python(record));
    let build = |record: &Record| (record.build_number, record.timestamp);
    records.sort_by(|a, b| compare(&b.version, &a.version).then(build(b).cmp(&build(a))));
    records.into_iter().map(Rc::new).collect()
}
