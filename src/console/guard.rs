//! Keeps out other web pages and this machine's other users, and tells the browser how little our page may do.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::header::{HOST, ORIGIN, WWW_AUTHENTICATE};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, StatusCode};
use strongroom_protocol::{Check, Digest, Failure};

use super::answer::Problem;
use crate::local_server::{self, LOOPBACK};

/// With no Trusted Types policy, the browser itself refuses to turn any string into markup or script.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";
const HEADERS: [(&str, &str); 7] = [
    ("content-security-policy", POLICY),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(super) struct Guard {
    pub(super) address: SocketAddr,
    /// Of the start-up token.
    pub(super) token: Digest,
}

/// Stands before everything that is served.
pub(super) async fn own_page_only(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match check_origin(request.headers(), guard.address.ip()) {
        Ok(()) => next.run(request).await,
        Err(failure) => Problem::from(failure).into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Stands before all that reaches the broker. The token is no cookie, as a browser sends those to every port of a host.
pub(super) async fn token_holder_only(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    if local_server::carries_token(&request, guard.token) {
        return next.run(request).await;
    }
    let failure =
        Failure::refused(Check::Request, "the token is missing or wrong; open the URL that `console` printed");
    ([(WWW_AUTHENTICATE, "Bearer")], Problem(StatusCode::UNAUTHORIZED, failure)).into_response()
}

/// Any port passes as the Host's, so that `ssh -L` works. A page must come from that very port.
fn check_origin(headers: &HeaderMap, own: IpAddr) -> Result<(), Failure> {
    let refused = |message| Err(Failure::refused(Check::Request, message));
    let host = match Vec::from_iter(headers.get_all(HOST))[..] {
        [host] => host.to_str().ok().filter(|host| is_loopback(host, own)),
        _ => None,
    };
    let Some(host) = host else {
        return refused("the console takes only loopback's names as Host; use the URL that it printed");
    };
    let own_origin = format!("http://{host}");
    let is_own_origin = headers.get_all(ORIGIN).iter().all(|origin| origin.as_bytes() == own_origin.as_bytes());
    // A browser leaves Origin out of a GET. A link may lead here from anywhere, as the page alone holds no data.
    let is_own_site = headers.get_all("sec-fetch-site").iter().all(|site| site == "same-origin" || site == "none");
    let is_link = headers.get("sec-fetch-dest").is_some_and(|destination| destination == "document");
    match is_own_origin && (is_own_site || is_link) {
        true => Ok(()),
        false => refused("the console takes no request from another web page"),
    }
}

fn is_loopback(host: &str, own: IpAddr) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let is_own = authority.host().parse::<IpAddr>().is_ok_and(|ip| ip == own);
    !host.contains('@') && (is_own || LOOPBACK.iter().any(|name| name.eq_ignore_ascii_case(authority.host())))
}
