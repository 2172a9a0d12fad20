//! Which characters of a secret, or of a signed request, are percent-encoded. The scrubber searches for these same spellings.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};

/// All but RFC 3986's unreserved characters.
pub(crate) const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Telegram's tokens have a colon, which it does not decode.
pub(crate) const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b':');
