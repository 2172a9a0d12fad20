//! Finds the files beside a manifest from which its secrets are set, such as `.env.local`.

use std::path::PathBuf;

use super::{Values, names};
use crate::manifest::SecretSource;
use crate::{Manifest, disk};

const MAX_BYTES: u64 = 1 << 20;

/// The files that a repository must not take: those that secrets are read from, and the files of logins and variables
/// in the manifest's folder that hold a declared secret.
pub fn files_with_secrets(manifest: &Manifest) -> Vec<PathBuf> {
    let (mut files, mut variables) = (Vec::new(), Vec::new());
    for source in manifest.secrets.values().flat_map(SecretSource::places) {
        match source {
            SecretSource::File(path) => files.push(path.clone()),
            SecretSource::Env(variable) => variables.push(variable.as_str()),
            SecretSource::Vault { .. } | SecretSource::Minted(_) | SecretSource::PerCaller(_) => {}
        }
    }
    let holds_one = |contents: Vec<u8>| {
        let text = String::from_utf8_lossy(disk::without_bom(&contents));
        let mut set = text.lines().filter_map(set_by);
        set.any(|variable| variables.contains(&variable)) || Values::at_hand(manifest).find(&contents).is_some()
    };
    let entries = manifest.folder().read_dir().into_iter().flatten().flatten();
    let suspects = entries
        .map(|entry| entry.path())
        .filter(|path| (names::is_left_out(path, false) || names::may_set_credentials(path)) && path.is_file());
    files.extend(suspects.filter(|path| disk::read(path, MAX_BYTES).is_ok_and(holds_one)));
    files
}

/// The variable to which this line gives a value of its own, and not that of another variable or a command.
fn set_by(line: &str) -> Option<&str> {
    let (name, value) = line.split_once('=')?;
    let value = value.trim().trim_matches(['"', '\'']);
    (!value.is_empty() && !value.starts_with(['$', '`'])).then(|| name.trim().trim_start_matches("export ").trim())
}
