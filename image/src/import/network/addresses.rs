//! The HTTP addresses among a server's settings.

use url::{Host, Position, Url};

use crate::import::settings::Setting;
use crate::import::words::Words;

const ADDRESS_WORDS: &str = "ADDRESS BASE DOMAIN ENDPOINT HOST HOSTNAME INSTANCE SERVER SITE URI URL";
/// The server does not call these to do its work.
const UNCALLED_WORDS: &str = "ALLOWED ANALYTICS AUDIENCE BIND CALLBACK CORS DSN IMAP ISSUER LISTEN ORIGIN ORIGINS OTEL OTLP \
    PROXY REDIRECT REFERER SMTP SSH TELEMETRY WEBHOOK";

pub(super) struct Address {
    /// The index of its setting.
    pub(super) setting: usize,
    pub(super) words: Words,
    /// `None` if the setting has no value that a manifest can hold.
    pub(super) url: Option<Url>,
    /// Whether it was written with its scheme.
    pub(super) is_url: bool,
    /// Whether it is a database's or a known service's.
    pub(super) is_claimed: bool,
}

impl Address {
    pub(super) fn origin(&self) -> Option<String> {
        let url = self.url.as_ref()?;
        Some(format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::BeforePath]))
    }
}

pub(super) fn among(settings: &[Setting]) -> Vec<Address> {
    let address = |(index, setting): (usize, &Setting)| {
        let Setting { words, value, .. } = setting;
        let is_url = value.starts_with("https://") || value.starts_with("http://");
        let is_host = value.contains('.') && !value.contains("://") && !value.starts_with(['/', '.', '~']);
        let is_named = words.ends_with(ADDRESS_WORDS) && !value.is_empty() && (is_host || !setting.is_plain());
        if !(is_url || is_named) || words.has(UNCALLED_WORDS) {
            return None;
        }
        let url = if is_url { Url::parse(value).ok() } else { with_port(setting, settings) };
        // A bare number is most often where the server itself listens.
        let is_own = |url: &Url| !is_url && matches!(url.host_str(), Some("0.0.0.0" | "127.0.0.1"));
        let url = url.filter(|_| setting.is_plain());
        if url.as_ref().is_some_and(|url| is_own(url) || is_metadata_service(url)) {
            return None;
        }
        Some(Address { setting: index, words: words.clone(), url, is_url, is_claimed: false })
    };
    settings.iter().enumerate().filter_map(address).collect()
}

/// `ACME_HOST`, with the `ACME_PORT` beside it.
fn with_port(host: &Setting, settings: &[Setting]) -> Option<Url> {
    let mut url = Url::parse(&format!("https://{}", host.value)).ok()?;
    let name = host.words.join("_").replace("HOSTNAME", "HOST").replace("HOST", "PORT");
    let port = settings.iter().find(|setting| setting.words.join("_") == name).and_then(|port| port.value.parse().ok());
    url.set_port(url.port().or(port)).ok()?;
    Some(url)
}

/// A cloud hands out its machine's credentials there.
fn is_metadata_service(url: &Url) -> bool {
    matches!(url.host(), Some(Host::Ipv4(address)) if address.is_link_local())
        || url.host_str() == Some("metadata.google.internal")
}
