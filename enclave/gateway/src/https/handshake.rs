//! The request that opens a WebSocket, and its answer.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Method, Response, Version};
use hyper::upgrade::Upgraded;
use strongroom_protocol::Check;
use strongroom_protocol::deployment::Http;

use super::error::HttpError;
use super::message::Body;

/// RFC 6455, 1.3.
const KEY_SUFFIX: &[u8] = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

/// `None` unless the header is there exactly once.
fn only(headers: &HeaderMap, name: HeaderName) -> Option<&[u8]> {
    match Vec::from_iter(headers.get_all(name))[..] {
        [value] => Some(value.as_bytes()),
        _ => None,
    }
}

pub(super) fn asks_for_socket(headers: &HeaderMap) -> bool {
    only(headers, header::UPGRADE).is_some_and(|protocol| protocol.eq_ignore_ascii_case(b"websocket"))
}

pub(super) fn check_request(head: &Parts, has_body: bool) -> Result<(), HttpError> {
    let is_plain_get = head.method == Method::GET && head.version == Version::HTTP_11 && !has_body;
    let has_key = only(&head.headers, header::SEC_WEBSOCKET_KEY).is_some();
    // Earlier versions have other frames.
    let is_current = only(&head.headers, header::SEC_WEBSOCKET_VERSION) == Some(b"13");
    if is_plain_get && has_key && is_current {
        return Ok(());
    }
    let needs = "a GET in HTTP/1.1 with no body, one `Sec-WebSocket-Key`, and `Sec-WebSocket-Version: 13`";
    Err(HttpError::forbidden(Check::WebSocket, format!("a WebSocket begins with {needs}")))
}

/// For either head, once it has lost the headers about its own connection. An extension could compress the frames.
pub(super) fn add_upgrade(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
}

/// The rules for a handshake.
pub(super) fn rules_of(http: &Http) -> Http {
    Http { allow: http.allow.iter().filter(|rule| rule.opens_sockets(&http.allow)).cloned().collect(), ..http.clone() }
}

/// What an upstream must answer to show that it has understood the request as a WebSocket's.
pub(super) struct Handshake {
    accept: String,
}

impl Handshake {
    pub(super) fn of(headers: &HeaderMap) -> Option<Self> {
        let key = only(headers, header::SEC_WEBSOCKET_KEY).filter(|_| asks_for_socket(headers))?;
        Some(Self { accept: STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &[key, KEY_SUFFIX].concat())) })
    }

    /// For a response with status 101. Without these checks, a tool could send unchecked requests on the connection.
    pub(super) async fn finish(self, response: &mut Response<Body>) -> Result<Upgraded, HttpError> {
        let refused = |cause: &str| HttpError::withheld(Check::WebSocket, format!("the upstream {cause}"));
        if !asks_for_socket(response.headers()) {
            return Err(refused("switches to another protocol than WebSocket"));
        }
        if only(response.headers(), header::SEC_WEBSOCKET_ACCEPT) != Some(self.accept.as_bytes()) {
            return Err(refused("gives a wrong `Sec-WebSocket-Accept`"));
        }
        if response.headers().get_all(header::SEC_WEBSOCKET_EXTENSIONS).iter().any(|names| !names.is_empty()) {
            return Err(refused("uses an extension that it was not offered"));
        }
        hyper::upgrade::on(response).await.map_err(HttpError::cut_short)
    }
}
