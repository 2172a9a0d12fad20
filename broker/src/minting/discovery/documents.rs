//! Fetching the challenge and the two documents of metadata.

use hyper::header::{LOCATION, WWW_AUTHENTICATE};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use strongroom_protocol::minting::Challenge;
use strongroom_protocol::{Check, Failure};
use url::{Position, Url};

use super::bounds::Bounds;
use crate::minting::https::{Post, Request};

const MAX_REDIRECTS: usize = 3;
const MAX_DOCUMENT_BYTES: usize = 256 << 10;
const JSON: &str = "application/json";
const JSON_OR_EVENTS: &str = "application/json, text/event-stream";
/// It changes nothing and opens no session, and some servers let anyone `initialize`.
const PROBE: &str = r#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#;

#[derive(Deserialize)]
pub(super) struct ResourceMetadata {
    pub(super) resource: String,
    pub(super) authorization_servers: Option<Vec<String>>,
    pub(super) scopes_supported: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
pub(super) struct ProviderMetadata {
    pub(super) issuer: String,
    pub(super) token_endpoint: String,
    pub(super) authorization_endpoint: Option<String>,
    pub(super) registration_endpoint: Option<String>,
    pub(super) scopes_supported: Option<Vec<String>>,
    pub(super) grant_types_supported: Option<Vec<String>>,
    pub(super) token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub(super) code_challenge_methods_supported: Option<Vec<String>>,
    pub(super) client_id_metadata_document_supported: Option<bool>,
    pub(super) authorization_response_iss_parameter_supported: Option<bool>,
}

impl ProviderMetadata {
    /// What revision 2025-03-26 lays down for a server that has none.
    pub(super) fn usual(origin: &Url) -> Self {
        let origin = &origin[..Position::BeforePath];
        Self {
            issuer: origin.into(),
            token_endpoint: format!("{origin}/token"),
            authorization_endpoint: Some(format!("{origin}/authorize")),
            registration_endpoint: Some(format!("{origin}/register")),
            code_challenge_methods_supported: Some(vec!["S256".into()]),
            ..Self::default()
        }
    }
}

/// `None` if the resource does not ask for a token. A server with SSE asks only at a `GET`.
pub(super) async fn challenge(bounds: &Bounds<'_>) -> Result<Option<Challenge>, Failure> {
    let post = Post { content_type: JSON, accept: JSON_OR_EVENTS, authorization: None, body: PROBE.to_owned().into() };
    for request in [Request::Post(post), Request::Get { accept: JSON_OR_EVENTS }] {
        let (headers, answer) = bounds.open(&bounds.resource, "answer").await?.send(request, None).await?;
        if answer.status == 401 {
            return Ok(Some(Challenge::read(headers.get_all(WWW_AUTHENTICATE).iter().map(|value| value.as_bytes()))));
        }
    }
    Ok(None)
}

pub(super) async fn of_resource(
    bounds: &Bounds<'_>,
    challenge: Option<&Challenge>,
) -> Result<Option<ResourceMetadata>, Failure> {
    let (origin, path) = split(&bounds.resource);
    let well_known = format!("{origin}/.well-known/oauth-protected-resource");
    let named = challenge.and_then(|challenge| challenge.resource_metadata.clone());
    first(bounds, named.into_iter().chain([format!("{well_known}{path}"), well_known]).collect()).await
}

pub(super) async fn of_provider(bounds: &Bounds<'_>, issuer: &Url) -> Result<Option<ProviderMetadata>, Failure> {
    let (origin, path) = split(issuer);
    let places = vec![
        format!("{origin}/.well-known/oauth-authorization-server{path}"),
        format!("{origin}/.well-known/openid-configuration{path}"),
        format!("{origin}{path}/.well-known/openid-configuration"),
    ];
    first(bounds, places).await
}

fn split(url: &Url) -> (&str, &str) {
    (&url[..Position::BeforePath], url.path().trim_end_matches('/'))
}

async fn first<T: DeserializeOwned>(bounds: &Bounds<'_>, mut places: Vec<String>) -> Result<Option<T>, Failure> {
    places.dedup();
    for place in places {
        if let Some(document) = fetch(bounds, bounds.url(&place)?).await? {
            return Ok(Some(document));
        }
    }
    Ok(None)
}

/// `None` if it is not there. Many sites answer every path with their home page.
async fn fetch<T: DeserializeOwned>(bounds: &Bounds<'_>, mut url: Url) -> Result<Option<T>, Failure> {
    for _ in 0..=MAX_REDIRECTS {
        let connection = bounds.open(&url, "metadata").await?;
        let (headers, answer) = connection.send(Request::Get { accept: JSON }, Some(MAX_DOCUMENT_BYTES)).await?;
        let next = headers.get(LOCATION).and_then(|location| url.join(location.to_str().ok()?).ok());
        match (answer.status, next) {
            (200, _) => return Ok(serde_json::from_slice(strongroom_local::files::without_bom(&answer.body)).ok()),
            (301..=308, Some(next)) => url = bounds.url(&next[..Position::AfterQuery])?,
            // An outage must not pass for a server of an older revision.
            (status @ (429 | 500..), _) => {
                return Err(Failure::unavailable(Check::Mint, format!("{url} answers HTTP {status}; try again")));
            }
            _ => break,
        }
    }
    Ok(None)
}
