//! Where the owner's side finds a secret's value, or how the broker mints it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

pub use strongroom_protocol::minting::LoginPage;
use strongroom_protocol::minting::{Exchange, Federated, GitHubApp, Lasting, OAuth, Recipe};
use url::Url;

use super::node::{Node, Read};
use super::program::is_variable_name;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecretSource {
    Env(String),
    File(PathBuf),
    Vault {
        path: String,
        key: String,
    },
    Minted(Box<MintedSource>),
    /// Each caller gives a value, or logs in.
    PerCaller(Option<Box<MintedSource>>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MintedSource {
    pub recipe: Recipe,
    /// None of these is minted itself.
    pub credentials: BTreeMap<Lasting, SecretSource>,
    pub login: Option<LoginPage>,
}

impl SecretSource {
    pub fn minted(&self) -> Option<&MintedSource> {
        match self {
            Self::Minted(minted) | Self::PerCaller(Some(minted)) => Some(minted),
            _ => None,
        }
    }

    pub fn recipe(&self) -> Option<&Recipe> {
        self.minted().map(|minted| &minted.recipe)
    }

    /// Where a client library would ask for this token itself.
    pub fn token_url(&self) -> Option<Url> {
        match self.recipe()? {
            Recipe::OAuth(oauth) if oauth.grant.is_discovered() => None,
            Recipe::OAuth(OAuth { endpoint, .. }) | Recipe::GitHubApp(GitHubApp { endpoint, .. }) => {
                endpoint.url.parse().ok()
            }
            Recipe::Federated(_) => None,
        }
    }

    pub(super) fn takes_login(&self) -> bool {
        self.minted().is_some_and(|minted| minted.login.is_some())
    }

    /// Whether its value is an access key's id, the secret key and a session token, with tabs between them.
    pub fn is_aws_keys(&self) -> bool {
        matches!(self.recipe(), Some(Recipe::Federated(Federated { exchange: Some((_, Exchange::Aws { .. })), .. })))
    }

    /// The variables, files and Vault paths that a push reads for it.
    pub fn places(&self) -> Vec<&Self> {
        match self {
            Self::Minted(minted) | Self::PerCaller(Some(minted)) => minted.credentials.values().collect(),
            Self::PerCaller(None) => Vec::new(),
            place => vec![place],
        }
    }
}

impl fmt::Display for SecretSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Env(variable) => write!(f, "env:{variable}"),
            Self::File(path) => write!(f, "file:{}", path.display()),
            Self::Vault { path, key } => write!(f, "vault:{path}#{key}"),
            Self::Minted(minted) => write!(f, "the broker, by `{}`", minted.recipe.kind()),
            Self::PerCaller(_) => write!(f, "each caller"),
        }
    }
}

pub(super) fn place(from: &Node) -> Read<SecretSource> {
    let source = match from.text()?.split_once(':') {
        Some(("env", variable)) if is_variable_name(variable) => Some(SecretSource::Env(variable.into())),
        Some(("file", path)) if !path.is_empty() => Some(SecretSource::File(from.relative(path))),
        Some(("vault", place)) => place
            .rsplit_once('#')
            .filter(|(path, key)| !path.is_empty() && !key.is_empty())
            .map(|(path, key)| SecretSource::Vault { path: path.into(), key: key.into() }),
        _ => None,
    };
    source.ok_or_else(|| {
        from.error(
            "expected \"env:VARIABLE\", \"file:PATH\" or \"vault:PATH#KEY\"; a value never stands in the manifest",
        )
    })
}
