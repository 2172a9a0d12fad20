//! Kept-alive connections to one upstream.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::message::{Body, MAX_HEAD_BYTES, MAX_HEADERS};
use crate::dial::{DialError, Dialer};

pub(super) const IDLE_TIME: Duration = Duration::from_secs(30);
const MAX_KEPT: usize = 64;

pub(super) type Connection = SendRequest<Body>;

pub(super) struct Pool {
    dialer: Dialer,
    is_plain: bool,
    /// Oldest first, each with the time of its last answer. One is ready once that answer's body has passed.
    kept: Mutex<VecDeque<(Instant, Connection)>>,
}

impl Pool {
    pub(super) fn new(dialer: Dialer, is_plain: bool) -> Arc<Self> {
        let pool = Arc::new(Self { dialer, is_plain, kept: Mutex::default() });
        tokio::spawn(close_idle(Arc::downgrade(&pool)));
        pool
    }

    fn kept(&self) -> MutexGuard<'_, VecDeque<(Instant, Connection)>> {
        self.kept.lock().expect("no panic holds the connections")
    }

    /// A connection on which the upstream has answered this lately.
    pub(super) fn take(&self, within: Duration) -> Option<Connection> {
        let mut kept = self.kept();
        let newest =
            kept.iter().rposition(|(answered, connection)| connection.is_ready() && answered.elapsed() < within);
        kept.remove(newest?).map(|(_, connection)| connection)
    }

    pub(super) fn keep(&self, connection: Connection) {
        let mut kept = self.kept();
        kept.retain(|(_, connection)| !connection.is_closed());
        if kept.len() == MAX_KEPT {
            kept.pop_front();
        }
        kept.push_back((Instant::now(), connection));
    }

    pub(super) async fn open(&self) -> Result<Connection, DialError> {
        let mut stream = self.dialer.reach().await?;
        if !self.is_plain {
            stream = Box::new(self.dialer.secure(stream).await?);
        }
        let shaken = Builder::new()
            .max_buf_size(MAX_HEAD_BYTES)
            .max_headers(MAX_HEADERS)
            .preserve_header_case(true)
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .handshake(TokioIo::new(Forgiving(stream)))
            .await;
        let (connection, driver) = shaken.map_err(|error| DialError::Unreachable(io::Error::other(error)))?;
        tokio::spawn(driver);
        Ok(connection)
    }
}

async fn close_idle(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(IDLE_TIME / 3).await;
        let Some(pool) = pool.upgrade() else { return };
        pool.kept().retain(|(answered, _)| answered.elapsed() < IDLE_TIME);
    }
}

/// Lets what the upstream sent decide how an exchange ended, as curl does.
///
/// A server may answer and close before it has read a body, so a failed write is no error: reading gives the answer or
/// the failure. Many servers close without TLS's farewell, and HTTP's own framing shows whether a body was cut short.
struct Forgiving<S>(S);

impl<S: AsyncRead + Unpin> AsyncRead for Forgiving<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match ready!(Pin::new(&mut self.0).poll_read(context, buffer)) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            read => Poll::Ready(read),
        }
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Forgiving<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes).map(|written| written.or(Ok(bytes.len())))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context).map(|_| Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context).map(|_| Ok(()))
    }
}
