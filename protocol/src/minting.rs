//! Secrets that the broker mints: what an owner pushes for one, and its tokens. No lasting credential reaches an enclave.

mod challenge;
mod token;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::challenge::{Challenge, is_scope};
pub use self::token::Token;
use crate::{Blob, Failure, Secret};

/// A recipe, with the lasting credentials that it needs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Minted {
    pub recipe: Recipe,
    pub credentials: BTreeMap<Lasting, Arc<Secret>>,
}

impl Minted {
    /// Whether it can be `per_caller`.
    pub fn suits_callers(&self) -> bool {
        let is_login = matches!(&self.recipe, Recipe::OAuth(oauth) if oauth.grant.is_refreshed() && oauth.is_placed());
        is_login && !self.credentials.contains_key(&Lasting::RefreshToken)
    }
}

/// The kinds of credential that stay with the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Lasting {
    ClientSecret,
    RefreshToken,
    /// An RSA private key.
    Key,
}

impl Lasting {
    /// Its key in the manifest.
    pub fn name(self) -> &'static str {
        match self {
            Self::ClientSecret => "client_secret",
            Self::RefreshToken => "refresh_token",
            Self::Key => "key",
        }
    }
}

/// How a token is asked for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Recipe {
    OAuth(OAuth),
    GitHubApp(GitHubApp),
    Federated(Federated),
}

/// Where a request for a token is posted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub url: String,
    /// DER certificates to trust in place of Mozilla's roots.
    pub ca: Vec<Blob>,
    /// A `host:port` to connect to in place of the URL's.
    pub dial: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OAuth {
    /// For a grant that [is discovered](OAuthGrant::is_discovered), the resource.
    pub endpoint: Endpoint,
    pub grant: OAuthGrant,
    /// Empty if the client is to be registered at each login.
    pub client_id: String,
    pub client_auth: ClientAuth,
    pub scopes: Vec<String>,
    /// More fields for each request, such as `audience`.
    pub params: BTreeMap<String, String>,
    /// The `kid` of what its key signs.
    pub key_id: Option<String>,
    /// The only provider that discovery may lead to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issuer: Option<String>,
}

impl OAuth {
    /// False if the client has a credential, and only the resource says which provider that is sent to.
    pub fn is_placed(&self) -> bool {
        !self.grant.is_discovered() || self.client_auth == ClientAuth::None || self.issuer.is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OAuthGrant {
    ClientCredentials,
    /// From a refresh token that was pushed, or else from `login`.
    Refresh,
    /// RFC 7523, section 2.1.
    JwtBearer {
        subject: Option<String>,
    },
    /// From `login`, at the provider that the resource names.
    DiscoveredLogin {
        /// Until someone logs in, the token is empty, and requests go without it.
        optional: bool,
    },
    DiscoveredClientCredentials,
}

impl OAuthGrant {
    pub fn is_discovered(&self) -> bool {
        matches!(self, Self::DiscoveredLogin { .. } | Self::DiscoveredClientCredentials)
    }

    /// Whether its tokens come of a refresh token or a login.
    pub fn is_refreshed(&self) -> bool {
        matches!(self, Self::Refresh | Self::DiscoveredLogin { .. })
    }
}

/// The provider that discovery led to, and who we are to it. A login keeps this, and is refreshed nowhere else.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Binding {
    pub issuer: String,
    pub token_url: String,
    /// RFC 8707.
    pub resource: String,
    pub scopes: Vec<String>,
    pub client_auth: ClientAuth,
    /// In place of the recipe's client.
    pub registration: Option<Registration>,
}

/// A client that a provider made for one login (RFC 7591).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registration {
    pub client_id: String,
    pub client_secret: Option<Arc<Secret>>,
}

/// How the client proves itself at the token endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClientAuth {
    None,
    Basic,
    Post,
    /// RFC 7523, section 2.2.
    Key,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GitHubApp {
    /// With the installation's path.
    pub endpoint: Endpoint,
    /// The app's number, or its client id.
    pub id: String,
    pub permissions: BTreeMap<String, String>,
    pub repositories: Vec<String>,
}

/// The broker's signed word that a deployment has attested.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Federated {
    pub audience: String,
    /// Without one, the JWT itself is leased.
    pub exchange: Option<(Endpoint, Exchange)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exchange {
    Aws {
        role: String,
        duration_seconds: u64,
    },
    /// With `service_account`, the federated token is exchanged again, there, for that account's.
    Google {
        scopes: Vec<String>,
        service_account: Option<Endpoint>,
    },
    Entra {
        client_id: String,
        scopes: Vec<String>,
    },
}

impl Recipe {
    /// Its key in the manifest.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::OAuth(_) => "oauth",
            Self::GitHubApp(_) => "github_app",
            Self::Federated(_) => "federate",
        }
    }

    /// All that it makes the broker dial, in order.
    pub fn endpoints(&self) -> Vec<&Endpoint> {
        match self {
            Self::OAuth(OAuth { endpoint, .. }) | Self::GitHubApp(GitHubApp { endpoint, .. }) => vec![endpoint],
            Self::Federated(Federated { exchange, .. }) => match exchange {
                Some((first, Exchange::Google { service_account: Some(second), .. })) => vec![first, second],
                Some((only, _)) => vec![only],
                None => Vec::new(),
            },
        }
    }
}

/// Where `login` sends a browser.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoginPage {
    /// Without one, it is discovered.
    pub url: Option<String>,
    pub params: BTreeMap<String, String>,
    /// On loopback. Without one, any free port will do.
    pub redirect_url: Option<String>,
    /// What the redirect's `iss` must be (RFC 9207).
    pub issuer: Option<String>,
}

/// What a browser brought back from the provider, and what redeems it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Authorization {
    pub code: Secret,
    /// RFC 7636's `code_verifier`.
    pub verifier: Secret,
    pub redirect_url: String,
    /// What the owner's side has discovered. The broker looks for itself before it sends anything there.
    #[serde(default)]
    pub binding: Option<Binding>,
}

impl Authorization {
    pub fn new(code: Secret, verifier: Secret, redirect_url: String) -> Self {
        Self { code, verifier, redirect_url, binding: None }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MintedStatus {
    /// `oauth`, `github_app` or `federate`.
    pub kind: String,
    /// When the newest token that this broker knows of expires.
    pub expires: Option<String>,
    /// Why there is no newer one.
    pub failure: Option<Failure>,
    /// What its login asked for, if its provider was discovered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scopes: Vec<String>,
}
