//! What the proxies for PostgreSQL, MySQL and Redis share: the login's steps, the record, and passing bytes.

mod endpoint;
mod ledger;
mod pipe;
mod reader;
mod refusal;
mod usage;

use std::io::{self, Cursor};

use strongroom_protocol::{Check, Secret};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use zeroize::Zeroizing;

use crate::stream::Stream;
pub(crate) use endpoint::{Endpoint, LoginRequest};
pub(crate) use ledger::{LOGIN_TIMEOUT, Ledger, LoggedIn};
pub(crate) use pipe::Pipe;
pub(crate) use reader::Reader;
pub(crate) use refusal::Refusal;

/// The first byte of a client's TLS.
pub(crate) const TLS_HANDSHAKE: u8 = 0x16;

/// The stream, as if `read` had not been read from it.
pub(crate) fn put_back(read: &[u8], stream: Stream) -> Stream {
    let (reader, writer) = tokio::io::split(stream);
    Box::new(tokio::io::join(Cursor::new(read.to_vec()).chain(reader), writer))
}

pub(crate) async fn send(stream: &mut Stream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

/// Sends an error to a tool that may have gone, and closes the connection.
pub(crate) async fn send_last(mut tool: Stream, bytes: &[u8]) {
    let _ = send(&mut tool, bytes).await;
    let _ = tool.shutdown().await;
}

/// The secret and a NUL, which is how PostgreSQL and MySQL take one in clear text.
pub(crate) fn terminated(secret: &Secret) -> Result<Zeroizing<Vec<u8>>, Refusal> {
    if secret.expose().contains(&0) {
        return Err(Refusal::new(Check::Injection, "its secret has a NUL byte, which a login cannot hold"));
    }
    Ok([secret.expose(), &[0]].concat().into())
}
