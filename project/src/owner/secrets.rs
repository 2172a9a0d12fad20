//! Reads secrets from where the manifest says that they are. No error quotes a value.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::Arc;

use strongroom_image::manifest::SecretSource;
use strongroom_image::{Manifest, leaks};
use strongroom_local::files;
use strongroom_protocol::{Check, Failure, Secret};

use super::vault::Vault;

/// By name.
pub type Values = BTreeMap<String, Arc<Secret>>;

/// Takes a value from `known` where that has one.
pub(super) async fn read(
    manifest: &Manifest,
    names: impl IntoIterator<Item = &String>,
    known: &Values,
) -> Result<Values, Failure> {
    let (mut secrets, mut vault) = (BTreeMap::new(), Vault::default());
    for name in names {
        if let Some(value) = known.get(name) {
            secrets.insert(name.clone(), value.clone());
            continue;
        }
        let undeclared = || manifest.error(format!("the build uses secret `{name}`, which is gone; build again"));
        let source = manifest.secrets.get(name).ok_or_else(undeclared)?;
        let secret = read_one(source, &mut vault).await.map_err(|Failure { kind, message, .. }| {
            Failure::new(kind, Check::Secret, format!("secret `{name}` comes from {source}: {message}"))
        })?;
        secrets.insert(name.clone(), Arc::new(secret));
    }
    Ok(secrets)
}

/// Refuses the build in `folder` if it holds one of these values. `build` could look only for those that it had at hand.
pub fn refuse_in_build(manifest: &Manifest, folder: &Path, values: &Values) -> Result<(), Failure> {
    if values.is_empty() {
        return Ok(());
    }
    leaks::check_build(manifest, folder, &leaks::Values::new(values.iter().map(|(name, value)| (name, &**value))))
}

async fn read_one(source: &SecretSource, vault: &mut Vault) -> Result<Secret, Failure> {
    let unusable = |message: String| Failure::usage(Check::Secret, message);
    let secret = match source {
        SecretSource::Env(variable) => {
            let unset = || unusable(format!("it is not set; run `export {variable}=…` first"));
            as_typed(&Secret::new(std::env::var_os(variable).ok_or_else(unset)?.into_vec()))
        }
        SecretSource::File(path) => from_file(path)?,
        SecretSource::Vault { path, key } => as_typed(&vault.read(path, key).await?),
    };
    match secret.expose().len() {
        0 => Err(unusable("it is empty".into())),
        size if size > Secret::MAX_BYTES => {
            Err(unusable(format!("it is over the limit of {} bytes", Secret::MAX_BYTES)))
        }
        _ => Ok(secret),
    }
}

pub fn from_file(path: &Path) -> Result<Secret, Failure> {
    let contents = Secret::new(files::read(path, Secret::MAX_BYTES)?);
    if matches!(contents.expose(), [0xff, 0xfe, _, 0, ..] | [0xfe, 0xff, 0, ..]) {
        return Err(files::unreadable(path, "it is UTF-16; save it as UTF-8"));
    }
    Ok(as_typed(&contents))
}

/// Editors, `echo` and pasting add a byte order mark or blank space around a value. A value of several lines, such as a
/// PEM key, keeps its last line's break, which OpenSSH insists on. One that is not text is left as it is.
fn as_typed(value: &Secret) -> Secret {
    let Ok(text) = str::from_utf8(value.expose()) else { return Secret::new(value.expose().into()) };
    let is_blank = |character: char| character.is_whitespace() || matches!(character, '\u{feff}' | '\u{200b}');
    let text = text.trim_start_matches(is_blank);
    let (core, after) = text.split_at(text.trim_end_matches(is_blank).len());
    let ending = ["\r\n", "\n"].into_iter().find(|ending| core.contains(ending) && after.contains(ending));
    Secret::new([core, ending.unwrap_or_default()].concat().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drops_only_what_an_editor_adds() {
        let read = |saved: &[u8]| as_typed(&Secret::new(saved.into())).expose().to_vec();
        for saved in ["a b", "a b\n", "a b\r\n", "\u{feff}a b\r\n\r\n", " a b \n", "\n\ta b\n  \n", "a b\u{a0}"] {
            assert_eq!(read(saved.as_bytes()), b"a b");
        }
        assert_eq!(read(b"line\nline\n"), b"line\nline\n");
        assert_eq!(read(b"\r\nline\r\nline \r\n \r\n"), b"line\r\nline\r\n");
        assert_eq!(read(b"\xff\x00\n"), b"\xff\x00\n");
    }
}
