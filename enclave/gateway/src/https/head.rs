//! Makes sure that the upstream can read a request's head in only one way: the way that it is checked.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::uri::{Authority, Uri};
use http::{Method, Version};
use hyper::body::Body as _;
use strongroom_protocol::rules::Denied;

use super::message::Body;
use super::site::Site;
use super::{grpc, handshake};
use crate::scrub::Scrubber;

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
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
    "te",
    "trailer",
    "upgrade",
    "http2-settings",
    "alt-svc",
];

pub(super) fn check_unambiguous(head: &Parts, site: &Site) -> Result<(), Denied> {
    if head.method == Method::CONNECT {
        return Err(Denied::Tunnel("CONNECT"));
    }
    // An offer of HTTP/2 without TLS is one that a server may ignore.
    let is_ignored = |protocol: &HeaderValue| site.is_plain && protocol == "h2c";
    if !handshake::asks_for_socket(&head.headers) && !head.headers.get_all(header::UPGRADE).iter().all(is_ignored) {
        return Err(Denied::Tunnel("Upgrade"));
    }
    let hosts = head.headers.get_all(header::HOST).iter().map(|host| String::from_utf8_lossy(host.as_bytes()));
    let mut named = hosts.chain(head.uri.authority().map(|authority| authority.as_str().into()));
    if let Some(other) = named.find(|named| !names_origin(named, site)) {
        return Err(Denied::HostHeader { named: other.into(), origin: site.origin.clone() });
    }
    // Servers that turn headers into variables read `_` as `-`.
    match head.headers.keys().find(|name| OVERRIDES.contains(&name.as_str().replace('_', "-").as_str())) {
        Some(name) => Err(Denied::Override(name.to_string())),
        None => Ok(()),
    }
}

fn names_origin(named: &str, site: &Site) -> bool {
    named.parse::<Authority>().is_ok_and(|named| {
        let host = named.host().strip_suffix('.').unwrap_or(named.host());
        let port = named.port_u16().unwrap_or(site.usual_port());
        host.eq_ignore_ascii_case(&site.origin.host) && port == site.origin.port && !named.as_str().contains('@')
    })
}

/// Turns the tool's request into the gateway's own. The path and query stay byte for byte.
pub(super) fn rewrite(head: &mut Parts, body: &Body, site: &Site, scrubber: &Scrubber) -> Result<(), Denied> {
    let unusable = || Denied::AmbiguousPath("no leading slash");
    let target = head.uri.path_and_query().cloned().ok_or_else(unusable)?;
    head.uri = Uri::from(target);
    if std::mem::replace(&mut head.version, Version::HTTP_11) == Version::HTTP_2 {
        from_http2(&mut head.headers, body);
    }
    let is_socket = handshake::asks_for_socket(&head.headers);
    remove_hop_by_hop(&mut head.headers);
    head.headers.remove(header::EXPECT);
    head.headers.insert(header::HOST, site.authority().try_into().map_err(|_| unusable())?);
    // The body is framed afresh, so that the upstream cannot find its end elsewhere than the gateway did.
    if head.headers.contains_key(header::TRANSFER_ENCODING) {
        head.headers.remove(header::CONTENT_LENGTH);
        head.headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if !scrubber.is_idle() {
        head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        grpc::ask_for_plain_messages(&mut head.headers);
    }
    if is_socket {
        handshake::add_upgrade(&mut head.headers);
    } else if grpc::is_call(&head.method, &head.headers) {
        grpc::prepare_request(&mut head.headers, scrubber);
    }
    Ok(())
}

/// Gives the headers the form that they have in HTTP/1.1, which is the form that is checked.
fn from_http2(headers: &mut HeaderMap, body: &Body) {
    let crumbs = Vec::from_iter(headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes));
    if crumbs.len() > 1 {
        let joined = crumbs.join(&b"; "[..]).try_into().expect("it is made of headers' own bytes");
        headers.insert(header::COOKIE, joined);
    }
    // The only length that is passed on is the one that the gateway holds the body to.
    let stated = headers.remove(header::CONTENT_LENGTH);
    match (body.is_end_stream(), body.size_hint().exact()) {
        (true, _) => headers.extend(stated.map(|_| (header::CONTENT_LENGTH, 0.into()))),
        (false, Some(length)) => _ = headers.insert(header::CONTENT_LENGTH, length.into()),
        (false, None) => _ = headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
    }
}

/// Whether the request opens a channel on which more can be sent. Asked after [`rewrite`].
pub(super) fn opens_channel(head: &Parts) -> bool {
    head.headers.contains_key(header::UPGRADE)
}

pub(super) fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let listed =
        headers.get_all(header::CONNECTION).iter().flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
    let listed: Vec<HeaderName> = listed.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok()).collect();
    for name in listed.iter().map(HeaderName::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}
