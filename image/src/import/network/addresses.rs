//! The HTTP addresses among a server's settings.

use url::{Host, Position, Url};

use crate::import::settings::Setting;
use crate::import::words::{Words, is_among};

const ADDRESS_WORDS: &str = "ADDRESS BASE DOMAIN ENDPOINT HOST HOSTNAME INSTANCE SERVER SITE URI URL";
/// The server does not call these to do its work.
const UNCALLED_WORDS: &str = "ALLOWED ANALYTICS AUDIENCE BIND CALLBACK CORS DSN IMAP ISSUER LISTEN ORIGIN ORIGINS OTEL OTLP \
    PROXY REDIRECT REFERER SMTP SSH TELEMETRY WEBHOOK";
/// Such an address is beside a service's API, and takes no credential of it.
const LOGIN_WORDS: &str = "AUTH AUTHORITY AUTHORIZATION AUTHORIZE IDP JWKS LOGIN OAUTH OAUTH2 OIDC SSO TOKEN";
const PAGE_WORDS: &str = "CDN DOC DOCS DOCUMENTATION HELP HOMEPAGE STATUS SUPPORT";
/// They say that a service is the owner's own copy.
pub(super) const EDITION_WORDS: &str = "CUSTOM ENTERPRISE HOSTED INTERNAL ONPREM SELF";
/// Nor do these say whose an address is.
const KIND_WORDS: &str = "ADDR ADDRESS CLOUD CLUSTER ENVIRONMENT HTTP HTTPS REST ROOT TENANT WORKSPACE";
const TLS_PORTS: [u16; 4] = [443, 8443, 9200, 9243];
const PLAIN_PORTS: [u16; 2] = [80, 8123];

pub(super) struct Address {
    /// The index of its setting.
    pub(super) setting: usize,
    pub(super) words: Words,
    /// `None` if the setting has no value that a manifest can hold.
    pub(super) url: Option<Url>,
    /// Whether it was written with its scheme.
    pub(super) is_url: bool,
    /// Whether its scheme or its port shows that it speaks HTTP.
    pub(super) is_http: bool,
    /// Whether it is a database's or a known service's.
    pub(super) is_claimed: bool,
}

impl Address {
    /// The words that say whose it is.
    pub(super) fn owner(&self) -> Words {
        self.words.owner().without(EDITION_WORDS).without(KIND_WORDS)
    }

    /// Whether it is where one logs in or reads about a service, and so not for a credential with these words.
    pub(super) fn is_aside(&self, credential: &Words) -> bool {
        self.words.has(LOGIN_WORDS) || self.words.has(PAGE_WORDS) && !credential.has(PAGE_WORDS)
    }

    pub(super) fn origin(&self) -> Option<String> {
        let url = self.url.as_ref()?;
        Some(format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::BeforePath]))
    }
}

pub(super) fn among(settings: &[Setting]) -> Vec<Address> {
    let address = |(index, setting): (usize, &Setting)| {
        let Setting { words, value, .. } = setting;
        let is_url = value.starts_with("https://") || value.starts_with("http://");
        let is_host = (value.contains('.') || value == "localhost")
            && !value.contains("://")
            && !value.starts_with(['/', '.', '~']);
        let is_named = words.ends_with(ADDRESS_WORDS) && !value.is_empty() && (is_host || !setting.is_plain());
        if !(is_url || is_named) || words.has(UNCALLED_WORDS) {
            return None;
        }
        let url = if is_url { Url::parse(value).ok() } else { with_port(setting, settings) };
        // That is where the server itself listens, unless a credential has the same name.
        let has_credential = !words.has("HTTP MCP SERVER SSE")
            && settings.iter().any(|other| other.secret.is_some() && other.words.has_all(&words.owner()));
        let is_own = |url: &Url| !is_url && (url.host_str() == Some("0.0.0.0") || is_local(url) && !has_credential);
        let url = url.filter(|_| setting.is_plain());
        if url.as_ref().is_some_and(|url| is_own(url) || is_metadata_service(url)) {
            return None;
        }
        let is_http = is_url || port_of(setting, settings).is_some_and(|port| TLS_PORTS.contains(&port));
        Some(Address { setting: index, words: words.clone(), url, is_url, is_http, is_claimed: false })
    };
    settings.iter().enumerate().filter_map(address).collect()
}

pub(super) fn is_local(url: &Url) -> bool {
    matches!(url.host_str(), Some("127.0.0.1" | "localhost"))
}

/// `ACME_HOST`, with the `ACME_PORT` and the `ACME_SECURE` beside it.
fn with_port(host: &Setting, settings: &[Setting]) -> Option<Url> {
    let port = port_of(host, settings);
    let mut switches =
        ["PROTOCOL", "SCHEME", "SECURE", "SSL", "TLS"].iter().filter_map(|word| beside(host, word, settings));
    let is_plain = switches.any(|value| is_among(&value.to_lowercase(), "0 false http"))
        || port.is_some_and(|port| PLAIN_PORTS.contains(&port));
    let mut url = Url::parse(&format!("{}://{}", if is_plain { "http" } else { "https" }, host.value)).ok()?;
    url.set_port(port.or(url.port())).ok()?;
    Some(url)
}

fn port_of(host: &Setting, settings: &[Setting]) -> Option<u16> {
    let own = host.value.rsplit_once(':').and_then(|(_, port)| port.parse().ok());
    own.or_else(|| beside(host, "PORT", settings)?.parse().ok())
}

/// The value of the setting that has this word in place of `HOST`.
fn beside<'a>(host: &Setting, word: &str, settings: &'a [Setting]) -> Option<&'a str> {
    let name = host.words.join("_").replace("HOSTNAME", "HOST").replace("HOST", word);
    settings.iter().find(|setting| setting.words.join("_") == name).map(|setting| setting.value.as_str())
}

/// A cloud hands out its machine's credentials there.
fn is_metadata_service(url: &Url) -> bool {
    matches!(url.host(), Some(Host::Ipv4(address)) if address.is_link_local())
        || url.host_str() == Some("metadata.google.internal")
}
