//! `[upstreams]`: what tools may reach, and with which credential.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use strongroom_protocol::Blob;
use strongroom_protocol::deployment::{AuthScheme, HttpAuth, Origin, Record, Service, Upstream};
use url::{Host, Url};

use super::SecretSource;
use super::node::{Node, Read, Table};

const MAX_CA_BYTES: u64 = 1 << 20;
const MAX_RULES: usize = 4096;
const POSTGRES_PORT: u16 = 5432;
/// These frame or route the request, so a credential in one would change what the gateway checked.
const FRAMING_HEADERS: &[&str] =
    &["host", "content-length", "transfer-encoding", "connection", "upgrade", "te", "trailer", "expect", "keep-alive"];

type Secrets = BTreeMap<String, SecretSource>;

pub(super) fn read(node: &Node, secrets: &Secrets) -> Read<Upstream> {
    let table = node.table(&["url", "auth", "allow", "ask", "ca", "dial", "record"])?;
    let at = table.required("url")?;
    let url = Url::parse(at.text()?)
        .map_err(|error| at.error(format!("{error}; write an origin, such as \"https://api.example.com\"")))?;
    if url.password().is_some() {
        return Err(at.error("the host can read the deployment, so a password belongs in [secrets] and `auth`"));
    }
    let service = match url.scheme() {
        "https" => https(&table, &url, secrets)?,
        "postgres" | "postgresql" => postgres(&table, &url, secrets)?,
        _ => {
            return Err(at.error("the scheme must be https or postgres: the host could read anything sent without TLS"));
        }
    };
    Ok(Upstream {
        origin: origin_of(&url).map_err(|fault| at.error(fault))?,
        dial: table.optional("dial", |dial| address(dial, dial.text()?))?,
        roots: table.optional("ca", certificates)?,
        service,
        record: table.optional("record", record)?.unwrap_or_default(),
    })
}

fn record(node: &Node) -> Read<Record> {
    Ok(if node.among("value", ["before", "after"])? == "after" { Record::After } else { Record::Before })
}

/// The URL's host and port, spelled as the deployment spells them.
pub fn origin_of(url: &Url) -> Result<Origin, &'static str> {
    // The host of a scheme that browsers do not know arrives unparsed.
    let host = match Host::parse(url.host_str().unwrap_or_default()) {
        Ok(Host::Ipv4(address)) => address.to_string(),
        Ok(Host::Domain(name)) if is_host_name(name.strip_suffix('.').unwrap_or(&name)) => {
            name.trim_end_matches('.').into()
        }
        _ => return Err("the host must be one name, without wildcards, or an IPv4 address"),
    };
    match url.port_or_known_default().unwrap_or(POSTGRES_PORT) {
        0 => Err("the port must be from 1 to 65535"),
        port => Ok(Origin { host, port }),
    }
}

fn is_host_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    name.len() <= 253 && name.split('.').all(|label| (1..=63).contains(&label.len()) && label.bytes().all(is_plain))
}

/// Checks `host:port`.
pub(super) fn address(node: &Node, text: &str) -> Read<String> {
    let is_host = |host| match Host::parse(host) {
        Ok(Host::Domain(_)) => is_host_name(host.strip_suffix('.').unwrap_or(host)),
        other => other.is_ok(),
    };
    match text.rsplit_once(':') {
        Some((host, port)) if is_host(host) && port.parse::<u16>().is_ok_and(|port| port > 0) => Ok(text.into()),
        _ => Err(node.error("expected a host and a port, such as \"10.0.0.5:8443\"")),
    }
}

fn https(table: &Table, url: &Url, secrets: &Secrets) -> Read<Service> {
    if url.path() != "/" || url.query().is_some() || url.fragment().is_some() || !url.username().is_empty() {
        return Err(table.required("url")?.error("write the origin alone: paths belong in `allow`, a user in `auth`"));
    }
    let (allow, ask) = (table.list("allow", Node::parse)?, table.list("ask", Node::parse)?);
    if allow.len() + ask.len() > MAX_RULES {
        return Err(table.node.error(format!("there are more rules than the limit of {MAX_RULES}")));
    }
    Ok(Service::Https { auth: table.optional("auth", |auth| http_auth(auth, secrets))?, allow, ask })
}

fn http_auth(node: &Node, secrets: &Secrets) -> Read<HttpAuth> {
    let table = node.table(&["type", "secret", "name", "user"])?;
    let scheme = match table.required("type")?.among("type", ["bearer", "header", "basic"])?.as_str() {
        "bearer" => {
            table.without(&["name", "user"], "a bearer token takes only `secret`")?;
            AuthScheme::Bearer
        }
        "header" => {
            table.without(&["user"], "`user` belongs to type = \"basic\"")?;
            let at = table.required("name")?;
            let name: http::HeaderName = at.parse()?;
            if FRAMING_HEADERS.contains(&name.as_str()) {
                return Err(at.error(format!("`{name}` frames the request and cannot carry a credential")));
            }
            AuthScheme::Header { name: name.to_string() }
        }
        _ => {
            table.without(&["name"], "`name` belongs to type = \"header\"")?;
            let user = table.required("user")?;
            if user.text()?.contains(|character: char| character == ':' || character.is_control()) {
                return Err(user.error("basic authentication allows no colon or control character in the user"));
            }
            AuthScheme::Basic { user: user.string()? }
        }
    };
    Ok(HttpAuth { secret: table.required("secret")?.among("secret", secrets.keys())?, scheme })
}

fn postgres(table: &Table, url: &Url, secrets: &Secrets) -> Read<Service> {
    table.without(&["allow", "ask"], "rules apply to HTTPS; for PostgreSQL the role's rights are the boundary")?;
    let at = table.required("url")?;
    if url.query().is_some() || url.fragment().is_some() {
        return Err(at.error("leave out the parameters: TLS is always verified, and `ca` names its roots"));
    }
    let part = |text| {
        let decoded = percent_decode_str(text).decode_utf8().ok();
        let decoded = decoded.filter(|part| !part.is_empty() && !part.contains(char::is_control));
        decoded.map(String::from).ok_or_else(|| at.error("expected \"postgres://USER@HOST/DATABASE\""))
    };
    let secret = table.optional("auth", |auth| {
        let auth = auth.table(&["type", "secret"])?;
        auth.required("type")?.among("type", ["password"])?;
        auth.required("secret")?.among("secret", secrets.keys())
    })?;
    Ok(Service::Postgres { user: part(url.username())?, database: part(url.path().trim_start_matches('/'))?, secret })
}

/// A bundle of PEM certificates, or one as DER.
fn certificates(node: &Node) -> Read<Vec<Blob>> {
    let bytes = node.file_bytes(MAX_CA_BYTES)?;
    let blocks = pem::parse_many(&bytes).map_err(|error| node.error(format!("the PEM is damaged: {error}")))?;
    let certificates: Vec<Blob> = match blocks.as_slice() {
        [] => vec![bytes.into()],
        _ => blocks.iter().filter(|block| block.tag() == "CERTIFICATE").map(|block| block.contents().into()).collect(),
    };
    let mut store = rustls::RootCertStore::empty();
    if certificates.is_empty() || certificates.iter().any(|der| store.add(der[..].into()).is_err()) {
        return Err(node.error(format!("{} does not hold X.509 certificates as PEM or DER", node.path()?.display())));
    }
    Ok(certificates)
}
