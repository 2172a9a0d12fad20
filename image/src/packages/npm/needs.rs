//! What pinned packages ask of the Node that runs them.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use strongroom_protocol::Failure;

use super::names::split;
use super::{MAX_PACKAGE_JSON_BYTES, engines, registry};
use crate::archive::{self, decompressed};
use crate::lock::Pin;
use crate::memo::Recipe;
use crate::{disk, downloads};

/// Long-term releases, the preferred first. Older add-ons do not compile for the newest.
const FOR_SCRIPTS: [u64; 6] = [24, 22, 26, 28, 20, 18];
const FOR_ADDONS: [u64; 6] = [22, 24, 26, 28, 20, 18];
/// An install script that names one of these downloads its add-on, or else compiles it.
const COMPILERS: &[&str] = &["node-gyp", "node-pre-gyp", "prebuild-install"];

#[derive(Serialize, Deserialize)]
pub(crate) struct Needs {
    /// The `engines.node` of the packages that were asked for, and of those that they cannot do without.
    asked: BTreeSet<String>,
    others: BTreeSet<String>,
    /// One of those has an add-on that no package brings ready-made.
    pub(crate) compiler: bool,
}

/// What a tarball says of itself.
#[derive(Default, Serialize, Deserialize)]
struct Contents {
    engines: String,
    required: Vec<String>,
    optional: Vec<String>,
    would_compile: bool,
    has_addon: bool,
}

impl Needs {
    pub(crate) fn of(wanted: &[String], pins: &[Pin]) -> Result<Self, Failure> {
        Recipe::new(("npm needs", wanted, pins)).remember(|_| true, || Self::find(wanted, pins))
    }

    fn find(wanted: &[String], pins: &[Pin]) -> Result<Self, Failure> {
        registry::fetch(pins)?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let contents = downloads::side_by_side(pins, cores, |pin| {
            let read =
                || Contents::of(&downloads::path(&pin.sha256)?).map_err(|error| downloads::malformed(pin, error));
            Recipe::new(("npm contents", pin.sha256)).remember(|_| true, read)
        })?;
        let by_folder = pins.iter().map(|pin| Path::new(&pin.file)).zip(&contents);
        let by_folder = std::collections::BTreeMap::from_iter(by_folder);
        // As Node looks for it.
        let find = |from: &Path, name: &str| {
            from.ancestors().find_map(|above| by_folder.get_key_value(&*above.join("node_modules").join(name)))
        };
        let mut pending = Vec::from_iter(wanted.iter().filter_map(|package| find(Path::new(""), split(package).0)));
        let asked = pending.iter().map(|(_, package)| package.engines.clone()).collect();
        let (mut needs, mut seen) = (Self { asked, others: BTreeSet::new(), compiler: false }, BTreeSet::new());
        while let Some((folder, package)) = pending.pop() {
            if seen.insert(folder) {
                let extras = package.optional.iter().filter_map(|name| find(folder, name));
                let is_ready = package.has_addon || extras.into_iter().any(|(_, extra)| extra.has_addon);
                needs.compiler |= package.would_compile && !is_ready;
                needs.others.insert(package.engines.clone());
                pending.extend(package.required.iter().filter_map(|name| find(folder, name)));
            }
        }
        Ok(needs)
    }

    /// The major version to take in place of the Node that is `present`, if that is missing or another fits better.
    pub(crate) fn better_than(&self, present: Option<[u64; 3]>) -> Option<u64> {
        // Some old packages name only versions that are long gone, so the most that can be had is enough.
        let fit = |version: [u64; 3]| {
            [&self.asked, &self.others]
                .map(|ranges| ranges.iter().filter(|range| engines::admits(range, version)).count())
        };
        let newest_of = |major: u64| fit([major, u64::MAX, 0]);
        let majors = if self.compiler { FOR_ADDONS } else { FOR_SCRIPTS };
        let best = majors.into_iter().rev().max_by_key(|major| newest_of(*major));
        best.filter(|best| self.compiler || present.is_none_or(|present| newest_of(*best) > fit(present)))
    }
}

impl Contents {
    fn of(tarball: &Path) -> io::Result<Self> {
        let (mut description, mut has_gyp, mut has_addon) = (Value::Null, false, false);
        let tar = io::Read::take(decompressed(File::open(tarball)?)?, archive::MAX_BYTES);
        for entry in tar::Archive::new(tar).entries()? {
            let entry = entry?;
            let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            match path.split_once('/').unwrap_or_default().1 {
                "package.json" => {
                    let text = disk::read_all(entry, MAX_PACKAGE_JSON_BYTES)?;
                    description = serde_json::from_slice(disk::without_bom(&text))?;
                }
                "binding.gyp" => has_gyp = true,
                // node-pty, for one, brings add-ons for other systems only.
                name => has_addon |= name.ends_with(".node") && !name.contains("darwin") && !name.contains("win32"),
            }
        }
        let names = |key: &str| description[key].as_object().into_iter().flat_map(|names| names.keys().cloned());
        let optional = Vec::from_iter(names("optionalDependencies"));
        let script = description["scripts"]["install"].as_str().unwrap_or("node-gyp");
        Ok(Self {
            engines: description["engines"]["node"].as_str().unwrap_or_default().into(),
            required: names("dependencies").filter(|name| !optional.contains(name)).collect(),
            would_compile: has_gyp && COMPILERS.iter().any(|compiler| script.contains(compiler)),
            optional,
            has_addon,
        })
    }
}
