//! Answers a tool that asks for its own token. The broker mints the real one, and the gateway puts that in its place.

use std::time::{Duration, SystemTime};

use http::request::Parts;
use http::{HeaderValue, Method, Response, header};
use http_body_util::{BodyExt, Limited};
use strongroom_protocol::deployment::placeholder;

use super::message::{Body, whole};
use super::site::Site;
use crate::account::Actor;

const LIFETIME: Duration = Duration::from_secs(3600);
/// This much of the request is read, so that its connection can be used again.
const DRAINED_BYTES: usize = 64 << 10;

/// The name of the secret whose token the request asks for.
pub(super) fn asked_for<'a>(head: &Parts, site: &Site, actor: &'a Actor) -> Option<&'a str> {
    let mut endpoints = actor.deployment.token_endpoints_of(actor.grants());
    let asked = endpoints.find(|(_, endpoint)| endpoint.origin == site.origin && endpoint.path == head.uri.path());
    asked.filter(|_| head.method == Method::POST).map(|(secret, _)| secret)
}

/// It has the members of OAuth's answer (RFC 6749, 5.1) and of GitHub's.
pub(super) async fn inert(secret: &str, request: Body) -> Response<Body> {
    let _ = Limited::new(request, DRAINED_BYTES).collect().await;
    // The tool compares this with the same clock.
    let expiry = jiff::Timestamp::try_from(SystemTime::now() + LIFETIME).unwrap_or(jiff::Timestamp::MAX);
    let answer = serde_json::json!({
        "access_token": placeholder(secret),
        "token_type": "Bearer",
        "expires_in": LIFETIME.as_secs(),
        "token": placeholder(secret),
        "expires_at": format!("{expiry:.0}"),
    });
    let mut response = Response::new(whole(answer.to_string().into()));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
