//! Which characters of a secret, or of a signed request, are percent-encoded.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};

/// All but RFC 3986's unreserved characters.
pub(super) const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Telegram's tokens have a colon, which it does not decode.
pub(super) const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b':');
