//! A manifest, and the state that commands keep beside it.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use strongroom_image::build::Parties;
use strongroom_image::{Manifest, Trial, leaks};
use strongroom_local::{files, note};
use strongroom_protocol::boot::Mode;
use strongroom_protocol::{Failure, SigningKey};

const IGNORE_ALL: &[u8] = b"*\n";

pub struct Project {
    pub manifest: Manifest,
    /// The `.strongroom` folder, as an absolute path. It exists, and only its owner can enter it.
    pub state: PathBuf,
    /// Set while a build asks a server what it offers. It is then built in place of the whole manifest.
    pub(crate) trial: Option<Trial>,
}

/// The keys that emulation makes for a project, so that it needs no `keygen`.
#[derive(Clone, Copy)]
pub enum Role {
    Owner,
    Broker,
    Caller,
}

#[derive(Clone, Copy, Default)]
pub struct BuildOptions {
    /// For the stack that `call` and `up` start, not for the manifest's `[broker]`.
    pub local_stack: bool,
    /// Refuse, where the lock would have to change.
    pub locked: bool,
}

impl Project {
    pub fn open(manifest_path: &Path) -> Result<Self, Failure> {
        let manifest = Manifest::read(manifest_path)?;
        let state = manifest.folder().join(".strongroom");
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&state).and_then(|()| state.canonicalize());
        let state = made.map_err(|error| files::unwritable(&state, error))?;
        let ignore = state.join(".gitignore");
        if !files::read(&ignore, IGNORE_ALL.len()).is_ok_and(|present| present == IGNORE_ALL) {
            std::fs::write(&ignore, IGNORE_ALL).map_err(|error| files::unwritable(&ignore, error))?;
        }
        for path in leaks::files_with_secrets(&manifest) {
            // A checkout that cannot be written to still runs.
            if let Err(failure) = keep_out_of_repository(manifest_path, &path) {
                note(format_args!("warning: git could take the secret in {}: {failure}", path.display()));
            }
        }
        Ok(Self { manifest, state, trial: None })
    }

    pub fn local_key_path(&self, role: Role) -> PathBuf {
        self.state.join(match role {
            Role::Owner => "owner.key",
            Role::Broker => "broker.key",
            Role::Caller => "caller.key",
        })
    }

    /// Made at first use. Of several commands that race to make it, one wins, and all read that one.
    pub fn local_key(&self, role: Role) -> Result<SigningKey, Failure> {
        let path = self.local_key_path(role);
        if !path.exists() {
            files::create(&path, SigningKey::generate().expose_pem().as_bytes(), 0o600)?;
        }
        files::read_signing_key(&path)
    }

    pub(crate) fn parties(&self, mode: Mode, local_stack: bool) -> Result<Parties, Failure> {
        let Manifest { broker, callers, .. } = &self.manifest;
        let local_broker = local_stack || broker.keys.is_empty();
        if local_broker && !mode.is_emulated() {
            let message =
                "hardware mode needs `urls` and `keys` under [broker]; `strongroom broker init` prints the key";
            return Err(self.manifest.error(message));
        }
        let local = |role| self.local_key(role).map(|key| key.public());
        let local_caller = mode.is_emulated() && (local_stack || callers.is_empty());
        Ok(Parties {
            broker_addresses: if local_broker { Vec::new() } else { broker.addresses.clone() },
            broker_keys: if local_broker { vec![local(Role::Broker)?] } else { broker.keys.clone() },
            local_caller: local_caller.then(|| local(Role::Caller)).transpose()?,
        })
    }
}

/// Makes git ignore a file, if it lies in the project's folder or in the repository around that. For a link, the file
/// that it leads to. Returns whether it lies there.
pub fn keep_out_of_repository(manifest: &Path, file: &Path) -> Result<bool, Failure> {
    let (Ok(project), Ok(file)) = (files::folder_of(manifest).canonicalize(), file.canonicalize()) else {
        return Ok(false);
    };
    let repository = project.ancestors().find(|folder| folder.join(".git").exists());
    let mut folders = [project.as_path()].into_iter().chain(repository);
    match folders.find_map(|folder| Some((folder, file.strip_prefix(folder).ok()?))) {
        Some((_, relative)) if relative.starts_with(".strongroom") => Ok(true),
        Some((folder, relative)) => files::ignore_in(folder, relative).map(|()| true),
        None => Ok(false),
    }
}
