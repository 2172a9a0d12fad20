//! Checks a request, and makes sure that the upstream can read it in only one way: the way that it was checked.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::uri::{Authority, Uri};
use http::{Method, Version};
use hyper::body::Body as _;
use strongroom_protocol::deployment::{HttpAuth, Origin};
use strongroom_protocol::rules::{self, Denied};

use super::error::HttpError;
use super::message::Body;
use super::{approval, overrides};
use crate::account::Actor;
use crate::credential::header_name;
use crate::credential::steps::{Permit, Request};
use crate::scrub::Scrubber;

const HTTPS_PORT: u16 = 443;

/// Headers by which servers and their proxies take another method, path or host than the request's own.
const OVERRIDES: [&str; 9] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-original-uri",
    "x-rewrite-url",
    "x-forwarded-host",
    "x-forwarded-uri",
    "x-host",
];

/// Headers about one connection, which the gateway's other connection does not share.
const HOP_BY_HOP: [&str; 8] =
    ["connection", "keep-alive", "proxy-connection", "proxy-authorization", "te", "trailer", "upgrade", "alt-svc"];

pub(super) struct HttpRequest<'a> {
    pub(super) upstream: &'a str,
    pub(super) origin: &'a Origin,
    pub(super) auth: Option<&'a HttpAuth>,
    pub(super) head: Parts,
    pub(super) body: Body,
}

impl Request for HttpRequest<'_> {
    type Error = HttpError;

    async fn check(&mut self, actor: &Actor) -> Result<Permit, HttpError> {
        let Self { origin, auth, head, body, .. } = self;
        check_unambiguous(head, origin)?;
        let target = head.uri.path_and_query().map_or("", |target| target.as_str());
        let granted = rules::decide(&actor.deployment, actor.grants(), origin, head.method.as_str(), target)?;
        let may_write = !head.method.is_safe() || !body.is_end_stream() || granted.needs_approval;
        // The tool's `Connection` header could strip what says how to read the body, so this comes first.
        rewrite(head, origin, *auth, &actor.keyring.scrubber)?;
        *body = overrides::screen(head, std::mem::take(body)).await?;
        if !granted.needs_approval {
            return Ok(Permit { may_write, ask: None });
        }
        let bytes = approval::hold(body).await?;
        let url = format!("https://{}{}", authority(origin), head.uri);
        Ok(Permit { may_write, ask: Some(approval::describe(actor, &granted, &url, head, &bytes)?) })
    }

    fn upstream(&self) -> &str {
        self.upstream
    }

    fn method(&self) -> &str {
        self.head.method.as_str()
    }

    fn path(&self) -> &str {
        self.head.uri.path()
    }
}

pub(super) fn authority(origin: &Origin) -> String {
    if origin.port == HTTPS_PORT { origin.host.clone() } else { origin.to_string() }
}

fn check_unambiguous(head: &Parts, origin: &Origin) -> Result<(), Denied> {
    if head.method == Method::CONNECT {
        return Err(Denied::Tunnel("CONNECT"));
    }
    if head.headers.contains_key(header::UPGRADE) {
        return Err(Denied::Tunnel("Upgrade"));
    }
    let hosts = head.headers.get_all(header::HOST).iter().map(|host| String::from_utf8_lossy(host.as_bytes()));
    let mut named = hosts.chain(head.uri.authority().map(|authority| authority.as_str().into()));
    if let Some(other) = named.find(|named| !names_origin(named, origin)) {
        return Err(Denied::HostHeader { named: other.into(), origin: origin.clone() });
    }
    // Servers that turn headers into variables read `_` as `-`.
    match head.headers.keys().find(|name| OVERRIDES.contains(&name.as_str().replace('_', "-").as_str())) {
        Some(name) => Err(Denied::Override(name.to_string())),
        None => Ok(()),
    }
}

fn names_origin(named: &str, origin: &Origin) -> bool {
    named.parse::<Authority>().is_ok_and(|named| {
        let host = named.host().strip_suffix('.').unwrap_or(named.host());
        let port = named.port_u16().unwrap_or(HTTPS_PORT);
        host.eq_ignore_ascii_case(&origin.host) && port == origin.port && !named.as_str().contains('@')
    })
}

/// Turns the tool's request into the gateway's own, without the credential. The path and query stay byte for byte.
fn rewrite(head: &mut Parts, origin: &Origin, auth: Option<&HttpAuth>, scrubber: &Scrubber) -> Result<(), Denied> {
    let unusable = || Denied::AmbiguousPath("no leading slash");
    let target = head.uri.path_and_query().cloned().ok_or_else(unusable)?;
    head.uri = Uri::from(target);
    head.version = Version::HTTP_11;
    remove_hop_by_hop(&mut head.headers);
    head.headers.remove(header::EXPECT);
    head.headers.insert(header::HOST, authority(origin).try_into().map_err(|_| unusable())?);
    // The body is framed afresh, so that the upstream cannot find its end elsewhere than the gateway did.
    if head.headers.contains_key(header::TRANSFER_ENCODING) {
        head.headers.remove(header::CONTENT_LENGTH);
        head.headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if let Some(name) = auth.and_then(header_name) {
        head.headers.remove(name);
    }
    if !scrubber.is_idle() {
        head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
    Ok(())
}

pub(super) fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let listed =
        headers.get_all(header::CONNECTION).iter().flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
    let listed: Vec<HeaderName> = listed.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok()).collect();
    for name in listed.iter().map(HeaderName::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}
