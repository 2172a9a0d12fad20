//! The tables that one server adds to the manifest, while they are worked out.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::Options;
use super::finding::{Doubt, Finder};
use super::reading::secret_in;
use crate::manifest::is_variable_name;
use crate::services::DeclaredUpstream;
use crate::services::writing::{entries, entry, inline};

/// Other keys come after these, in alphabetical order.
const FIRST_KEYS: &[&str] = &["url", "npm", "pypi", "image", "bin", "command", "args"];

/// What the servers before this one have taken.
#[derive(Default)]
pub(super) struct Taken {
    /// A secret's upstream takes its name, and a remote server is an upstream. So all kinds share their names.
    names: BTreeSet<String>,
    volumes: BTreeSet<String>,
    /// With the value that the configuration had for each.
    variables: BTreeMap<String, String>,
    /// The owner's folders that any server mounts, a later one too.
    pub(super) own_folders: Vec<PathBuf>,
}

/// A value that the owner's side must be able to read.
#[derive(Clone)]
pub(super) struct Source {
    pub(super) variable: String,
    /// As the configuration had it, which may be a reference.
    pub(super) value: String,
    /// Where it stood, for the owner to copy it from.
    pub(super) origin: String,
}

pub(super) struct Draft<'a> {
    pub(super) name: String,
    pub(super) options: &'a Options,
    pub(super) finder: &'a Finder,
    pub(super) taken: &'a Taken,
    pub(super) sources: Vec<Source>,
    /// Credentials in what is left out.
    pub(super) withheld: Vec<String>,
    /// By name, as TOML.
    pub(super) secrets: BTreeMap<String, String>,
    pub(super) upstreams: Vec<DeclaredUpstream>,
    volumes: BTreeMap<String, Table>,
    /// Volumes' names, by path.
    pub(super) mounts: BTreeMap<String, String>,
    pub(super) own_folders: Vec<PathBuf>,
    /// Of `[servers.NAME]`.
    pub(super) keys: Table,
    pub(super) env: Table,
    /// Tables for the owner to fill in, as comments.
    pub(super) suggestions: String,
    pub(super) notes: Vec<String>,
    /// To be written, by their paths from the manifest's folder.
    pub(super) files: Vec<(PathBuf, String)>,
    pub(super) private_files: Vec<PathBuf>,
}

impl Taken {
    pub(super) fn has(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    /// With what this server has taken too.
    pub(super) fn add(&mut self, more: Self) {
        self.names.extend(more.names);
        self.volumes.extend(more.volumes);
        self.variables.extend(more.variables);
    }
}

impl<'a> Draft<'a> {
    pub(super) fn new(name: &str, options: &'a Options, finder: &'a Finder, taken: &'a Taken) -> Self {
        Self {
            name: name.into(),
            options,
            finder,
            taken,
            sources: Vec::new(),
            withheld: Vec::new(),
            secrets: BTreeMap::new(),
            upstreams: Vec::new(),
            volumes: BTreeMap::new(),
            mounts: BTreeMap::new(),
            own_folders: Vec::new(),
            keys: Table::new(),
            env: Table::new(),
            suggestions: String::new(),
            notes: Vec::new(),
            files: Vec::new(),
            private_files: Vec::new(),
        }
    }

    pub(super) fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// A setting is left out, and its credentials must still be known under any other name.
    pub(super) fn withhold(&mut self, name: &str, value: &str) {
        let found = self.finder.find(name, value).into_iter().filter(|found| found.doubt == Doubt::None);
        self.withheld.extend(found.map(|found| found.value));
    }

    pub(super) fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.keys.insert(key.into(), value.into());
    }

    pub(super) fn has_upstream(&self, name: &str) -> bool {
        self.taken.has(name) || self.upstreams.iter().any(|upstream| upstream.name == name)
    }

    /// For a secret or an upstream.
    pub(super) fn free_name(&self, wanted: &str) -> String {
        unused_name(wanted, |name| self.has_upstream(name) || self.secrets.contains_key(name))
    }

    /// Where the manifest says that this value is read from. Two values never share a variable.
    pub(super) fn source(&mut self, variable: &str, value: &str, origin: &str) -> String {
        let named = secret_in(value).filter(|name| is_variable_name(name));
        let is_taken = |variable: &str| {
            let own = self.sources.iter().find(|source| source.variable == variable).map(|source| &source.value);
            own.or(self.taken.variables.get(variable)).is_some_and(|held| held != value)
        };
        let digit_first = if variable.starts_with(|first: char| first.is_ascii_digit()) { "MCP_" } else { "" };
        let wanted = format!("{digit_first}{}", variable.to_uppercase().replace(['-', '.'], "_"));
        let unused = || unused_name(&wanted, |name| is_taken(&name.replace('-', "_"))).replace('-', "_");
        let variable = named.map_or_else(unused, String::from);
        let source = match self.options.secrets_folder.as_ref().filter(|_| secret_in(value).is_none()) {
            Some(folder) => format!("file:{}", self.options.written(&folder.join(&variable))),
            None => format!("env:{variable}"),
        };
        self.sources.push(Source { variable, value: value.into(), origin: format!("{}: {origin}", self.name) });
        source
    }

    /// Declares a secret, and returns its name.
    pub(super) fn secret(&mut self, source: &str) -> String {
        let name = self.free_name(&self.name);
        self.secrets.insert(name.clone(), format!("\n[secrets.{name}]\n{}", entry("from", &source.into())));
        name
    }

    pub(super) fn reaches(&self, url: &str) -> bool {
        self.upstreams.iter().any(|upstream| upstream.url == url)
    }

    pub(super) fn upstream(&mut self, name: &str, url: &str, keys: &Table) {
        let table = format!("\n[upstreams.{name}]\n{}{}", entry("url", &url.into()), entries(keys));
        self.upstreams.push(DeclaredUpstream { name: name.into(), url: url.into(), table });
    }

    /// Declares a volume, and returns where it is mounted: `at`, or else in a folder of its name.
    pub(super) fn volume(&mut self, at: Option<&Path>, keys: Table) -> String {
        let name = unused_name(&self.name, |name| self.taken.volumes.contains(name) || self.volumes.contains_key(name));
        let at = at.map_or_else(|| format!("/volumes/{name}"), |path| path.display().to_string());
        self.volumes.insert(name.clone(), keys);
        self.mounts.insert(at.clone(), name);
        at
    }

    /// TOML, which begins with an empty line.
    pub(super) fn tables(&self) -> String {
        let mut text = String::from_iter(self.secrets.values().map(String::as_str));
        text.extend(self.upstreams.iter().map(|upstream| upstream.table.as_str()));
        text += &self.suggestions;
        for (name, keys) in &self.volumes {
            let _ = write!(text, "\n[volumes.{name}]\n{}", entries(keys));
        }
        let mut keys = Vec::from_iter(self.keys.clone());
        keys.sort_by_key(|(key, _)| FIRST_KEYS.iter().position(|first| first == key).unwrap_or(FIRST_KEYS.len()));
        if !self.upstreams.is_empty() {
            keys.push(("uses".into(), Vec::from_iter(self.upstreams.iter().map(|used| used.name.as_str())).into()));
        }
        if !self.mounts.is_empty() {
            keys.push(("mounts".into(), self.mounts.clone().into()));
        }
        keys.extend(self.env.iter().map(|(name, value)| (format!("env.{name}"), value.clone())));
        let _ = writeln!(text, "\n[servers.{}]", self.name);
        for (key, value) in keys {
            let _ = writeln!(text, "{key} = {}", inline(&value));
        }
        text
    }

    pub(super) fn takes(&self) -> Taken {
        let upstreams = self.upstreams.iter().map(|upstream| &upstream.name);
        Taken {
            names: self.secrets.keys().chain(upstreams).chain([&self.name]).cloned().collect(),
            volumes: self.volumes.keys().cloned().collect(),
            variables: self.sources.iter().map(|source| (source.variable.clone(), source.value.clone())).collect(),
            own_folders: Vec::new(),
        }
    }
}

pub(super) fn table<const N: usize>(members: [(&str, Value); N]) -> Table {
    members.into_iter().map(|(key, value)| (key.into(), value)).collect()
}

/// The nearest name that a manifest allows, numbered if it is `taken`.
pub(super) fn unused_name(written: &str, taken: impl Fn(&str) -> bool) -> String {
    let words: Vec<_> = written.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let joint = if written.contains('_') { "_" } else { "-" };
    let name = if words.is_empty() { "server".into() } else { format!("{:.48}", words.join(joint)) };
    let name = name.trim_end_matches(['_', '-']);
    let numbered = (2..).map(|number| format!("{name}{joint}{number}"));
    std::iter::once(name.to_owned()).chain(numbered).find(|name| !taken(name)).unwrap_or_default()
}
