//! The heads of a request to an agent and of its response, as each is passed on.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{StatusCode, Version, request, response};
use strongroom_protocol::front_door::header::{CALLER, PREFIX};

/// They concern one connection, or one hop (RFC 9110, section 7.6.1).
const OF_ONE_HOP: [&str; 9] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub(super) fn asks_for_socket(headers: &HeaderMap) -> bool {
    headers.get(header::UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

fn pass_on(headers: &mut HeaderMap, is_socket: bool) {
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed = listed.flat_map(|names| names.split(',')).filter_map(|name| name.trim().parse().ok());
    let own = headers.keys().filter(|name| name.as_str().starts_with(PREFIX) || OF_ONE_HOP.contains(&name.as_str()));
    for name in Vec::<HeaderName>::from_iter(own.cloned().chain(listed)) {
        headers.remove(name);
    }
    if is_socket {
        headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
}

/// `is_masked` says that the response will be searched for secrets, and so must not be compressed.
pub(super) fn for_agent(head: &mut request::Parts, authority: &str, caller: &str, is_masked: bool) {
    let (is_socket, headers) = (asks_for_socket(&head.headers), &mut head.headers);
    pass_on(headers, is_socket);
    headers.remove(header::AUTHORIZATION);
    if is_masked {
        headers.remove(header::ACCEPT_ENCODING);
    }
    headers.insert(header::HOST, authority.parse().expect("an address fits a header"));
    headers.insert(CALLER, caller.parse().expect("a caller's name fits a header"));
    head.version = Version::HTTP_11;
}

pub(super) fn for_caller(head: &mut response::Parts, authority: &str, agent: &str) {
    if head.headers.contains_key(header::TRANSFER_ENCODING) {
        head.headers.remove(header::CONTENT_LENGTH);
    }
    pass_on(&mut head.headers, head.status == StatusCode::SWITCHING_PROTOCOLS);
    let location = head.headers.get(header::LOCATION).and_then(|location| location.to_str().ok());
    let own = location.map(|url| url.strip_prefix(&format!("http://{authority}")).unwrap_or(url));
    let own = own.filter(|path| path.starts_with('/') && !path.starts_with("//"));
    if let Some(moved) = own.and_then(|path| format!("/agents/{agent}{path}").parse().ok()) {
        head.headers.insert(header::LOCATION, moved);
    }
    // The reason phrase is among these, and is the agent's own text.
    head.extensions.clear();
    head.version = Version::HTTP_11;
}
