//! A minted secret as the broker keeps it. It has a type of its own, so that its credentials cannot get into a lease.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strongroom_protocol::minting::{Exchange, Federated, Lasting, Minted, Recipe};
use strongroom_protocol::{Digest, Secret, random, wire};

use super::fingerprint::Fingerprint;

pub(crate) type Sources = BTreeMap<String, Arc<Source>>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Source {
    /// See [`strongroom_protocol::admission::Lease::minted`].
    pub(crate) series: u64,
    /// What a revocation takes, unless the secret is each caller's own.
    pub(super) fingerprint: Fingerprint,
    minted: Minted,
}

impl Source {
    pub(crate) fn new(deployment: &str, name: &str, minted: Minted) -> Self {
        Self { series: u64::from_le_bytes(random()), fingerprint: fingerprint(deployment, name, &minted), minted }
    }

    pub(super) fn minted(&self) -> &Minted {
        &self.minted
    }

    pub(crate) fn recipe(&self) -> &Recipe {
        &self.minted.recipe
    }

    pub(crate) fn credential(&self, kind: Lasting) -> Option<&Arc<Secret>> {
        self.minted.credentials.get(&kind)
    }

    pub(crate) fn credentials(&self) -> impl Iterator<Item = &Secret> {
        self.minted.credentials.values().map(Arc::as_ref)
    }

    /// Finds its refresh token in the store. A pushed one is found by its value, so under any name and in any deployment.
    pub(crate) fn login_key(&self) -> Option<Digest> {
        matches!(self.recipe(), Recipe::OAuth(oauth) if oauth.grant.is_refreshed()).then(|| self.fingerprint.0)
    }

    pub(super) fn is(&self, other: &Minted) -> bool {
        fn values(minted: &Minted) -> impl Iterator<Item = (&Lasting, &[u8])> {
            minted.credentials.iter().map(|(kind, value)| (kind, value.expose()))
        }
        self.minted.recipe == other.recipe && values(&self.minted).eq(values(other))
    }
}

/// The pushed credential that the tokens come of, if there is one.
pub(super) fn credential(minted: &Minted) -> Option<&Secret> {
    let kinds: &[Lasting] = match &minted.recipe {
        Recipe::OAuth(oauth) if oauth.grant.is_refreshed() => &[Lasting::RefreshToken],
        Recipe::OAuth(_) | Recipe::GitHubApp(_) => &[Lasting::Key, Lasting::ClientSecret],
        Recipe::Federated(_) => &[],
    };
    kinds.iter().find_map(|kind| minted.credentials.get(kind)).map(Arc::as_ref)
}

/// Of that credential, or else of whom the tokens act as.
pub(super) fn fingerprint(deployment: &str, name: &str, minted: &Minted) -> Fingerprint {
    if let Some(value) = credential(minted) {
        return value.into();
    }
    let identity = match &minted.recipe {
        Recipe::OAuth(oauth) => wire::encode(&(name, &oauth.endpoint.url, &oauth.client_id, &oauth.scopes)),
        Recipe::GitHubApp(app) => wire::encode(&app.id),
        Recipe::Federated(Federated { audience, exchange }) => {
            let account = exchange.as_ref().and_then(|(_, exchange)| match exchange {
                Exchange::Aws { role, .. } => Some(role),
                Exchange::Google { service_account, .. } => service_account.as_ref().map(|account| &account.url),
                Exchange::Entra { client_id, .. } => Some(client_id),
            });
            wire::encode(&(account.is_some(), account.unwrap_or(audience)))
        }
    };
    Fingerprint(Digest::of_parts([b"minted", deployment.as_bytes(), &identity]))
}
