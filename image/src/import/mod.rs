//! Turns an MCP client's configuration into a manifest. No credential's value is copied into it, or into a note.

mod draft;
mod env_files;
mod finding;
mod launchers;
mod local;
mod machine;
mod network;
mod options;
mod reading;
mod recipes;
mod remote;
mod settings;
mod volumes;
mod words;

use std::path::{Path, PathBuf};

use strongroom_protocol::{Check, Failure, Secret};

use crate::Manifest;
use crate::leaks::is_distinctive;
use draft::{Draft, Source, Taken, unused_name};
use finding::Finder;
use launchers::Launch;
pub use network::guessed_auth;
pub use options::Options;
use reading::{Entry, Listed, secret_in};

#[derive(Default)]
pub struct Imported {
    pub manifest: String,
    pub servers: Vec<String>,
    /// In the order of their variables.
    pub credentials: Vec<Credential>,
    /// What was left out, and what the owner has yet to do.
    pub notes: Vec<String>,
    /// What servers need beside the manifest, by their paths from its folder. They hold only placeholders.
    pub files: Vec<(PathBuf, String)>,
    /// The files that hold credentials: those that the configuration names, and perhaps the configuration itself.
    pub private_files: Vec<PathBuf>,
}

pub struct Credential {
    /// The variable that must hold it from now on, or its file's name in [`Options::secrets_folder`].
    pub variable: String,
    /// Where the configuration has it.
    pub origin: String,
    /// `None` if the configuration only refers to it.
    pub value: Option<Secret>,
}

pub fn import(path: &Path, options: &Options) -> Result<Imported, Failure> {
    let head = format!("version = 1\nname = {}\n", toml::Value::from(options.name.as_str()));
    let mut imported = Imported { manifest: head.clone(), ..Imported::default() };
    let listed = reading::servers(path, options, &mut imported.notes)?;
    let (finder, mut taken) = survey(&listed, options);
    for Listed { name, entry, file } in &listed {
        let name = unused_name(if finder.is_known_in(name) { "" } else { name }, |name| taken.has(name));
        let mut draft = Draft::new(&name, options, &finder, &taken);
        let written = entry.clone().and_then(|entry| write(entry, &mut draft)).and_then(|()| checked(&head, &draft));
        imported.private_files.append(&mut draft.private_files);
        let mut values = draft.sources.iter().map(|source| &source.value).chain(&draft.withheld);
        let has_values = values.any(|value| secret_in(value).is_none());
        // Nothing is known of what a server that is left out holds.
        if written.is_err() || has_values || entry.as_ref().is_ok_and(|entry| !entry.defaults.is_empty()) {
            imported.private_files.push(file.clone());
        }
        match written {
            Ok(tables) => {
                let more = draft.takes();
                imported.add(&tables, draft);
                taken.add(more);
            }
            Err(reason) => imported.notes.push(format!("{name}: left out, as {reason}")),
        }
    }
    imported.manifest += &machine::table_for(&imported.manifest, options).unwrap_or_default();
    imported.tidy(&finder);
    if imported.servers.is_empty() {
        let reasons: String = imported.notes.iter().map(|note| format!("\n  {note}")).collect();
        let wanted = if listed.is_empty() { "; expected an object `mcpServers` or `servers`" } else { "" };
        let message = format!("{} has no server to import{wanted}{reasons}", path.display());
        return Err(Failure::usage(Check::Input, message));
    }
    Ok(imported)
}

/// A first pass, which finds the values that the second must recognise under any name, and the folders that it mounts.
fn survey(listed: &[Listed], options: &Options) -> (Finder, Taken) {
    let mut second = Taken::default();
    let (finder, taken, mut values) = (Finder::default(), Taken::default(), Vec::new());
    for entry in listed.iter().filter_map(|listed| listed.entry.as_ref().ok()) {
        let mut draft = Draft::new("server", options, &finder, &taken);
        let _ = write(entry.clone(), &mut draft);
        second.own_folders.append(&mut draft.own_folders);
        values.append(&mut draft.withheld);
        values.extend(draft.sources.into_iter().map(|source| source.value).chain(entry.defaults.clone()));
    }
    values.retain(|value| is_distinctive(value.as_bytes()) && secret_in(value).is_none());
    values.sort();
    values.dedup();
    (Finder { known: values }, second)
}

fn write(mut entry: Entry, draft: &mut Draft) -> Result<(), String> {
    draft.notes.append(&mut entry.notes);
    draft.private_files.append(&mut entry.env_files);
    if !entry.expose.is_empty() {
        draft.set("expose", entry.expose.clone());
    }
    match launchers::recognise(entry, draft)? {
        Launch::Local(program) => local::write(program, draft),
        Launch::Remote(entry) => remote::write(&entry, draft),
    }
}

/// A server's tables, if a manifest takes them. They refer to no other server's.
fn checked(head: &str, draft: &Draft) -> Result<String, String> {
    let (tables, path) = (draft.tables(), draft.options.folder.join("strongroom.toml"));
    match Manifest::parse(&path, format!("{head}{tables}").as_bytes()) {
        Ok(_) => Ok(tables),
        Err(Failure { message, .. }) => {
            let place = format!("{}:", path.display());
            let fault = message.trim_start_matches(&place).trim_start_matches(|c: char| c.is_ascii_digit() || c == ':');
            Err(format!("a manifest cannot hold it:{fault:.300}"))
        }
    }
}

impl Imported {
    fn add(&mut self, tables: &str, draft: Draft) {
        self.manifest += tables;
        self.notes.extend(draft.notes.iter().map(|note| format!("{}: {note}", draft.name)));
        self.files.extend(draft.files);
        self.credentials.extend(draft.sources.into_iter().map(|Source { variable, value, origin }| {
            let value = secret_in(&value).is_none().then(|| Secret::new(value.into_bytes()));
            Credential { variable, origin, value }
        }));
        self.servers.push(draft.name);
    }

    fn tidy(&mut self, finder: &Finder) {
        self.credentials.sort_by(|one, other| one.variable.cmp(&other.variable));
        self.credentials.dedup_by(|one, other| one.variable == other.variable);
        self.private_files.retain(|path| path.is_file());
        self.private_files.sort();
        self.private_files.dedup();
        // These go to a terminal.
        for text in self.notes.iter_mut().chain(self.credentials.iter_mut().map(|credential| &mut credential.origin)) {
            *text =
                finder.known.iter().fold(text.replace(char::is_control, " "), |text, value| text.replace(value, "…"));
        }
    }
}
