//! Finding the provider of a protected resource, as MCP's authorization has it: from the resource's challenge to its
//! metadata (RFC 9728), and from there to the provider's (RFC 8414, or OpenID's).

mod bounds;
mod client;
mod documents;

use strongroom_protocol::minting::{Challenge, OAuth, is_scope};
use strongroom_protocol::{Check, Failure};
use url::{Position, Url};

use self::bounds::Bounds;
pub(super) use self::client::{bound, connect};
use self::documents::{ProviderMetadata, ResourceMetadata};
use super::reach::Reach;

const OFFLINE_ACCESS: &str = "offline_access";
const MAX_SCOPES: usize = 256;

/// A provider whose addresses are all within [`Bounds`]. Only [`Provider::find`] makes one.
pub struct Provider {
    metadata: ProviderMetadata,
    token_url: Url,
    /// As the resource names itself, which is what a token is asked for (RFC 8707).
    resource: String,
    /// What the resource asks for.
    scopes: Vec<String>,
}

fn failed(message: String) -> Failure {
    Failure::refused(Check::Login, message)
}

/// Providers and resources disagree on a final slash.
pub(super) fn is_same_issuer(one: &str, other: &str) -> bool {
    one.trim_end_matches('/') == other.trim_end_matches('/')
}

impl Provider {
    /// `declared` has the resource as its endpoint.
    pub async fn find(declared: &OAuth, reach: &Reach) -> Result<Self, Failure> {
        let bounds = Bounds::new(declared, reach)?;
        let challenge = documents::challenge(&bounds).await?;
        let (metadata, resource, supported) = match documents::of_resource(&bounds, challenge.as_ref()).await? {
            Some(found) => {
                check_names_resource(&found.resource, &bounds.resource)?;
                let issuer = bounds.url(issuer_among(&found, declared)?)?;
                (of_issuer(&bounds, &issuer).await?, found.resource, found.scopes_supported.unwrap_or_default())
            }
            None => {
                let metadata = without_resource_metadata(&bounds, declared, challenge.is_some()).await?;
                (metadata, bounds.resource[..Position::AfterPath].into(), Vec::new())
            }
        };
        let Challenge { scopes: asked, .. } = challenge.unwrap_or_default();
        let scopes = if asked.is_empty() { supported } else { asked };
        let scopes = scopes.into_iter().filter(|scope| is_scope(scope)).take(MAX_SCOPES).collect();
        Ok(Self { token_url: bounds.url(&metadata.token_endpoint)?, metadata, resource, scopes })
    }

    pub fn issuer(&self) -> &str {
        &self.metadata.issuer
    }

    /// Whether it promises the `iss` of RFC 9207.
    pub fn names_itself(&self) -> bool {
        self.metadata.authorization_response_iss_parameter_supported == Some(true)
    }

    /// Where the browser goes.
    pub async fn login_page(&self, declared: &OAuth, reach: &Reach) -> Result<Url, Failure> {
        let (bounds, issuer) = (Bounds::new(declared, reach)?, self.issuer());
        let methods = self.metadata.code_challenge_methods_supported.as_ref();
        // Entra has PKCE and does not say so. An owner who names the provider vouches for it.
        if !methods.map_or(declared.issuer.is_some(), |methods| methods.iter().any(|method| method == "S256")) {
            let remedy = "if you know that it has, name it as `issuer`";
            return Err(failed(format!("{issuer} does not say that it has PKCE with S256; {remedy}")));
        }
        let none = || failed(format!("{issuer} has no page to log in on; try grant = \"client_credentials\""));
        let url = bounds.url(self.metadata.authorization_endpoint.as_ref().ok_or_else(none)?)?;
        bounds.check_for_browser(&url).await.map(|()| url)
    }

    /// The owner's `scopes`, or else what the resource asks for and `more`. A login also asks for a refresh token.
    pub fn scopes_for_login(&self, declared: &OAuth, more: &[String]) -> Vec<String> {
        let mut scopes = self.scopes_for(declared);
        let offers_refresh = self.metadata.scopes_supported.iter().flatten().any(|scope| scope == OFFLINE_ACCESS);
        // On its own, it would replace the scopes that the provider gives when none are named.
        let offline = (offers_refresh && !(scopes.is_empty() && more.is_empty())).then(|| OFFLINE_ACCESS.to_owned());
        for scope in more.iter().chain(&offline).filter(|_| declared.scopes.is_empty()) {
            if !scopes.contains(scope) {
                scopes.push(scope.clone());
            }
        }
        scopes
    }

    pub(super) fn scopes_for(&self, declared: &OAuth) -> Vec<String> {
        if declared.scopes.is_empty() { self.scopes.clone() } else { declared.scopes.clone() }
    }
}

/// Or a server could have a token for another resource sent to itself.
fn check_names_resource(named: &str, declared: &Url) -> Result<(), Failure> {
    let with_slash = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    let covers =
        |named: &Url| named.origin() == declared.origin() && with_slash(declared).starts_with(&with_slash(named));
    if is_printable(named) && Url::parse(named).is_ok_and(|named| covers(&named) && named.fragment().is_none()) {
        return Ok(());
    }
    let named = named.escape_default().to_string();
    Err(failed(format!("the metadata of {declared} is that of another resource, {named:.200}; check `resource`")))
}

fn is_printable(text: &str) -> bool {
    text.len() <= 2048 && text.bytes().all(|byte| byte.is_ascii_graphic())
}

fn issuer_among<'a>(found: &'a ResourceMetadata, declared: &OAuth) -> Result<&'a str, Failure> {
    let mut named = found.authorization_servers.iter().flatten();
    let chosen = named.find(|named| declared.issuer.as_ref().is_none_or(|issuer| is_same_issuer(issuer, named)));
    chosen.map(String::as_str).ok_or_else(|| {
        failed(match &declared.issuer {
            Some(issuer) => format!("{} does not name {issuer} as its provider; check `issuer`", found.resource),
            None => format!("{} names no provider; give the secret a `token_url` instead", found.resource),
        })
    })
}

async fn of_issuer(bounds: &Bounds<'_>, issuer: &Url) -> Result<ProviderMetadata, Failure> {
    let none = || failed(format!("{issuer} publishes no metadata; give the secret a `token_url` instead"));
    let metadata = documents::of_provider(bounds, issuer).await?.ok_or_else(none)?;
    // Credentials are kept by issuer, so only the issuer's own address may claim its name.
    if !is_same_issuer(bounds.url(&metadata.issuer)?.as_str(), issuer.as_str()) || !is_printable(&metadata.issuer) {
        return Err(failed(format!("the metadata at {issuer} is that of another issuer")));
    }
    Ok(metadata)
}

/// In revision 2025-03-26 the resource's own origin is the provider, with fixed paths unless it has metadata.
async fn without_resource_metadata(
    bounds: &Bounds<'_>,
    declared: &OAuth,
    is_protected: bool,
) -> Result<ProviderMetadata, Failure> {
    if let Some(issuer) = &declared.issuer {
        return of_issuer(bounds, &bounds.url(issuer)?).await;
    }
    let origin = bounds.url(&bounds.resource[..Position::BeforePath])?;
    let Some(metadata) = documents::of_provider(bounds, &origin).await? else {
        let open = || failed(format!("{} asks for no login, and names no provider", bounds.resource));
        return is_protected.then(|| ProviderMetadata::usual(&origin)).ok_or_else(open);
    };
    match bounds.url(&metadata.issuer)? {
        issuer if issuer.origin() == origin.origin() && is_printable(&metadata.issuer) => Ok(metadata),
        issuer => of_issuer(bounds, &issuer).await,
    }
}
