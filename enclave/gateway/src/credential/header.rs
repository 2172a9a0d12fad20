//! A secret as the value of a header.

use bytes::Bytes;
use http::HeaderValue;
use zeroize::Zeroizing;

/// The parts joined, and wiped with the last copy. `None` if a header cannot hold them.
pub(super) fn value(parts: &[&[u8]]) -> Option<HeaderValue> {
    let text = Bytes::from_owner(Zeroizing::new(parts.concat()));
    let mut value = HeaderValue::from_maybe_shared(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}
