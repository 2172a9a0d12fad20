//! What gRPC needs beyond HTTP/2: its statuses, its encoded metadata, and its messages.

mod messages;
#[cfg(test)]
mod tests;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, Response};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};

use super::error::{CHECK_HEADER, Fate, HttpError};
use super::message::Body;
use crate::scrub::{Masked, Scrubber};
pub(super) use messages::mask;

const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const ACCEPT_ENCODING: HeaderName = HeaderName::from_static("grpc-accept-encoding");
const SENT: HeaderName = HeaderName::from_static("x-strongroom-sent");
/// HTTP/1.1 carries only the trailers that the head names.
const TRAILERS: &str = "grpc-status, grpc-message, grpc-status-details-bin, x-strongroom-check, x-strongroom-sent";
/// In `grpc-message`.
const ENCODED: &AsciiSet = &CONTROLS.add(b'%');
/// Clients refuse metadata of over 8 KiB, and a refusal may quote all of an upstream's rules.
const MAX_MESSAGE_BYTES: usize = 2000;

const PERMISSION_DENIED: u16 = 7;
const UNAVAILABLE: u16 = 14;

pub(super) fn is_call(method: &Method, headers: &HeaderMap) -> bool {
    method == Method::POST && has_messages(headers)
}

/// Not gRPC-Web, which is ordinary HTTP to the gateway.
pub(super) fn has_messages(headers: &HeaderMap) -> bool {
    let kind = headers.get(header::CONTENT_TYPE).and_then(|kind| kind.as_bytes().strip_prefix(b"application/grpc"));
    kind.is_some_and(|rest| matches!(rest.first(), None | Some(b'+' | b';')))
}

/// Asked after the headers about the tool's own connection have been removed.
pub(super) fn prepare_request(headers: &mut HeaderMap, scrubber: &Scrubber) {
    headers.insert(header::TE, HeaderValue::from_static("trailers"));
    headers.insert(header::CONNECTION, HeaderValue::from_static("te"));
    if !scrubber.is_idle() {
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
}

/// gRPC-Web and Connect compress each message as gRPC does, inside what is ordinary HTTP to the gateway.
pub(super) fn ask_for_plain_messages(headers: &mut HeaderMap) {
    for name in ["grpc-accept-encoding", "connect-accept-encoding"] {
        if headers.contains_key(name) {
            headers.insert(name, HeaderValue::from_static("identity"));
        }
    }
}

pub(super) fn has_compressed_messages(response: &HeaderMap) -> bool {
    let mut codings = ["grpc-encoding", "connect-content-encoding"].into_iter().flat_map(|name| response.get_all(name));
    codings.any(|coding| coding != "identity")
}

/// Whatever the request called itself.
pub(super) fn has_status(response: &HeaderMap) -> bool {
    response.contains_key(STATUS) || response.contains_key(MESSAGE)
}

pub(super) fn announce_trailers(headers: &mut HeaderMap) {
    headers.insert(header::TRAILER, HeaderValue::from_static(TRAILERS));
}

/// The gateway's own answer, as trailers.
pub(super) fn status(error: &HttpError) -> HeaderMap {
    let code = if error.is_unavailable() { UNAVAILABLE } else { PERMISSION_DENIED };
    let text = format!("[{}] {}", error.check, error.told());
    HeaderMap::from_iter([
        (STATUS, code.into()),
        (MESSAGE, encode_message(text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)].trim_end().as_bytes())),
        (CHECK_HEADER, HeaderValue::from_static(error.check.name())),
        (SENT, HeaderValue::from_static(if error.fate == Fate::Refused { "false" } else { "true" })),
    ])
}

/// The same, as a whole response.
pub(super) fn refusal(error: &HttpError) -> Response<Body> {
    let mut response = Response::new(Body::default());
    *response.headers_mut() = status(error);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}

fn encode_message(text: &[u8]) -> HeaderValue {
    percent_encode(text, ENCODED).to_string().try_into().expect("it is printable ASCII")
}

/// Masks what the encoded values stand for. A mask in the encoding itself could miss, or leave it unreadable.
pub(super) fn scrub_metadata(headers: &mut HeaderMap, scrubber: &Scrubber, record: impl Fn(&Masked)) {
    let if_masked = |mut bytes: Vec<u8>| {
        let masked = scrubber.scrub(&mut bytes);
        record(&masked);
        (!masked.is_empty()).then_some(bytes)
    };
    let binary = |encoded: &[u8]| {
        let bare = encoded.trim_ascii().split(|byte| *byte == b'=').next().unwrap_or_default();
        let masked = STANDARD_NO_PAD.decode(bare).ok().and_then(if_masked);
        masked.map_or_else(|| encoded.to_vec(), |bytes| STANDARD_NO_PAD.encode(bytes).into())
    };
    for (name, value) in headers.iter_mut() {
        if name == MESSAGE {
            if let Some(text) = if_masked(percent_decode(value.as_bytes()).collect()) {
                *value = encode_message(&text);
            }
        } else if name.as_str().ends_with("-bin") {
            let parts = Vec::from_iter(value.as_bytes().split(|byte| *byte == b',').map(binary));
            *value = parts.join(&b',').try_into().expect("it is base64, or the header's own bytes");
        }
    }
}
