//! Sends one HTTP request, into the gateway or into the server's own sandbox.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::response::Parts;
use http::{Request, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use strongroom_gateway::Stream;
use strongroom_protocol::{Check, Failure};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::instance::{Line, Port, Purpose};

const MAX_HEAD_BYTES: usize = 256 << 10;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub(super) enum Route {
    Gateway { work: Line, upkeep: Line },
    Sandbox(Listener),
}

pub(super) struct Listener {
    port: Port,
    number: u16,
    /// By when the server must listen.
    deadline: Instant,
    has_answered: AtomicBool,
}

/// Dropping it closes its connection.
pub(super) struct Response {
    pub(super) head: Parts,
    body: Incoming,
    _connection: AbortOnDropHandle<Result<(), hyper::Error>>,
}

pub(super) fn broke_off() -> Failure {
    Failure::unavailable(Check::Server, "the connection to the server broke before its answer; it may have acted")
}

impl Route {
    pub(super) async fn send(&self, purpose: Purpose, request: Request<Full<Bytes>>) -> Result<Response, Failure> {
        let stream = match self {
            Self::Gateway { work, .. } if purpose == Purpose::Work => work.connect(),
            Self::Gateway { upkeep, .. } => upkeep.connect(),
            Self::Sandbox(listener) => listener.connect().await?,
        };
        let mut http = hyper::client::conn::http1::Builder::new();
        let connecting = http.max_buf_size(MAX_HEAD_BYTES).handshake(TokioIo::new(stream));
        let (mut sender, connection) = connecting.await.map_err(|_| broke_off())?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let (head, body) = sender.send_request(request).await.map_err(|_| broke_off())?.into_parts();
        Ok(Response { head, body, _connection })
    }
}

impl Listener {
    pub(super) fn new(port: Port, number: u16, patience: Duration) -> Self {
        Self { port, number, deadline: Instant::now() + patience, has_answered: false.into() }
    }

    async fn connect(&self) -> Result<Stream, Failure> {
        let mut pause = FIRST_PAUSE;
        loop {
            match self.port.connect().await {
                Ok(stream) => {
                    self.has_answered.store(true, Ordering::Relaxed);
                    let _ = stream.set_nodelay(true);
                    return Ok(Box::new(stream));
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused && self.is_starting() => {
                    sleep(pause).await;
                    pause = (2 * pause).min(LONGEST_PAUSE);
                }
                Err(error) => {
                    let cause = format!("the server does not listen on 127.0.0.1:{}: {error}", self.number);
                    return Err(Failure::tool(Check::Server, format!("{cause}; check `listen` and its arguments")));
                }
            }
        }
    }

    fn is_starting(&self) -> bool {
        !self.has_answered.load(Ordering::Relaxed) && !self.port.has_ended() && Instant::now() < self.deadline
    }
}

impl Response {
    pub(super) fn is(&self, media_type: &str) -> bool {
        let stated = self.head.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        stated
            .and_then(|value| value.split(';').next())
            .is_some_and(|kind| kind.trim().eq_ignore_ascii_case(media_type))
    }

    /// `None` at the body's end.
    pub(super) async fn chunk(&mut self) -> Result<Option<Bytes>, Failure> {
        let frame = self.body.frame().await.transpose().map_err(|_| broke_off())?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    /// `None` if it is longer than `limit`.
    pub(super) async fn whole(&mut self, limit: usize) -> Result<Option<Vec<u8>>, Failure> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if body.len() + chunk.len() > limit {
                return Ok(None);
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Some(body))
    }
}
