//! What a local stack keeps for minting, though its broker keeps nothing else.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use strongroom_broker::minting::{Issuer, IssuerKey, LocalLogins};
use strongroom_image::Manifest;
use strongroom_local::files;
use strongroom_protocol::minting::Recipe;
use strongroom_protocol::{Check, Failure};
use zeroize::Zeroizing;

use crate::project::Project;

const USUAL_ISSUER: &str = "https://strongroom.invalid";
const MAX_KEY_BYTES: usize = 64 << 10;

/// The user's, and not the project's: a second checkout, or a copy of the folder, would send a spent refresh token again.
pub fn local_logins() -> LocalLogins {
    LocalLogins { folder: strongroom_local::state_folder().map(|state| state.join("logins")) }
}

/// Whom a local stack signs federated tokens as.
#[derive(Serialize, Deserialize)]
pub struct LocalIssuer {
    url: String,
    key: PathBuf,
}

impl LocalIssuer {
    /// `None` if the manifest has no federated secret.
    pub(super) fn url_in(manifest: &Manifest) -> Option<&str> {
        let is_needed = manifest.secrets.values().any(|secret| matches!(secret.recipe(), Some(Recipe::Federated(_))));
        is_needed.then(|| manifest.broker.local_issuer.as_deref().unwrap_or(USUAL_ISSUER))
    }

    /// Its key is made at first use.
    pub fn of(project: &Project) -> Result<Option<Self>, Failure> {
        let Some(url) = Self::url_in(&project.manifest) else { return Ok(None) };
        let key = project.state.join("federation.key");
        if !key.exists() {
            files::create(&key, IssuerKey::generate_pem(true).as_bytes(), 0o600)?;
        }
        Ok(Some(Self { url: url.into(), key }))
    }

    pub fn open(&self) -> Result<Issuer, Failure> {
        Issuer::new(&self.url, vec![read_issuer_key(&self.key)?], true)
            .map_err(|cause| Failure::usage(Check::Manifest, format!("[broker] local_issuer: {cause}")))
    }
}

pub fn read_issuer_key(path: &Path) -> Result<IssuerKey, Failure> {
    let bytes = Zeroizing::new(files::read(path, MAX_KEY_BYTES)?);
    IssuerKey::from_file_bytes(&bytes).map_err(|cause| files::unreadable(path, cause))
}
