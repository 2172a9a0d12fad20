//! The limits of a message's head, and the types of its body.

use std::future::ready;

use bytes::Bytes;
use futures_util::stream::{BoxStream, TryStreamExt};
use http::HeaderMap;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;

use super::error::HttpError;

/// For a request's head and a response's. curl's own limits are a little lower.
pub(super) const MAX_HEAD_BYTES: usize = 320 << 10;
pub(super) const MAX_HEADERS: usize = 5000;
/// For HTTP/2's parser, which counts in another way. The gateway's own limits come first.
pub(super) const MAX_HEADER_LIST_BYTES: u32 = 1 << 20;

pub(super) type Body = UnsyncBoxBody<Bytes, HttpError>;
pub(super) type Chunks = BoxStream<'static, Result<Bytes, HttpError>>;

pub(super) fn whole(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(|never| match never {}).boxed_unsync()
}

/// Empty chunks are left out, as a peer on HTTP/2 may take many empty frames for an attack.
pub(super) fn streamed(chunks: Chunks) -> Body {
    StreamBody::new(chunks.try_filter(|chunk| ready(!chunk.is_empty())).map_ok(Frame::data)).boxed_unsync()
}

pub(super) fn head_limits() -> String {
    format!("a request has at most {MAX_HEADERS} headers, in {MAX_HEAD_BYTES} bytes")
}

/// The size that a head from HTTP/2 would have in HTTP/1.1.
#[derive(Default)]
pub(super) struct HeadSize {
    headers: usize,
    bytes: usize,
}

impl HeadSize {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        let mut size = Self::default();
        headers.iter().for_each(|(name, value)| size.add(name.as_ref(), value.as_bytes()));
        size
    }

    pub(super) fn add(&mut self, name: &[u8], value: &[u8]) {
        self.headers += 1;
        self.bytes += name.len() + value.len() + ": \r\n".len();
    }

    pub(super) fn is_too_large(&self) -> bool {
        self.headers > MAX_HEADERS || self.bytes > MAX_HEAD_BYTES
    }
}
