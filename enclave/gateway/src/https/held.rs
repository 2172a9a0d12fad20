//! Reads a request's whole body, for what cannot be done while it streams.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use strongroom_protocol::Check;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::error::HttpError;
use super::message::{Body, streamed, whole};
use crate::account::{Requester, no_call};

const MAX_HELD_BYTES: usize = 16 << 20;
/// Less than this takes no time to parse, and fits in the buffers on the way to an upstream.
const SMALL_BYTES: usize = 64 << 10;

/// Bytes that count against their sandbox until the last copy is dropped.
struct Counted<T, P> {
    bytes: T,
    _permit: P,
}

impl<T: AsRef<[u8]>, P> AsRef<[u8]> for Counted<T, P> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}

/// Waits until the sandbox's other requests leave this much.
pub(super) async fn reserve(memory: &Arc<Semaphore>, bytes: usize) -> OwnedSemaphorePermit {
    memory.clone().acquire_many_owned(bytes as u32).await.expect("the semaphore is never closed")
}

/// `purpose` ends the sentence "The gateway reads it whole".
pub(super) async fn read(mut body: Body, memory: &Arc<Semaphore>, purpose: &str) -> Result<Bytes, HttpError> {
    let too_large = || {
        let message = format!("the body is over {MAX_HELD_BYTES} bytes, and the gateway must read it whole {purpose}");
        HttpError::forbidden(Check::BodySize, message)
    };
    let expected = body.size_hint().exact().unwrap_or(MAX_HELD_BYTES as u64);
    let expected = usize::try_from(expected).ok().filter(|bytes| *bytes <= MAX_HELD_BYTES).ok_or_else(too_large)?;
    // The limits on connections and streams bound the small ones, which so never wait behind a slow upload.
    let mut permit = reserve(memory, if expected > SMALL_BYTES { expected } else { 0 }).await;
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let data = frame?.into_data().unwrap_or_default();
        if bytes.len() + data.len() > expected {
            return Err(too_large());
        }
        bytes.extend_from_slice(&data);
    }
    drop(permit.split(expected - bytes.len()));
    Ok(counted(bytes, permit))
}

/// Keeps the permit until the last copy of the bytes is dropped. For a changed body, that is the one that it was made from.
pub(super) fn counted(bytes: impl AsRef<[u8]> + Send + 'static, permit: impl Send + 'static) -> Bytes {
    Bytes::from_owner(Counted { bytes, _permit: permit })
}

/// Work on a large body would hold up the other calls that share this thread.
pub(super) fn work_on<T>(body: &[u8], work: impl FnOnce() -> T) -> T {
    if body.len() > SMALL_BYTES { tokio::task::block_in_place(work) } else { work() }
}

/// Lets the body go piece by piece. When its call ends the rest is dropped, however slowly the upstream reads.
pub(super) fn release(bytes: Bytes, requester: &Requester) -> Body {
    if bytes.len() <= SMALL_BYTES {
        return whole(bytes);
    }
    let ((pieces, receiver), requester, length) = (mpsc::channel(1), requester.clone(), bytes.len());
    tokio::spawn(async move {
        let feeding = async {
            for piece in bytes.chunks(SMALL_BYTES) {
                // A slice would keep all of the body in memory.
                pieces.send(Bytes::copy_from_slice(piece)).await.ok()?;
            }
            Some(())
        };
        requester.until_over(feeding).await
    });
    let rest = stream::try_unfold((receiver, length), |(mut receiver, left)| async move {
        if left == 0 {
            return Ok(None);
        }
        let piece = receiver.recv().await.ok_or_else(no_call)?;
        let left = left - piece.len();
        Ok(Some((piece, (receiver, left))))
    });
    streamed(rest.boxed())
}
