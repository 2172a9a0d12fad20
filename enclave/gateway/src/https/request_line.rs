//! curl sends a URL such as `/search?q=stars:>100` as it is, and servers take it. hyper does not, so those characters
//! are percent-encoded before the request is parsed. The rules and the upstream then both see the encoded form.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::TryStreamExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::{ReaderStream, StreamReader};

/// Holds a whole TLS record.
pub(super) const READ_BYTES: usize = 16 << 10;

/// A clone is held with each request's body, whose bytes must never be changed.
#[derive(Clone, Default)]
pub(super) struct OpenBodies(Arc<()>);

impl OpenBodies {
    pub(super) fn escaping<S: AsyncRead + AsyncWrite>(&self, tool: S) -> impl AsyncRead + AsyncWrite + use<S> {
        let (holders, (reader, writer)): (Weak<()>, _) = (Arc::downgrade(&self.0), tokio::io::split(tool));
        let chunks =
            ReaderStream::with_capacity(reader, READ_BYTES).map_ok(move |chunk| match holders.strong_count() {
                1 => escape(&chunk).unwrap_or(chunk),
                _ => chunk,
            });
        tokio::io::join(StreamReader::new(chunks), writer)
    }
}

/// `None` unless the chunk begins with a request line that needs it.
fn escape(chunk: &[u8]) -> Option<Bytes> {
    let (line, rest) = chunk.split_at(memchr::memchr(b'\r', chunk)?);
    let [method, target, version] = Vec::from_iter(line.splitn(4, |byte| *byte == b' '))[..] else { return None };
    if !method.iter().all(u8::is_ascii_uppercase) || !target.starts_with(b"/") || !version.starts_with(b"HTTP/1.") {
        return None;
    }
    let escaped = escape_target(target);
    (escaped.len() > target.len()).then(|| [method, b" ", &escaped, b" ", version, rest].concat().into())
}

pub(super) fn escape_target(target: &[u8]) -> Vec<u8> {
    let query = memchr::memchr(b'?', target).unwrap_or(target.len());
    let mut escaped = Vec::with_capacity(target.len());
    for (at, &byte) in target.iter().enumerate() {
        match (byte, at < query) {
            (b'<' | b'>', _) | (b'`', true) | (b'"', false) => {
                escaped.extend(percent_encoding::percent_encode_byte(byte).bytes())
            }
            _ => escaped.push(byte),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use percent_encoding::percent_decode;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_printable_target_is_parsed_and_means_the_same(target in "/[!\"$&-~]{0,30}") {
            let chunk = format!("GET {target} HTTP/1.1\r\nX: <a>\r\n\r\n");
            let passed = escape(chunk.as_bytes()).unwrap_or(chunk.into());
            let sent = passed.strip_prefix(b"GET ").unwrap().strip_suffix(b" HTTP/1.1\r\nX: <a>\r\n\r\n").unwrap();
            prop_assert!(http::Uri::try_from(sent).is_ok());
            prop_assert_eq!(Vec::from_iter(percent_decode(sent)), target.as_bytes());
        }
    }
}
