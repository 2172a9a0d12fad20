//! What the proxy changes in the messages that it passes on, and those that it writes itself.

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE, EXPECT, LOCATION, TE, UPGRADE, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use serde_json::json;
use strongroom_protocol::front_door::header;
use strongroom_protocol::{Check, Failure, FailureKind};

use super::paths;

pub(super) type Body = UnsyncBoxBody<Bytes, hyper::Error>;

/// OpenAI's and Anthropic's libraries send a request again after a 5xx, unless this says not to.
const SHOULD_RETRY: &str = "x-should-retry";

/// Takes out what is about one connection. An upgrade is about both, and hyper frames each body anew.
pub(super) fn for_next_hop(headers: &mut HeaderMap) {
    let named = headers.get_all(CONNECTION).iter().flat_map(|value| value.to_str().unwrap_or_default().split(','));
    let named = Vec::from_iter(named.map(|name| name.trim().to_ascii_lowercase()));
    let upgrade = headers.get(UPGRADE).cloned().filter(|_| named.iter().any(|name| name == "upgrade"));
    let framing = ["content-length", "transfer-encoding"];
    let named = named.iter().map(String::as_str).filter(|name| !framing.contains(name));
    let always = [CONNECTION.as_str(), UPGRADE.as_str(), EXPECT.as_str(), TE.as_str(), "keep-alive"];
    for name in named.chain(always).chain(["proxy-connection", "proxy-authorization"]) {
        headers.remove(name);
    }
    if let Some(protocol) = upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, protocol);
    }
}

pub(super) fn for_client(headers: &mut HeaderMap, agent: &str) {
    for_next_hop(headers);
    let mut rewrite = |name: &'static str, outward: &dyn Fn(&str) -> Option<String>| {
        let value =
            headers.get(name).and_then(|value| outward(str::from_utf8(value.as_bytes()).ok()?)?.try_into().ok());
        value.map(|value| headers.insert(name, value));
    };
    rewrite(LOCATION.as_str(), &|inner| paths::location(agent, inner));
    rewrite(header::RECEIPT, &|inner| Some(paths::receipt(inner)));
    // It took a place in the enclave, so the agent may have acted on it.
    if headers.contains_key(header::CHECK) && headers.contains_key(header::RECEIPT) {
        headers.insert(SHOULD_RETRY, HeaderValue::from_static("false"));
    }
}

/// In the form of the front door's own errors.
pub(super) fn error(failure: &Failure) -> http::Result<Response<Body>> {
    let response = Response::builder().header(header::CHECK, failure.check.name()).header(SHOULD_RETRY, "false");
    let response = match (failure.check, failure.kind) {
        (Check::Bearer, _) => response.status(StatusCode::UNAUTHORIZED).header(WWW_AUTHENTICATE, "Bearer"),
        (Check::RequestSize, _) => response.status(StatusCode::PAYLOAD_TOO_LARGE),
        (Check::NoReceipt, _) => response.status(StatusCode::NOT_FOUND),
        (Check::Request, FailureKind::Usage) => response.status(StatusCode::BAD_REQUEST),
        (_, FailureKind::Refused) => response.status(StatusCode::FORBIDDEN),
        (_, FailureKind::Tool) => response.status(StatusCode::BAD_GATEWAY),
        // A project that cannot be read is no fault of this request.
        (_, FailureKind::Usage | FailureKind::Unavailable) => response.status(StatusCode::SERVICE_UNAVAILABLE),
    };
    let body = Full::from(json!({ "error": failure }).to_string()).map_err(|never| match never {});
    response.header(CONTENT_TYPE, "application/json").body(body.boxed_unsync())
}
