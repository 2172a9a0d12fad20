//! Which client we are to a provider that was found, and the requests that follow from that.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;
use strongroom_protocol::minting::{Binding, ClientAuth, Endpoint, Lasting, Minted, OAuth, Recipe, Registration};
use strongroom_protocol::{Failure, Secret};
use url::Url;

use super::bounds::Bounds;
use super::{Provider, failed};
use crate::grants::Source;
use crate::minting::https::{Connection, Post, Request};
use crate::minting::order::Order;
use crate::minting::reach::Reach;

const JSON: &str = "application/json";
const MAX_ANSWER_BYTES: usize = 64 << 10;
const METHODS: [(&str, ClientAuth); 3] =
    [("none", ClientAuth::None), ("client_secret_basic", ClientAuth::Basic), ("client_secret_post", ClientAuth::Post)];

/// RFC 7591, 3.2.
#[derive(Deserialize)]
struct Registered {
    client_id: String,
    client_secret: Option<String>,
    token_endpoint_auth_method: Option<String>,
}

impl Provider {
    /// With the client that the owner declared.
    pub(crate) fn binding(&self, declared: &OAuth, scopes: Vec<String>) -> Binding {
        let client_auth =
            if declared.client_auth == ClientAuth::Basic { self.way_for_secret() } else { declared.client_auth };
        let (issuer, token_url) = (self.issuer().into(), self.token_url.to_string());
        Binding { issuer, token_url, resource: self.resource.clone(), scopes, client_auth, registration: None }
    }

    /// In MCP's order: a client that the provider knows, the address of a client's metadata, or a new registration.
    pub async fn choose_client(
        &self,
        declared: &OAuth,
        scopes: Vec<String>,
        redirect_url: &Url,
        reach: &Reach,
    ) -> Result<Binding, Failure> {
        let binding = self.binding(declared, scopes);
        let is_document = declared.client_id.starts_with("https://") && declared.client_auth == ClientAuth::None;
        let is_of_no_use = is_document && self.metadata.client_id_metadata_document_supported != Some(true);
        match &self.metadata.registration_endpoint {
            Some(url) if declared.client_id.is_empty() || is_of_no_use => {
                self.register(&Bounds::new(declared, reach)?, url, redirect_url, binding).await
            }
            None if declared.client_id.is_empty() => Err(self.no_client("takes no registrations")),
            _ => Ok(binding),
        }
    }

    async fn register(
        &self,
        bounds: &Bounds<'_>,
        url: &str,
        redirect_url: &Url,
        binding: Binding,
    ) -> Result<Binding, Failure> {
        let usable = METHODS.into_iter().find(|(name, _)| self.takes(name));
        let (method, asked) = usable.unwrap_or(METHODS[0]);
        let offered = self.metadata.grant_types_supported.as_ref();
        let has_refresh = offered.is_none_or(|grants| grants.iter().any(|grant| grant == "refresh_token"));
        let mut body = json!({
            "client_name": "Strongroom",
            "application_type": "native",
            "redirect_uris": [redirect_url.as_str()],
            "grant_types": &["authorization_code", "refresh_token"][..1 + usize::from(has_refresh)],
            "response_types": ["code"],
            "token_endpoint_auth_method": method,
        });
        if !binding.scopes.is_empty() {
            body["scope"] = binding.scopes.join(" ").into();
        }
        let post = Post { content_type: JSON, accept: JSON, authorization: None, body: body.to_string().into() };
        let connection = bounds.open(&bounds.url(url)?, "registration").await?;
        let (_, answer) = connection.send(Request::Post(post), Some(MAX_ANSWER_BYTES)).await?;
        let registered = serde_json::from_slice::<Registered>(&answer.body).ok();
        let Some(registered) = registered.filter(|given| answer.status < 300 && !given.client_id.is_empty()) else {
            return Err(self.no_client(&format!("refuses a registration ({})", answer.refusal())));
        };
        let secret = registered.client_secret.filter(|secret| !secret.is_empty());
        let stated =
            METHODS.into_iter().find(|(name, _)| Some(*name) == registered.token_endpoint_auth_method.as_deref());
        let client_auth = match (&secret, stated) {
            (None, _) => ClientAuth::None,
            (Some(_), Some((_, stated))) => stated,
            (Some(_), None) if usable.is_some() => asked,
            (Some(_), None) => self.way_for_secret(),
        };
        let client_secret = secret.map(|secret| Arc::new(Secret::new(secret.into())));
        let registration = Some(Registration { client_id: registered.client_id, client_secret });
        Ok(Binding { client_auth, registration, ..binding })
    }

    fn takes(&self, method: &str) -> bool {
        self.metadata.token_endpoint_auth_methods_supported.iter().flatten().any(|taken| taken == method)
    }

    fn way_for_secret(&self) -> ClientAuth {
        let only_post = self.takes("client_secret_post") && !self.takes("client_secret_basic");
        if only_post { ClientAuth::Post } else { ClientAuth::Basic }
    }

    fn no_client(&self, cause: &str) -> Failure {
        failed(format!("{} {cause}; make a client there, and give the secret its `client_id`", self.issuer()))
    }
}

/// The order and the table that the owner would have written, had they known the provider.
pub(crate) fn bound(order: &Order, declared: &OAuth, binding: &Binding) -> (Order, OAuth) {
    let mut oauth = OAuth {
        endpoint: Endpoint { url: binding.token_url.clone(), ca: Vec::new(), dial: None },
        client_auth: binding.client_auth,
        scopes: binding.scopes.clone(),
        issuer: Some(binding.issuer.clone()),
        ..declared.clone()
    };
    oauth.params.insert("resource".into(), binding.resource.clone());
    let credentials = match &binding.registration {
        Some(Registration { client_id, client_secret }) => {
            oauth.client_id = client_id.clone();
            client_secret.iter().map(|secret| (Lasting::ClientSecret, secret.clone())).collect()
        }
        None => {
            let kinds = [Lasting::ClientSecret, Lasting::Key].into_iter();
            kinds.filter_map(|kind| Some((kind, order.source.credential(kind)?.clone()))).collect()
        }
    };
    let minted = Minted { recipe: Recipe::OAuth(oauth.clone()), credentials };
    (Order { source: Source::new(&order.deployment, &order.secret, minted).into(), ..order.clone() }, oauth)
}

/// To the token service of `binding`, or without one to the table's own.
pub(crate) async fn connect(declared: &OAuth, binding: Option<&Binding>, reach: &Reach) -> Result<Connection, Failure> {
    let Some(binding) = binding else { return Connection::open(&declared.endpoint, reach).await };
    let bounds = Bounds::new(declared, reach)?;
    bounds.open(&bounds.url(&binding.token_url)?, "token").await
}
