//! Makes sure that the upstream can read a request's head in only one way: the way that it is checked.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::uri::{Authority, Uri};
use http::{Method, Version};
use strongroom_protocol::rules::Denied;

use super::site::Site;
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
const HOP_BY_HOP: [&str; 8] =
    ["connection", "keep-alive", "proxy-connection", "proxy-authorization", "te", "trailer", "upgrade", "alt-svc"];

pub(super) fn check_unambiguous(head: &Parts, site: &Site) -> Result<(), Denied> {
    if head.method == Method::CONNECT {
        return Err(Denied::Tunnel("CONNECT"));
    }
    if head.headers.contains_key(header::UPGRADE) {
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
pub(super) fn rewrite(head: &mut Parts, site: &Site, scrubber: &Scrubber) -> Result<(), Denied> {
    let unusable = || Denied::AmbiguousPath("no leading slash");
    let target = head.uri.path_and_query().cloned().ok_or_else(unusable)?;
    head.uri = Uri::from(target);
    head.version = Version::HTTP_11;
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
    }
    Ok(())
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
