//! A secret as the value of a header.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::HeaderValue;
use zeroize::Zeroizing;

/// The parts joined, and wiped with the last copy.
pub(super) fn value(parts: &[&[u8]]) -> Result<HeaderValue, &'static str> {
    let text = Bytes::from_owner(Zeroizing::new(parts.concat()));
    let mut value = HeaderValue::from_maybe_shared(text)
        .map_err(|_| "it has a line break or another control character; correct it at its source")?;
    value.set_sensitive(true);
    Ok(value)
}

/// RFC 7617.
pub(super) fn basic(user: &[u8], password: &[u8]) -> Result<HeaderValue, &'static str> {
    if user.contains(&b':') {
        return Err("it has a colon, which basic authentication does not allow in a user");
    }
    let pair = Zeroizing::new([user, b":", password].concat());
    let encoded = Zeroizing::new(STANDARD.encode(&*pair));
    value(&[b"Basic ", encoded.as_bytes()])
}
