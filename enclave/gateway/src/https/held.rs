//! Reads a request's whole body, for what cannot be done while it streams.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use strongroom_protocol::Check;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::error::HttpError;
use super::message::Body;

const MAX_HELD_BYTES: usize = 16 << 20;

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
    let mut permit = reserve(memory, expected).await;
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let data = frame?.into_data().unwrap_or_default();
        if bytes.len() + data.len() > expected {
            return Err(too_large());
        }
        bytes.extend_from_slice(&data);
    }
    drop(permit.split(expected - bytes.len()));
    Ok(Bytes::from_owner(Counted { bytes, _permit: permit }))
}

/// A changed body, which counts for as long as the one that it was made from would have.
pub(super) fn in_place_of(held: Bytes, bytes: impl AsRef<[u8]> + Send + 'static) -> Bytes {
    Bytes::from_owner(Counted { bytes, _permit: held })
}
