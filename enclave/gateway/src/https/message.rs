//! The limits of a message's head, and the types of its body.

use bytes::Bytes;
use futures_util::stream::{BoxStream, TryStreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;

use super::error::HttpError;

/// For a request's head and a response's. curl's own limits are a little lower.
pub(super) const MAX_HEAD_BYTES: usize = 320 << 10;
pub(super) const MAX_HEADERS: usize = 5000;

pub(super) type Body = UnsyncBoxBody<Bytes, HttpError>;
pub(super) type Chunks = BoxStream<'static, Result<Bytes, HttpError>>;

pub(super) fn whole(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(|never| match never {}).boxed_unsync()
}

pub(super) fn streamed(chunks: Chunks) -> Body {
    StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync()
}
