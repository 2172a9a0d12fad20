//! Reads secrets from where the manifest says that they are. No error quotes a value.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::Arc;

use strongroom_client::owner::{NewValue, Push};
use strongroom_image::manifest::{MintedSource, SecretSource};
use strongroom_image::{Manifest, leaks};
use strongroom_local::files;
use strongroom_protocol::minting::{Lasting, Minted};
use strongroom_protocol::{Check, Failure, Secret};

use super::vault::Vault;

/// By name. The lasting credentials of a minted secret go by names such as `crm/client_secret`.
pub type Values = BTreeMap<String, Arc<Secret>>;

type Credentials = BTreeMap<Lasting, Arc<Secret>>;

fn part_name(secret: &str, part: Lasting) -> String {
    format!("{secret}/{}", part.name())
}

/// Every value in a push.
pub fn of(push: &Push) -> Values {
    let mut values = push.secrets.clone();
    for (name, minted) in &push.minted {
        values.extend(minted.credentials.iter().map(|(part, value)| (part_name(name, *part), value.clone())));
    }
    values
}

/// Every value that `secret set` gives.
pub fn of_new(name: &str, value: &NewValue) -> Values {
    match value {
        NewValue::Plain(value) => [(name.into(), value.clone())].into(),
        NewValue::Lasting { credentials, .. } => {
            credentials.iter().map(|(part, value)| (part_name(name, *part), value.clone())).collect()
        }
    }
}

/// An empty value for each that the manifest has a source of. With these known, no source is read.
pub(super) fn stand_ins(manifest: &Manifest) -> Values {
    let names = manifest.secrets.iter().flat_map(|(name, source)| match source.minted() {
        Some(minted) => minted.credentials.keys().map(|part| part_name(name, *part)).collect(),
        None => vec![name.clone()],
    });
    names.map(|name| (name, Arc::new(Secret::new(Vec::new())))).collect()
}

/// Where the manifest says that one of [`Values`] is read from.
pub(crate) fn place<'a>(manifest: &'a Manifest, name: &str) -> Option<&'a SecretSource> {
    let secret = name.split('/').next()?;
    let source = manifest.secrets.get(secret)?;
    match source.minted() {
        Some(minted) => {
            minted.credentials.iter().find_map(|(part, place)| (part_name(secret, *part) == name).then_some(place))
        }
        None => (secret == name).then_some(source),
    }
}

/// Takes a value from `known` where that has one.
pub(super) async fn read(
    manifest: &Manifest,
    names: impl IntoIterator<Item = &String>,
    known: &Values,
) -> Result<(Values, BTreeMap<String, Minted>), Failure> {
    let mut reader = Reader { known, vault: Vault::default() };
    let (mut secrets, mut minted) = (BTreeMap::new(), BTreeMap::new());
    for name in names {
        match (manifest.secrets.get(name), known.get(name)) {
            (Some(SecretSource::Minted(source) | SecretSource::PerCaller(Some(source))), _) => {
                drop(minted.insert(name.clone(), reader.minted(name, source).await?))
            }
            (Some(place), _) => drop(secrets.insert(name.clone(), reader.value(name, place).await?)),
            (None, Some(value)) => drop(secrets.insert(name.clone(), value.clone())),
            (None, None) => {
                return Err(manifest.error(format!("the build uses secret `{name}`, which is gone; build again")));
            }
        }
    }
    Ok((secrets, minted))
}

pub async fn read_minted(name: &str, source: &MintedSource) -> Result<Minted, Failure> {
    Reader { known: &Values::new(), vault: Vault::default() }.minted(name, source).await
}

pub async fn read_plain(name: &str, place: &SecretSource) -> Result<Arc<Secret>, Failure> {
    Reader { known: &Values::new(), vault: Vault::default() }.value(name, place).await
}

pub async fn read_lasting(name: &str, places: &BTreeMap<Lasting, SecretSource>) -> Result<Credentials, Failure> {
    Reader { known: &Values::new(), vault: Vault::default() }.credentials(name, places).await
}

struct Reader<'a> {
    known: &'a Values,
    vault: Vault,
}

impl Reader<'_> {
    async fn value(&mut self, name: &str, place: &SecretSource) -> Result<Arc<Secret>, Failure> {
        if let Some(value) = self.known.get(name) {
            return Ok(value.clone());
        }
        read_one(place, &mut self.vault).await.map(Arc::new).map_err(|Failure { kind, message, .. }| {
            Failure::new(kind, Check::Secret, format!("secret `{name}` comes from {place}: {message}"))
        })
    }

    async fn minted(&mut self, name: &str, source: &MintedSource) -> Result<Minted, Failure> {
        Ok(Minted { recipe: source.recipe.clone(), credentials: self.credentials(name, &source.credentials).await? })
    }

    async fn credentials(
        &mut self,
        name: &str,
        places: &BTreeMap<Lasting, SecretSource>,
    ) -> Result<Credentials, Failure> {
        let mut credentials = BTreeMap::new();
        for (part, place) in places {
            credentials.insert(*part, self.value(&part_name(name, *part), place).await?);
        }
        Ok(credentials)
    }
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
            Secret::new(std::env::var_os(variable).ok_or_else(unset)?.into_vec()).as_typed()
        }
        SecretSource::File(path) => from_file(path)?,
        SecretSource::Vault { path, key } => vault.read(path, key).await?.as_typed(),
        SecretSource::PerCaller(_) => return Err(unusable("the build takes one value for all; build again".into())),
        SecretSource::Minted(_) => return Err(unusable("only a broker has its value".into())),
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
    Ok(contents.as_typed())
}
