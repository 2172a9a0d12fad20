//! Reads from a denial what would grant it. A tool chooses a denial's subject, so only what has been parsed comes out.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::target::Path;
use super::{Origin, Rule, is_host_name, upstream_for, without_credentials};
use crate::Check;
use crate::deployment::{Http, Upstream};
use crate::receipt::Denial;

/// How the message begins, if a server was denied something while it started.
pub const AT_START: &str = "while the server started: ";
/// A subject of about this length may have been cut.
const MAX_SUBJECT_BYTES: usize = 508;
/// What stands where a secret was.
const MASK: &str = "********";
/// What would not stay text in a rule, or between TOML's quotes.
const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'*').add(b'"').add(b'\\').add(b'#').add(b'?');

#[derive(Debug, PartialEq, Eq)]
pub enum Wanted<'a> {
    /// A name did not resolve, so the request is not known. Nor is the port, unless the tool came that far.
    Host { host: String, port: Option<u16> },
    /// `is_wide` if the rule would also allow what the upstream's conditions or AWS's actions are there to tell apart.
    Request { upstream: &'a str, rule: Rule, is_wide: bool },
    /// To a database, while a server starts.
    Login { upstream: &'a str },
}

impl<'a> Wanted<'a> {
    /// `upstreams` are those in the tool's `uses`. `None` if no line of the manifest would help.
    pub fn of(denial: &Denial, upstreams: &[(&'a str, &'a Upstream)]) -> Option<Self> {
        let Denial { check, subject, message } = denial;
        let lacks_startup = message.starts_with(AT_START) && message.contains("`startup`");
        // Another part's check has the name `host` too, so the gateway's are picked out first.
        let grantable = [Check::Host, Check::Port, Check::Allow, Check::NoCall];
        match grantable.into_iter().find(|known| known.name() == check)? {
            _ if subject.len() > MAX_SUBJECT_BYTES => None,
            Check::Host | Check::Port => {
                let (host, port) = host_and_port(subject)?;
                let is_covered = upstreams.iter().any(|(_, upstream)| upstream.origin.covers(&host));
                (port.is_some() || !is_covered).then_some(Self::Host { host, port })
            }
            Check::Allow => Self::request(subject, upstreams),
            Check::NoCall if lacks_startup => {
                Self::login(message, upstreams).or_else(|| Self::request(subject, upstreams))
            }
            _ => None,
        }
    }

    fn login(message: &str, upstreams: &[(&'a str, &'a Upstream)]) -> Option<Self> {
        let mut databases = upstreams.iter().filter(|(_, upstream)| upstream.service.database().is_some());
        let (upstream, _) = databases.find(|(name, _)| message.contains(&format!("upstream `{name}`")))?;
        Some(Self::Login { upstream })
    }

    fn request(subject: &str, upstreams: &[(&'a str, &'a Upstream)]) -> Option<Self> {
        let (method, url) = subject.split_once(' ')?;
        let (scheme, rest) = url.split_once("://")?;
        let (authority, path) = rest.split_at(rest.find('/')?);
        let (host, port) = host_and_port(authority)?;
        let origin = Origin { host, port: port.unwrap_or(if scheme == "http" { 80 } else { 443 }) };
        let (upstream, granted) = upstream_for(upstreams.iter().copied(), &origin).ok()?;
        let http = granted.service.http().filter(|_| method != "*")?;
        let path = without_credentials(path, &http.auth);
        let segments = path.split('/').map(|segment| match segment.contains(MASK) {
            true => "*".into(),
            false => utf8_percent_encode(segment, ENCODED).to_string(),
        });
        let rule = format!("{method} {}", Vec::from_iter(segments).join("/")).parse().ok()?;
        Some(Self::Request { upstream, rule, is_wide: is_wide(http, method, &path) })
    }
}

/// As the manifest writes it. A name has nothing that needs escaping.
pub fn table_header(kind: &str, name: &str) -> String {
    if name.contains('.') { format!("[{kind}.\"{name}\"]") } else { format!("[{kind}.{name}]") }
}

fn is_wide(http: &Http, method: &str, path: &str) -> bool {
    let Ok(parsed) = Path::parse(path, http.encoded_slashes) else { return false };
    let mut rules = http.allow.iter().chain(&http.startup);
    (http.signs_for_aws() && path == "/")
        || rules.any(|rule| !rule.conditions().is_empty() && rule.matches(method, &parsed))
}

fn host_and_port(authority: &str) -> Option<(String, Option<u16>)> {
    let (host, port) = match authority.split_once(':') {
        Some((host, port)) => (host, Some(port.parse().ok()?)),
        None => (authority, None),
    };
    is_host_name(host).then(|| (host.to_ascii_lowercase(), port))
}
