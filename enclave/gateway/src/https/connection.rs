//! Kept-alive connections to one upstream.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use http::uri::Scheme;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::rt::Executor;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::error::{Failed, HttpError};
use super::message::{Body, MAX_HEAD_BYTES, MAX_HEADERS};
use super::multiplexed::Multiplexed;
use super::tasks::Tasks;
use super::upload::Upload;
use crate::dial::{DialError, Dialer};
use crate::stream::Stream;

pub(super) const IDLE_TIME: Duration = Duration::from_secs(30);
const MAX_KEPT: usize = 64;

const HTTP_1: &[u8] = b"http/1.1";
const HTTP_2: &[u8] = b"h2";

/// What a request wants of its connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wire {
    /// HTTP/1.1, if the upstream has it. It keeps the case of names, and no window of ours slows a long download.
    Http1,
    /// HTTP/2, if the upstream has it. Without TLS, the upstream is taken to have it.
    Http2,
    /// HTTP/1.1, on a connection of its own.
    Upgrade,
}

pub(super) enum Connection {
    Http1(SendRequest<Body>, Tasks),
    Http2(Multiplexed),
}

impl Connection {
    fn tasks(&self) -> &Tasks {
        match self {
            Self::Http1(_, tasks) => tasks,
            Self::Http2(connection) => &connection.tasks,
        }
    }

    fn is_closed(&self) -> bool {
        match self {
            Self::Http1(sender, _) => sender.is_closed(),
            Self::Http2(connection) => connection.is_closed(),
        }
    }

    /// An HTTP/1.1 connection is kept as soon as it has answered, and is ready once that answer's body has passed.
    fn is_ready(&self) -> bool {
        match self {
            Self::Http1(sender, tasks) => sender.is_ready() && !tasks.have_ended(),
            Self::Http2(connection) => !connection.is_closed(),
        }
    }
}

struct Kept {
    answered: Instant,
    opened_for: Wire,
    connection: Connection,
}

pub(super) struct Pool {
    offering_http1: Dialer,
    offering_both: Dialer,
    is_plain: bool,
    /// Whether an upstream that chooses HTTP/2 also agrees to HTTP/1.1.
    has_http1: OnceLock<bool>,
    /// Oldest first.
    kept: Mutex<VecDeque<Kept>>,
}

impl Pool {
    pub(super) fn new(dialer: Dialer, is_plain: bool) -> Arc<Self> {
        let offering = |names: &[&[u8]]| {
            dialer.with_tls(|config| config.alpn_protocols = names.iter().map(|name| name.to_vec()).collect())
        };
        let pool = Arc::new(Self {
            offering_http1: offering(&[HTTP_1]),
            offering_both: offering(&[HTTP_2, HTTP_1]),
            is_plain,
            has_http1: OnceLock::new(),
            kept: Mutex::default(),
        });
        tokio::spawn(close_idle(Arc::downgrade(&pool)));
        pool
    }

    fn kept(&self) -> MutexGuard<'_, VecDeque<Kept>> {
        self.kept.lock().expect("no panic holds the connections")
    }

    /// A connection on which the upstream has answered this lately.
    pub(super) fn take(&self, wire: Wire, within: Duration) -> Option<Connection> {
        let mut kept = self.kept();
        let fits =
            |kept: &Kept| kept.opened_for == wire && kept.connection.is_ready() && kept.answered.elapsed() < within;
        let newest = kept.iter().rposition(fits)?;
        kept.remove(newest).map(|kept| kept.connection)
    }

    fn keep(&self, opened_for: Wire, connection: Connection) {
        let mut kept = self.kept();
        kept.retain(|kept| !kept.connection.is_closed());
        if kept.len() == MAX_KEPT {
            kept.pop_front();
        }
        kept.push_back(Kept { answered: Instant::now(), opened_for, connection });
    }

    /// The connection is kept for a later request, if it is still sound.
    pub(super) async fn send(
        self: &Arc<Self>,
        wire: Wire,
        connection: Connection,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Failed> {
        let upload = Upload::watch(&mut request, connection.tasks());
        let mut response = match connection {
            Connection::Http1(mut sender, tasks) => {
                let response = sender.try_send_request(request).await?;
                if wire != Wire::Upgrade {
                    self.keep(wire, Connection::Http1(sender, tasks));
                }
                response.map(|body| body.map_err(HttpError::cut_short).boxed_unsync())
            }
            Connection::Http2(connection) => {
                let pool = Arc::downgrade(self);
                let keep = move |connection| {
                    if let Some(pool) = pool.upgrade() {
                        pool.keep(wire, Connection::Http2(connection));
                    }
                };
                connection.send(request, keep).await?
            }
        };
        if let Some(upload) = upload {
            upload.end_with(&mut response);
        }
        Ok(response)
    }

    pub(super) async fn open(&self, wire: Wire) -> Result<Connection, DialError> {
        let (stream, is_http2) = match self.is_plain {
            true => (self.offering_http1.reach().await?, wire == Wire::Http2),
            false => self.negotiate(wire).await.map(|(stream, agreed)| (stream, agreed == HTTP_2))?,
        };
        let stream = Box::new(Forgiving(stream));
        let scheme = if self.is_plain { Scheme::HTTP } else { Scheme::HTTPS };
        let begun = match is_http2 {
            true => Multiplexed::begin(stream, scheme).await.map(Connection::Http2),
            false => begin_http1(stream).await,
        };
        begun.map_err(|error| DialError::Unreachable(io::Error::other(error)))
    }

    /// The upstream chooses, so it takes a second handshake to learn whether one that chose HTTP/2 has both.
    async fn negotiate(&self, wire: Wire) -> Result<(Stream, Vec<u8>), DialError> {
        match (wire, self.has_http1.get()) {
            (Wire::Upgrade, _) | (Wire::Http1, Some(true)) => secure(&self.offering_http1).await,
            (Wire::Http2, _) | (Wire::Http1, Some(false)) => secure(&self.offering_both).await,
            (Wire::Http1, None) => {
                let first = secure(&self.offering_both).await?;
                if first.1 != HTTP_2 {
                    return Ok(first);
                }
                let second = secure(&self.offering_http1).await.ok().filter(|(_, agreed)| agreed == HTTP_1);
                let _ = self.has_http1.set(second.is_some());
                Ok(second.unwrap_or(first))
            }
        }
    }
}

/// With the protocol that the upstream agreed to, which is empty if it named none.
async fn secure(dialer: &Dialer) -> Result<(Stream, Vec<u8>), DialError> {
    let stream = dialer.secure(dialer.reach().await?).await?;
    let agreed = stream.get_ref().1.alpn_protocol().unwrap_or_default().to_vec();
    Ok((Box::new(stream), agreed))
}

async fn begin_http1(stream: Stream) -> hyper::Result<Connection> {
    let (sender, driver) = Builder::new()
        .max_buf_size(MAX_HEAD_BYTES)
        .max_headers(MAX_HEADERS)
        .preserve_header_case(true)
        // Names from HTTP/2 have lost their case, and some servers know only the usual one.
        .title_case_headers(true)
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .ignore_invalid_headers_in_responses(true)
        .handshake(TokioIo::new(stream))
        .await?;
    let tasks = Tasks::default();
    tasks.execute(driver.with_upgrades());
    Ok(Connection::Http1(sender, tasks))
}

async fn close_idle(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(IDLE_TIME / 3).await;
        let Some(pool) = pool.upgrade() else { return };
        pool.kept().retain(|kept| kept.answered.elapsed() < IDLE_TIME);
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
