//! Requests to Vault, with the variables that its own client takes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderValue, LOCATION};
use reqwest::{Certificate, Client, ClientBuilder, Identity, Proxy, Response, StatusCode};
use serde_json::Value;
use strongroom_local::{files, printable};
use strongroom_protocol::{Check, Failure};
use url::{Host, Url};
use zeroize::Zeroizing;

use super::usage;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BYTES: usize = 2 << 20;
const TOKEN_HEADER: &str = "x-vault-token";

pub(super) struct Server {
    address: Url,
    /// Where an Agent listens, if the address was given as `unix://`.
    socket: Option<PathBuf>,
    headers: HeaderMap,
    client: Client,
}

fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

impl Server {
    pub(super) fn from_environment() -> Result<Self, Failure> {
        let given = variable("VAULT_AGENT_ADDR").or_else(|| variable("VAULT_ADDR")).unwrap_or_default();
        let socket = given.strip_prefix("unix://").map(PathBuf::from);
        let address = Url::parse(if socket.is_some() { "http://localhost" } else { &given }).ok();
        let address = address.filter(|url| matches!(url.scheme(), "http" | "https"));
        let address = address.ok_or_else(|| usage("set VAULT_ADDR to Vault's address, such as https://vault:8200"))?;
        Ok(Self { client: client(&address, socket.as_deref())?, address, socket, headers: headers()? })
    }

    /// `None` where Vault has nothing.
    pub(super) async fn get(&self, path: &str) -> Result<Option<Value>, Failure> {
        let mut url = self.address.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().push("v1").extend(path.split('/'));
        let mut response = self.send(&self.client, &url).await?;
        // A standby sends its clients to the active node. Vault's own client follows once.
        if let Some(active) = redirection(&url, &response)? {
            response = self.send(&client(&active, None)?, &active).await?;
            url = active;
        }
        let mut body = Zeroizing::new(Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unreachable(&url, error))? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_BYTES {
                return Err(usage(format!("Vault's answer is over the limit of {MAX_BYTES} bytes")));
            }
        }
        let answer = serde_json::from_slice::<Value>(&body).ok().filter(|answer| answer["data"].is_object());
        match response.status() {
            StatusCode::OK => answer.map(Some).ok_or_else(|| usage("the answer is not Vault's; check VAULT_ADDR")),
            StatusCode::NOT_FOUND => Ok(None),
            StatusCode::FORBIDDEN | StatusCode::BAD_REQUEST if !self.headers.contains_key(TOKEN_HEADER) => {
                Err(usage("Vault wants a token; set VAULT_TOKEN, or run `vault login`"))
            }
            StatusCode::FORBIDDEN => {
                Err(usage("Vault denies it; check the path, and that the token is valid and may read it"))
            }
            status => {
                Err(Failure::unavailable(Check::Secret, format!("Vault answered {status}; check `vault status`")))
            }
        }
    }

    async fn send(&self, client: &Client, url: &Url) -> Result<Response, Failure> {
        client.get(url.clone()).headers(self.headers.clone()).send().await.map_err(|error| self.unreachable(url, error))
    }

    fn unreachable(&self, url: &Url, error: reqwest::Error) -> Failure {
        let socket = self.socket.as_ref().filter(|_| url.origin() == self.address.origin());
        let place = socket.map_or_else(|| url.origin().ascii_serialization(), |path| path.display().to_string());
        Failure::unavailable(
            Check::Secret,
            format!("cannot reach Vault at {place}: {}", with_causes(&error.without_url())),
        )
    }
}

/// There may be no token, as an Agent can add its own.
fn headers() -> Result<HeaderMap, Failure> {
    let saved_token = || std::fs::read_to_string(std::env::home_dir()?.join(".vault-token")).ok();
    let token = variable("VAULT_TOKEN").or_else(saved_token).map(Zeroizing::new);
    let token =
        token.as_ref().map(|token| token.trim_start_matches('\u{feff}').trim()).filter(|token| !token.is_empty());
    let namespace = variable("VAULT_NAMESPACE");
    let mut headers = HeaderMap::new();
    // An Agent can be told to refuse requests without the last.
    for (name, value) in
        [(TOKEN_HEADER, token), ("x-vault-namespace", namespace.as_deref()), ("x-vault-request", Some("true"))]
    {
        let Some(value) = value else { continue };
        let mut value =
            HeaderValue::from_str(value).map_err(|_| usage("Vault's token or namespace has a control character"))?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}

fn redirection(from: &Url, response: &Response) -> Result<Option<Url>, Failure> {
    if !matches!(response.status().as_u16(), 301 | 302 | 307 | 308) {
        return Ok(None);
    }
    let location = response.headers().get(LOCATION).and_then(|location| from.join(location.to_str().ok()?).ok());
    let to = location.ok_or_else(|| usage("Vault's redirect names no address; check its `api_addr`"))?;
    if to.scheme() != "https" && to.scheme() != from.scheme() {
        let origin = to.origin().ascii_serialization();
        return Err(usage(format!(
            "Vault redirects to {origin}, where the token would travel without TLS; check its `api_addr`"
        )));
    }
    Ok(Some(to))
}

/// A client for this one address.
fn client(address: &Url, socket: Option<&Path>) -> Result<Client, Failure> {
    let mut builder = Client::builder().timeout(ANSWER_TIMEOUT).redirect(reqwest::redirect::Policy::none());
    if let Some(socket) = socket {
        builder = builder.unix_socket(socket);
    }
    // A proxy can read all of plain HTTP. For HTTPS it only makes a tunnel.
    builder = match address.scheme() {
        "https" => with_proxy(with_certificates(builder)?, address)?,
        _ => builder.no_proxy().tls_certs_only([]),
    };
    builder.build().map_err(|error| usage(with_causes(&error)))
}

fn with_proxy(builder: ClientBuilder, address: &Url) -> Result<ClientBuilder, Failure> {
    if let Some(proxy) = variable("VAULT_PROXY_ADDR").or_else(|| variable("VAULT_HTTP_PROXY")) {
        return Ok(builder.proxy(Proxy::https(proxy).map_err(|_| usage("VAULT_PROXY_ADDR is not a proxy's address"))?));
    }
    let is_loopback = match address.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    };
    Ok(if is_loopback { builder.no_proxy() } else { builder })
}

fn with_certificates(mut builder: ClientBuilder) -> Result<ClientBuilder, Failure> {
    let path = |name| variable(name).map(PathBuf::from);
    if let Some(path) = path("VAULT_CACERT") {
        let roots =
            Certificate::from_pem_bundle(&files::read(&path, MAX_BYTES)?).ok().filter(|roots| !roots.is_empty());
        builder = builder.tls_certs_only(roots.ok_or_else(|| files::unreadable(&path, "it holds no PEM certificate"))?);
    }
    if let Some((certificate, key)) = path("VAULT_CLIENT_CERT").zip(path("VAULT_CLIENT_KEY")) {
        let secret = Zeroizing::new(files::read(&key, MAX_BYTES)?);
        let both = Zeroizing::new([&files::read(&certificate, MAX_BYTES)?[..], b"\n", &secret].concat());
        let unusable = |_| usage("VAULT_CLIENT_CERT and VAULT_CLIENT_KEY must name a certificate and its key, as PEM");
        builder = builder.identity(Identity::from_pem(&both).map_err(unusable)?);
    }
    Ok(builder)
}

fn with_causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    printable(&Vec::from_iter(chain.map(ToString::to_string)).join(": "))
}
