//! A user and a password (RFC 7617).

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderValue;
use strongroom_protocol::Secret;
use zeroize::Zeroizing;

pub(super) fn value(user: &str, password: &Secret) -> Option<HeaderValue> {
    let pair = Zeroizing::new([user.as_bytes(), b":", password.expose()].concat());
    let encoded = Zeroizing::new(STANDARD.encode(&*pair));
    super::header::value(&[b"Basic ", encoded.as_bytes()])
}
