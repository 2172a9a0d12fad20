//! An HTTP/2 connection to an upstream.
//!
//! It carries one request at a time, as an HTTP/1.1 connection does. So no request can use up another's window or
//! streams, or break the connection under it.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::uri::{Scheme, Uri};
use http::{Request, Response, Version, header};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, Incoming, SizeHint};
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper::rt::Executor;
use hyper_util::rt::TokioIo;
use tokio_util::sync::DropGuard;

use super::error::{Failed, HttpError};
use super::message::{Body, HeadSize, MAX_HEADER_LIST_BYTES};
use super::tasks::Tasks;
use crate::stream::Stream;

/// How much of a response may wait in the gateway.
const STREAM_WINDOW: u32 = 256 << 10;
/// One stream cannot fill it. It sets how many small frames may wait: one for each 512 bytes.
const CONNECTION_WINDOW: u32 = 4 << 20;

pub(super) struct Multiplexed {
    sender: SendRequest<Body>,
    scheme: Scheme,
    pub(super) tasks: Tasks,
    _closes_when_dropped: DropGuard,
}

impl Multiplexed {
    pub(super) async fn begin(stream: Stream, scheme: Scheme) -> hyper::Result<Self> {
        let tasks = Tasks::default();
        let guard = tasks.guard();
        let shaking = Builder::new(tasks.clone())
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_send_buf_size(STREAM_WINDOW as usize)
            .max_header_list_size(MAX_HEADER_LIST_BYTES)
            .handshake(TokioIo::new(stream));
        let (sender, driver) = shaking.await?;
        tasks.execute(driver);
        Ok(Self { sender, scheme, tasks, _closes_when_dropped: guard })
    }

    pub(super) fn is_closed(&self) -> bool {
        self.sender.is_closed() || self.tasks.have_ended()
    }

    /// `keep` gets the connection back when both bodies have passed. Giving up on the response closes it.
    pub(super) async fn send(
        self,
        mut request: Request<Body>,
        keep: impl FnOnce(Self) + Send + Sync + 'static,
    ) -> Result<Response<Body>, Failed> {
        self.translate(&mut request);
        let (mut sender, unfinished) = (self.sender.clone(), self.tasks.guard());
        let turn = Arc::new(Turn { back: Some((self, Box::new(keep))), broken_by: OnceLock::new() });
        let sending = turn.clone();
        // hyper resets the stream when a body fails, and does not say why.
        let noted = move |error: HttpError| sending.broken_by.get_or_init(|| error).clone();
        let response = match sender.try_send_request(request.map(|body| body.map_err(noted).boxed_unsync())).await {
            Ok(response) => response,
            Err(failed) => return Err(turn.broken_by.get().map_or_else(|| failed.into(), Failed::broken_off)),
        };
        if HeadSize::of(response.headers()).is_too_large() {
            return Err(Failed::head_too_large());
        }
        Ok(response.map(|body| Answer { body, has_ended: false, unfinished: Some(unfinished), turn }.boxed_unsync()))
    }

    /// `Host` becomes `:authority`, with the same value.
    fn translate(&self, request: &mut Request<Body>) {
        let mut parts = request.uri().clone().into_parts();
        parts.scheme = Some(self.scheme.clone());
        parts.authority = request.headers_mut().remove(header::HOST).and_then(|host| host.as_bytes().try_into().ok());
        // Without an authority, hyper refuses to send it.
        *request.uri_mut() = Uri::from_parts(parts).unwrap_or_default();
        *request.version_mut() = Version::HTTP_2;
        request.headers_mut().remove(header::TRANSFER_ENCODING);
        request.headers_mut().remove(header::CONNECTION);
        // The host sees lengths, so no value may be compressed against an earlier one.
        request.headers_mut().values_mut().for_each(|value| value.set_sensitive(true));
    }
}

type Keep = Box<dyn FnOnce(Multiplexed) + Send + Sync>;

/// One request's use of the connection. Both bodies hold it.
struct Turn {
    back: Option<(Multiplexed, Keep)>,
    /// Why the request's body stopped.
    broken_by: OnceLock<HttpError>,
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Some((connection, keep)) = self.back.take().filter(|(connection, _)| !connection.is_closed()) {
            keep(connection);
        }
    }
}

struct Answer {
    body: Incoming,
    has_ended: bool,
    /// Dropped before `turn`, so that a connection that it closes is not kept.
    unfinished: Option<DropGuard>,
    turn: Arc<Turn>,
}

impl hyper::body::Body for Answer {
    type Data = Bytes;
    type Error = HttpError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, HttpError>>> {
        if self.is_end_stream() {
            return Poll::Ready(None);
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        self.has_ended = frame.as_ref().is_none_or(|frame| frame.as_ref().is_ok_and(Frame::is_trailers));
        let explain = |error| self.turn.broken_by.get().map_or_else(|| HttpError::cut_short(error), HttpError::midway);
        Poll::Ready(frame.map(|frame| frame.map_err(explain)))
    }

    fn is_end_stream(&self) -> bool {
        self.has_ended || self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        if self.is_end_stream() {
            self.unfinished.take().map(DropGuard::disarm);
        }
    }
}
