//! Servers that speak MCP over HTTP: remote ones, and those that listen in their own sandbox.

use std::collections::BTreeMap;

use strongroom_protocol::deployment::{Dialect, Http, HttpEndpoint, Transport, Upstream};
use strongroom_protocol::rules::{self, Rule};
use url::{Position, Url};

use super::node::{Node, Read, Table};
use super::{SecretSource, upstream};

/// What only a remote server takes.
pub(super) const REMOTE_KEYS: &[&str] = &["auth", "ca", "dial", "record", "aws"];
/// What both kinds take.
pub(super) const HTTP_KEYS: &[&str] = &["transport", "headers"];
const MAX_URL_BYTES: usize = 4096;
const MAX_HEADERS: usize = 32;
const MAX_HEADER_BYTES: usize = 1024;
const OWN_HEADERS: &[&str] = &[
    "accept",
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "expect",
    "host",
    "keep-alive",
    "last-event-id",
    "mcp-method",
    "mcp-name",
    "mcp-protocol-version",
    "mcp-session-id",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
const CREDENTIAL_HEADERS: &[&str] = &["authorization", "cookie", "proxy-authorization"];

/// How a server with a `url` is reached, and the upstream that it stands for.
pub(super) fn remote(table: &Table, secrets: &BTreeMap<String, SecretSource>) -> Read<(Transport, Upstream)> {
    let at = table.required("url")?;
    let url = url(at, "https://mcp.example.com/mcp")?;
    let mut endpoint = endpoint(table, &url)?;
    if let Some(name) = CREDENTIAL_HEADERS.iter().find(|name| endpoint.headers.contains_key(**name)) {
        let remedy = "the host can read the deployment, so a credential belongs in [secrets] and `auth`";
        return Err(table.required("headers")?.error(format!("`{name}` cannot stand here: {remedy}")));
    }
    let upstream = upstream::of_server(table, &url, secrets, |http| grant(at, &endpoint, http))?;
    let http = upstream.service.http().expect("a server's upstream speaks HTTP");
    if !http.signs_for_aws() {
        table.without(&["aws"], "`aws` belongs to auth = { type = \"sigv4\" }")?;
    }
    endpoint.headers.extend(table.optional("aws", stand_in_signature)?.map(|value| ("authorization".into(), value)));
    let login = upstream.service.secrets().into_iter().find(|name| secrets[*name].takes_login()).map(String::from);
    Ok((Transport::Remote { endpoint, login }, upstream))
}

pub(super) fn listening(table: &Table, at: &Node) -> Read<Transport> {
    let example = "http://127.0.0.1:8000/mcp";
    let mut url = url(at, example)?;
    let is_loopback = matches!(url.host_str(), Some("127.0.0.1" | "localhost" | "0.0.0.0"));
    let port = url.port_or_known_default().filter(|port| *port > 0 && is_loopback && url.scheme() == "http");
    let port =
        port.ok_or_else(|| at.error(format!("expected an address in its own sandbox, such as \"{example}\"")))?;
    if url.host_str() == Some("0.0.0.0") {
        // Servers that guard against DNS rebinding accept only loopback's own names.
        url.set_host(Some("127.0.0.1")).expect("it is a host");
    }
    Ok(Transport::Listening { endpoint: endpoint(table, &url)?, port })
}

fn url(node: &Node, example: &str) -> Read<Url> {
    if node.text()?.len() > MAX_URL_BYTES {
        return Err(node.error(format!("it is longer than the limit of {MAX_URL_BYTES} bytes")));
    }
    let url = Url::parse(node.text()?).ok().filter(|url| matches!(url.scheme(), "https" | "http"));
    let url = url.ok_or_else(|| node.error(format!("expected a URL such as \"{example}\"")))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(node.error("the host can read the deployment, so a user and a password belong in `auth`"));
    }
    Ok(url)
}

fn endpoint(table: &Table, url: &Url) -> Read<HttpEndpoint> {
    let target = &url[Position::BeforePath..Position::AfterQuery];
    if target.parse::<http::uri::PathAndQuery>().is_err() {
        return Err(table.node.error("the address has a character that HTTP does not allow; percent-encode it"));
    }
    Ok(HttpEndpoint {
        authority: url[Position::BeforeHost..Position::AfterPort].into(),
        target: target.into(),
        headers: table.optional("headers", headers)?.unwrap_or_default(),
        dialect: table.optional("transport", Node::deserialize)?,
    })
}

fn headers(node: &Node) -> Read<BTreeMap<String, String>> {
    let members = node.members()?;
    if members.len() > MAX_HEADERS {
        return Err(node.error(format!("there are more headers than the limit of {MAX_HEADERS}")));
    }
    let mut headers = BTreeMap::new();
    for (name, value) in members {
        let name: http::HeaderName = name.parse().map_err(|_| value.error("this is not a header's name"))?;
        if OWN_HEADERS.contains(&name.as_str()) {
            return Err(value.error("Strongroom sets this header itself"));
        }
        let text = value.text()?.trim();
        if text.len() > MAX_HEADER_BYTES || text.contains(char::is_control) {
            return Err(value.error(format!("write one line of up to {MAX_HEADER_BYTES} bytes")));
        }
        if headers.insert(name.to_string(), text.to_owned()).is_some() {
            return Err(value.error("this header is given twice"));
        }
    }
    Ok(headers)
}

/// Allows what the transport sends, and no more.
fn grant(at: &Node, endpoint: &HttpEndpoint, http: Http) -> Read<Http> {
    let target = rules::without_credentials(&endpoint.target, &http.auth);
    let path = target.split('?').next().unwrap_or_default().replace('*', "%2A");
    // Many servers redirect from one to the other.
    let other = path.strip_suffix('/').map_or_else(|| format!("{path}/"), String::from);
    let paths = [path, other].into_iter().filter(|path| !path.is_empty());
    let mut written =
        Vec::from_iter(paths.flat_map(|path| ["POST", "GET", "DELETE"].map(|verb| format!("{verb} {path}"))));
    if endpoint.dialect != Some(Dialect::Http) {
        // With SSE, the server names the path that takes messages.
        written.push("POST /**".into());
    }
    let allow = written.iter().map(|rule| rule.parse::<Rule>()).collect::<Result<Vec<_>, _>>();
    let allow = allow.map_err(|fault| at.error(format!("the gateway cannot send to this address: {fault}")))?;
    Ok(Http { encoded_slashes: allow.iter().any(Rule::has_encoded_slash), startup: allow.clone(), allow, ..http })
}

/// The gateway takes the region and the service from a request's own signature, and then signs it afresh.
fn stand_in_signature(node: &Node) -> Read<String> {
    let table = node.table(&["region", "service"])?;
    let word = |key| {
        let node = table.required(key)?;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let word = Some(node.text()?).filter(|word| (1..=64).contains(&word.len()) && word.bytes().all(is_plain));
        word.ok_or_else(|| node.error("expected AWS's name for it, such as \"eu-west-1\" or \"lambda\""))
    };
    Ok(format!("AWS4-HMAC-SHA256 Credential=-/-/{}/{}/aws4_request", word("region")?, word("service")?))
}
