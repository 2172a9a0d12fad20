//! The heads of a request to an agent and of its response, as each is passed on.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{StatusCode, Version, request, response};
use percent_encoding::percent_decode;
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

/// `asked` is the path that the agent was asked for.
pub(super) fn for_caller(head: &mut response::Parts, authority: &str, agent: &str, asked: &str) {
    if head.headers.contains_key(header::TRANSFER_ENCODING) {
        head.headers.remove(header::CONTENT_LENGTH);
    }
    pass_on(&mut head.headers, head.status == StatusCode::SWITCHING_PROTOCOLS);
    let own = format!("http://{authority}");
    let locations = Vec::from_iter(head.headers.get_all(header::LOCATION).iter().map(HeaderValue::as_bytes));
    if locations.iter().any(|url| leads_past_agent(url.strip_prefix(own.as_bytes()).unwrap_or(url), asked)) {
        head.headers.remove(header::LOCATION);
    }
    let location = head.headers.get(header::LOCATION).and_then(|location| location.to_str().ok());
    let own = location.map(|url| url.strip_prefix(&own).unwrap_or(url));
    let own = own.filter(|path| path.starts_with('/') && !path.starts_with("//"));
    if let Some(moved) = own.and_then(|path| format!("/agents/{agent}{path}").parse().ok()) {
        head.headers.insert(header::LOCATION, moved);
    }
    // The reason phrase is among these, and is the agent's own text.
    head.extensions.clear();
    head.version = Version::HTTP_11;
}

/// Whether a client could take this for a path of the front door or the proxy. It would follow that with its user's
/// rights, which the agent lacks. Clients differ in what they decode and strip, so this reads it in the worst way.
fn leads_past_agent(location: &[u8], asked: &str) -> bool {
    // Such a path could not be given the agent's prefix.
    if !location.is_ascii() {
        return true;
    }
    let before_query = location.split(|byte| b"?#".contains(byte)).next().unwrap_or_default();
    let text = percent_decode(before_query).decode_utf8_lossy().to_ascii_lowercase();
    let text = text.replace('\\', "/").replace(['\t', '\r', '\n'], "");
    let first = text.split('/').next().unwrap_or_default();
    if text.contains(".strongroom") {
        return true;
    }
    if text.starts_with("//") || first.contains(':') {
        // Without its two slashes, a URL of the same scheme is a path.
        let host = text.split_once("//").filter(|(scheme, _)| !scheme.contains('/')).map(|(_, rest)| rest);
        let host = host.and_then(|rest| rest.split('/').next()).filter(|host| !host.is_empty());
        let is_web = ["", "http", "https", "ws", "wss"].contains(&first.split(':').next().unwrap_or_default());
        return is_web && host.is_none_or(|host| !host.is_ascii() || host.contains("strongroom.invalid"));
    }
    // Steps down are not counted, as clients differ over encoded slashes.
    let folders = asked.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
    let above = if text.starts_with('/') { 0 } else { folders.filter(|name| !name.is_empty()).count() };
    text.split('/').filter(|segment| segment.trim() == "..").count() > above
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_may_lead_to_the_agent_or_to_another_site_and_not_to_the_callers_tools() {
        let leads_past = |location: &str| leads_past_agent(location.as_bytes(), "/one/two");
        for kept in ["/chat?to=../../x", "next", "../up", "https://login.example/a/../b", "//cdn.example", "app:done"] {
            assert!(!leads_past(kept), "{kept}");
        }
        for dropped in [
            "/.strongroom/mcp",
            "../%2Estrongroom/mcp",
            "http://127.0.0.1:7879/.strongroom/mcp",
            "https://strongroom.invalid/tools/a",
            "HTTPS://user@Strongroom%2Einvalid/tools/a",
            "https://\u{ff53}trongroom.invalid/tools/a",
            "//strongroom.invalid/tools/a",
            "https:/tools/a",
            "https:///tools/a",
            "///tools/a",
            "/../../tools/a",
            "/%2e%2e\\.\t./tools/a",
            "../../../tools/a",
        ] {
            assert!(leads_past(dropped), "{dropped}");
        }
    }
}
