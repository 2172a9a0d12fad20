//! What a program is given: variables, and files with its secrets and its token.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use strongroom_local::{files, note};
use strongroom_protocol::admission::Lease;
use strongroom_protocol::{Check, Failure, Secret, SigningKey};
use zeroize::Zeroizing;

use super::lease::Change;
use super::memory::{self, Folder};

const TOKEN_FILE: &str = "token.jwt";
const KEY_FILE: &str = "token.key";

/// Where the secrets go.
#[derive(clap::Args)]
pub(super) struct Places {
    /// Put the secret NAME in the variable VAR. May be repeated
    #[arg(long, value_name = "VAR=NAME", value_parser = assignment)]
    secret: Vec<(String, String)>,
    /// Keep the newest value of the secret NAME in a file in memory, and put its path in VAR. May be repeated
    #[arg(long, value_name = "VAR=NAME", value_parser = assignment)]
    secret_path: Vec<(String, String)>,
    /// The same, in a FILE that you choose. In a VM it must be in memory, as under /run. May be repeated
    #[arg(long, value_name = "FILE=NAME", value_parser = file_assignment)]
    secret_file: Vec<(String, String)>,
    /// Keep the broker's token, and the key that it names, in this folder as token.jwt and token.key
    #[arg(long, value_name = "DIR")]
    token_dir: Option<PathBuf>,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').filter(|(variable, name)| !variable.is_empty() && !name.is_empty());
    parts
        .map(|(variable, name)| (variable.into(), name.into()))
        .ok_or("expected VAR=NAME, where NAME is under [secrets]")
}

fn file_assignment(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.rsplit_once('=').filter(|(path, name)| !path.is_empty() && !name.is_empty());
    parts.map(|(path, name)| (path.into(), name.into())).ok_or("expected FILE=NAME, where NAME is under [secrets]")
}

impl Places {
    pub(super) fn secret_names(&self) -> BTreeSet<String> {
        self.secret.iter().chain(&self.secret_path).chain(&self.secret_file).map(|(_, name)| name.clone()).collect()
    }

    /// A confidential VM's memory is hidden from its host, and its disks need not be.
    pub(super) fn check_in_memory(&self) -> Result<(), Failure> {
        let remedy = "the host may read a VM's disk, so choose a path on a tmpfs, such as /run";
        if let Some(folder) = self.token_dir.as_ref().filter(|folder| !memory::holds(folder)) {
            note(format_args!("warning: {} is not in memory; {remedy}", folder.display()));
        }
        match self.secret_file.iter().find(|(path, _)| !memory::holds(files::folder_of(path.as_ref()))) {
            Some((path, _)) => {
                Err(Failure::usage(Check::Usage, format!("{path} is not in memory; {remedy}, or use --secret-path")))
            }
            None => Ok(()),
        }
    }
}

/// The files are removed when this is dropped, so that none outlasts the program.
pub(super) struct Given<'a> {
    places: &'a Places,
    /// The newest, of the secrets that the program uses.
    values: BTreeMap<String, Secret>,
    /// Each with the name of its secret.
    secret_files: Vec<(PathBuf, String)>,
    written: BTreeSet<PathBuf>,
    folder: Option<Folder>,
    /// Secrets whose new values the program has not been told of, and what became of each.
    rotated: BTreeMap<String, &'static str>,
}

impl<'a> Given<'a> {
    pub(super) fn new(places: &'a Places, lease: Lease, key: &SigningKey, workload: &str) -> Result<Self, Failure> {
        let (used, mut values) = (places.secret_names(), lease.secrets);
        values.retain(|name, _| used.contains(name));
        if let Some(name) = used.iter().find(|name| !values.contains_key(*name)) {
            let remedy = "list it in the workload's `secrets`, and push";
            let message = format!("the broker does not give `{workload}` a secret `{name}`; {remedy}");
            return Err(Failure::refused(Check::Secret, message));
        }
        let folder = (!places.secret_path.is_empty()).then(Folder::make).transpose()?;
        let mut secret_files =
            Vec::from_iter(places.secret_file.iter().map(|(path, name)| (path.into(), name.clone())));
        if let Some(folder) = &folder {
            secret_files.extend(places.secret_path.iter().map(|(_, name)| (folder.file_for(name), name.clone())));
        }
        let mut this =
            Self { places, values, secret_files, folder, written: BTreeSet::new(), rotated: BTreeMap::new() };
        this.write_secrets()?;
        this.write_token(KEY_FILE, key.expose_pem().as_bytes())?;
        this.write_token(TOKEN_FILE, lease.token.as_bytes())?;
        Ok(this)
    }

    /// Sets the variables, with the newest values.
    pub(super) fn hand_to(&self, command: &mut Command) -> Result<(), Failure> {
        for (variable, name) in &self.places.secret {
            let value = self.values[name].expose();
            if value.contains(&0) {
                let message = format!("secret `{name}` has a NUL byte, which no variable can hold; use --secret-path");
                return Err(Failure::usage(Check::Secret, message));
            }
            command.env(variable, OsStr::from_bytes(value));
        }
        if let Some(folder) = &self.folder {
            command.envs(self.places.secret_path.iter().map(|(variable, name)| (variable, folder.file_for(name))));
        }
        Ok(())
    }

    /// The files, and then the folder, that must go when `exec` does.
    pub(super) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.written.iter().map(PathBuf::as_path).chain(self.folder.as_ref().map(Folder::path))
    }

    pub(super) fn is_in_a_variable(&self, secret: &str) -> bool {
        self.places.secret.iter().any(|(_, name)| name == secret)
    }

    /// Returns the secrets that have new values, once those are in their files, and what became of each.
    pub(super) fn follow(&mut self, change: Change) -> BTreeMap<String, &'static str> {
        match change {
            Change::Lease(lease) => {
                warn(self.write_token(TOKEN_FILE, lease.token.as_bytes()));
                lease.secrets.into_iter().for_each(|(name, value)| self.replace(name, value, "was rotated"));
            }
            Change::Token(name, token) => warn(token.map(|token| self.replace(name, token, "has a newer token"))),
        }
        // After a failure, the next renewal tries again.
        let written = self.write_secrets();
        let rotated = if written.is_ok() { std::mem::take(&mut self.rotated) } else { BTreeMap::new() };
        warn(written);
        rotated
    }

    fn replace(&mut self, name: String, value: Secret, news: &'static str) {
        if let Some(old) = self.values.get_mut(&name).filter(|old| old.expose() != value.expose()) {
            *old = value;
            self.rotated.insert(name, news);
        }
    }

    fn write_secrets(&mut self) -> Result<(), Failure> {
        let write = |(path, name): &(PathBuf, String)| write(&mut self.written, path, self.values[name].expose());
        self.secret_files.iter().map(write).fold(Ok(()), Result::and)
    }

    fn write_token(&mut self, name: &str, contents: &[u8]) -> Result<(), Failure> {
        self.places.token_dir.iter().try_for_each(|folder| write(&mut self.written, &folder.join(name), contents))
    }
}

impl Drop for Given<'_> {
    fn drop(&mut self) {
        self.written.iter().for_each(|path| drop(std::fs::remove_file(path)));
    }
}

/// A reader sees the old contents or the new, and never a part. One that watches the file wakes only for a change.
fn write(written: &mut BTreeSet<PathBuf>, path: &Path, contents: &[u8]) -> Result<(), Failure> {
    let is_current = written.contains(path)
        && path.is_file()
        && files::read(path, contents.len()).is_ok_and(|present| *Zeroizing::new(present) == contents);
    if !is_current {
        files::replace(path, contents, 0o600)?;
        written.insert(path.into());
    }
    Ok(())
}

fn warn(result: Result<(), Failure>) {
    if let Err(failure) = result {
        super::notes::note(format_args!("warning: {failure}"));
    }
}
