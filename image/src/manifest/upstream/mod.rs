//! `[upstreams]`: what tools may reach, and with which credential.

mod auth;
mod database;
mod rule;

use std::collections::BTreeMap;

use strongroom_protocol::Blob;
use strongroom_protocol::deployment::{Http, Origin, Record, Service, Upstream};
use strongroom_protocol::rules::is_host_name;
use url::{Host, Url};

use super::SecretSource;
use super::node::{Node, Read, Table};

const MAX_CA_BYTES: u64 = 1 << 20;
const MAX_RULES: usize = 4096;

pub(super) fn read(node: &Node, declared: &BTreeMap<String, SecretSource>) -> Read<Upstream> {
    let table =
        node.table(&["url", "auth", "allow", "ask", "startup", "encoded_slashes", "ca", "dial", "record", "labels"])?;
    let at = table.required("url")?;
    let url = Url::parse(at.text()?)
        .map_err(|error| at.error(format!("{error}; write an origin, such as \"https://api.example.com\"")))?;
    if url.password().is_some() {
        return Err(at.error("the host can read the deployment, so a password belongs in [secrets] and `auth`"));
    }
    let secrets = Vec::from_iter(declared.keys().map(String::as_str));
    let (service, origin) = match url.scheme() {
        "https" | "http" => (Service::Https(http(&table, &url, &secrets)?), granted_origin(&url)),
        other if database::usual_port(other).is_some() => (database::read(&table, &url, &secrets)?, origin_of(&url)),
        _ => return Err(at.error(format!("the scheme must be one of https, http, {}", database::SCHEMES))),
    };
    complete(&table, origin.map_err(|fault| at.error(fault))?, service, declared)
}

/// For a remote server, whose table has an upstream's keys but no rules. `grant` adds those.
pub(super) fn of_server(
    table: &Table,
    url: &Url,
    declared: &BTreeMap<String, SecretSource>,
    grant: impl FnOnce(Http) -> Read<Http>,
) -> Read<Upstream> {
    let at = table.required("url")?;
    let http = grant(without_rules(table, url, &Vec::from_iter(declared.keys().map(String::as_str)))?)?;
    complete(table, origin_of(url).map_err(|fault| at.error(fault))?, Service::Https(http), declared)
}

fn complete(
    table: &Table,
    origin: Origin,
    service: Service,
    declared: &BTreeMap<String, SecretSource>,
) -> Read<Upstream> {
    table.optional("auth", |auth| check_aws_keys(auth, &service, declared))?;
    if origin.is_anyones() {
        table.without(&["auth"], "anyone can own a host that this `url` stands for, so it takes no credential")?;
    }
    Ok(Upstream {
        origin,
        dial: table.optional("dial", |dial| address(dial, dial.text()?))?,
        roots: table.optional("ca", certificates)?,
        service,
        record: table.optional("record", record)?.unwrap_or_default(),
        labels: table.labels()?,
    })
}

/// A secret that is federated with AWS has three parts, which only a signature can use.
fn check_aws_keys(node: &Node, service: &Service, declared: &BTreeMap<String, SecretSource>) -> Read<()> {
    let whole = service.federated_aws_secret();
    if let Some(name) = whole.filter(|name| !declared[*name].is_aws_keys()) {
        return Err(node.error(format!("`key_id` is missing, as `{name}` is not federated with AWS")));
    }
    match service.secrets().into_iter().find(|name| declared[*name].is_aws_keys() && Some(*name) != whole) {
        Some(name) => {
            Err(node
                .error(format!("`{name}` is federated with AWS, so write {{ type = \"sigv4\", secret = \"{name}\" }}")))
        }
        None => Ok(()),
    }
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
    Ok(Origin { host, port: port_of(url)? })
}

fn port_of(url: &Url) -> Result<u16, &'static str> {
    let port = url.port_or_known_default().or_else(|| database::usual_port(url.scheme()));
    port.filter(|port| *port > 0).ok_or("the port must be from 1 to 65535")
}

/// As [`origin_of`], but the host may have wildcards.
fn granted_origin(url: &Url) -> Result<Origin, &'static str> {
    let Some(host) = url.host_str().filter(|host| host.contains('*')) else { return origin_of(url) };
    let host = host.strip_suffix('.').unwrap_or(host);
    let is_label = |label| label == "*" || is_host_name(label);
    if !host.split('.').all(is_label) || (host != "*" && host.ends_with('*')) {
        return Err("`*` stands for whole labels before the last, as in \"*.example.com\", or alone for the open web");
    }
    Ok(Origin { host: host.into(), port: port_of(url)? })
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

fn http(table: &Table, url: &Url, secrets: &[&str]) -> Read<Http> {
    if url.path() != "/" || url.query().is_some() || url.fragment().is_some() || !url.username().is_empty() {
        return Err(table.required("url")?.error("write the origin alone: paths belong in `allow`, a user in `auth`"));
    }
    let encoded_slashes = table.optional("encoded_slashes", Node::deserialize)?.unwrap_or(false);
    let rules = |key| table.list(key, |node| rule::read(node, encoded_slashes));
    if let Ok(node) = table.required("startup")
        && node.deserialize::<bool>().is_ok()
    {
        return Err(node.error("list the requests that a server may make while it starts, such as [\"GET /user\"]"));
    }
    let (allow, ask, startup) = (rules("allow")?, rules("ask")?, rules("startup")?);
    if allow.len() + ask.len() + startup.len() > MAX_RULES {
        return Err(table.node.error(format!("there are more rules than the limit of {MAX_RULES}")));
    }
    Ok(Http { allow, ask, startup, encoded_slashes, ..without_rules(table, url, secrets)? })
}

fn without_rules(table: &Table, url: &Url, secrets: &[&str]) -> Read<Http> {
    let plain = url.scheme() == "http";
    if plain {
        table.without(&["auth"], "the host could read a credential that is sent without TLS; use https")?;
        table.without(&["ca"], "`ca` is for TLS, and the `url` begins with http://")?;
    }
    let auth = table.optional("auth", |node| auth::read_all(node, secrets, certificates))?.unwrap_or_default();
    Ok(Http { auth, plain, ..Http::default() })
}

/// A bundle of PEM certificates, or one as DER.
pub(super) fn certificates(node: &Node) -> Read<Vec<Blob>> {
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
