//! A bearer token (RFC 6750).

use http::HeaderValue;
use strongroom_protocol::Secret;

pub(super) fn value(token: &Secret) -> Option<HeaderValue> {
    super::header::value(&[b"Bearer ", token.expose()])
}
