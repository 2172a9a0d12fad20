//! Framing: a big-endian 32-bit length, then one CBOR value.

use std::io;

use futures_util::stream::{self, BoxStream, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use zeroize::Zeroizing;

const MAX_NESTING: usize = 32;
/// Frames up to this size are allocated once, so no copy of a secret is left behind by a growing buffer.
const PREALLOCATED_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error("the peer closed the connection")]
    Closed,
    #[error("a message of {size} bytes is over the limit of {limit}")]
    TooLarge { size: usize, limit: usize },
    /// Carries no detail from the decoder, which could quote a secret.
    #[error("a malformed message arrived; check that both ends run the same release")]
    Malformed,
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for WireError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::Closed } else { Self::Io(error) }
    }
}

pub fn encode<T: Serialize>(value: &T) -> Vec<u8> {
    encode_after(&[], value)
}

fn encode_after<T: Serialize>(prefix: &[u8], value: &T) -> Vec<u8> {
    struct Counter(usize);

    impl io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    // Sizing first means that the buffer never moves, so wiping it wipes the only copy.
    let mut size = Counter(prefix.len());
    ciborium::into_writer(value, &mut size).expect("messages can be encoded");
    let mut bytes = Vec::with_capacity(size.0);
    bytes.extend_from_slice(prefix);
    ciborium::into_writer(value, &mut bytes).expect("messages can be encoded");
    bytes
}

/// Decodes exactly one value: trailing bytes are an error.
pub fn decode<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T, WireError> {
    match ciborium::de::from_reader_with_recursion_limit(&mut bytes, MAX_NESTING) {
        Ok(value) if bytes.is_empty() => Ok(value),
        _ => Err(WireError::Malformed),
    }
}

pub async fn send<T: Serialize>(writer: &mut (impl AsyncWrite + Unpin), message: &T) -> Result<(), WireError> {
    let mut frame = Zeroizing::new(encode_after(&[0; 4], message));
    let size = frame.len() - 4;
    let length = u32::try_from(size).map_err(|_| WireError::TooLarge { size, limit: u32::MAX as usize })?;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    writer.write_all(&frame).await?;
    Ok(writer.flush().await?)
}

/// Reads one frame and nothing past it. Not cancel-safe: in `select!`, use [`incoming`].
pub async fn receive<T: DeserializeOwned>(reader: &mut (impl AsyncRead + Unpin), limit: usize) -> Result<T, WireError> {
    let size = receive_size(reader, limit).await?;
    receive_sized(reader, size).await
}

/// The first half of [`receive`], for a reader that has to find room for the frame.
pub async fn receive_size(reader: &mut (impl AsyncRead + Unpin), limit: usize) -> Result<usize, WireError> {
    let size = reader.read_u32().await? as usize;
    if size > limit { Err(WireError::TooLarge { size, limit }) } else { Ok(size) }
}

pub async fn receive_sized<T: DeserializeOwned>(
    reader: &mut (impl AsyncRead + Unpin),
    size: usize,
) -> Result<T, WireError> {
    let mut frame = Zeroizing::new(Vec::with_capacity(size.min(PREALLOCATED_BYTES)));
    let mut body = reader.take(size as u64);
    while frame.len() < size {
        if body.read_buf(&mut *frame).await? == 0 {
            return Err(WireError::Closed);
        }
    }
    decode(&frame)
}

/// The reader's messages as a cancel-safe stream, which ends after its first error.
pub fn incoming<T, R>(reader: R, limit: usize) -> BoxStream<'static, Result<T, WireError>>
where
    T: DeserializeOwned + Send + 'static,
    R: AsyncRead + Unpin + Send + 'static,
{
    stream::try_unfold(reader, move |mut reader| async move { Ok(Some((receive(&mut reader, limit).await?, reader))) })
        .boxed()
}
