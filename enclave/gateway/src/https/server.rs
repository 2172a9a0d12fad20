//! Serves a tool's connections: TLS, and then HTTP/1.1 or HTTP/2.

use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderValue, Method, Request, Response, header};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::rt::Executor;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use strongroom_protocol::Check;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::sync::OwnedSemaphorePermit;
use tokio_rustls::TlsAcceptor;

use super::cookies::Jar;
use super::error::{CHECK_HEADER, HttpError};
use super::message::{Body, HeadSize, MAX_HEAD_BYTES, MAX_HEADER_LIST_BYTES, MAX_HEADERS, head_limits};
use super::request_line::{OpenBodies, READ_BYTES};
use super::tasks::Tasks;
use super::{HttpsProxy, held, hpack, tool_body};
use crate::account::{MAX_HTTP2_CONNECTIONS, MAX_HTTP2_STREAMS, Tenant};
use crate::authority::{self, Authority};
use crate::stream::Stream;

/// How long a tool may go on sending a body that has been answered.
const DRAINING_TIME: Duration = Duration::from_secs(10);
/// A client holds further requests back until one ends.
const STREAMS_PER_CONNECTION: u32 = 100;
/// How much of one request's body may wait in the gateway.
const STREAM_WINDOW: u32 = 128 << 10;

/// curl 7 does not notice that a stream is over, if its own last frame ended it, until something else arrives.
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// A tool need not read a connection that it is not using.
const PING_PATIENCE: Duration = Duration::from_secs(365 * 24 * 3600);

pub(super) struct Acceptors {
    http2_first: TlsAcceptor,
    /// For a sandbox that has all its HTTP/2 connections. A client that speaks both goes on with HTTP/1.1.
    http2_last: TlsAcceptor,
}

impl Acceptors {
    pub(super) fn new(authority: &Authority, host: &str) -> Result<Self, authority::Error> {
        let http2_first = authority.acceptor(host, &["h2", "http/1.1", "http/1.0"])?;
        let mut config = rustls::ServerConfig::clone(http2_first.config());
        config.alpn_protocols.rotate_left(1);
        Ok(Self { http2_first, http2_last: Arc::new(config).into() })
    }
}

/// Serves one sandbox's connections to one host.
pub(super) struct Server {
    proxy: Arc<HttpsProxy>,
    tenant: Arc<Tenant>,
    jar: Option<Jar>,
}

impl Server {
    pub(super) fn new(proxy: Arc<HttpsProxy>, tenant: Arc<Tenant>) -> Arc<Self> {
        // Without a credential, the upstream's cookies are the tool's own business.
        let jar = proxy.site.has_credential.then(|| Jar::new(&proxy.site.upstream));
        Arc::new(Self { proxy, tenant, jar })
    }

    pub(super) fn for_the_runtime(proxy: Arc<HttpsProxy>, tenant: Arc<Tenant>) -> Arc<Self> {
        let mut jar = proxy.site.has_credential.then(|| Jar::new(&proxy.site.upstream));
        jar.iter_mut().for_each(|jar| jar.is_the_runtimes = true);
        Arc::new(Self { proxy, tenant, jar })
    }

    fn deny(&self, check: Check, message: &str) {
        self.tenant.record_denial(check, &self.proxy.site.origin.to_string(), message);
    }

    fn http2_place(&self) -> Option<OwnedSemaphorePermit> {
        self.tenant.http2_connections.clone().try_acquire_owned().ok()
    }

    pub(super) async fn serve(self: Arc<Self>, stream: Stream) {
        if let Some((stream, place)) = self.secure(stream).await {
            self.serve_plain(stream, place).await;
        }
    }

    pub(super) async fn serve_plain(self: Arc<Self>, stream: Stream, place: Option<OwnedSemaphorePermit>) {
        // A client on HTTP/2 begins with these words, with or without TLS.
        let mut stream = BufReader::with_capacity(READ_BYTES, stream);
        if !stream.fill_buf().await.is_ok_and(|first| first.starts_with(b"PRI * HTTP/2")) {
            drop(place);
            return self.serve_http1(stream).await;
        }
        let Some(_place) = place.or_else(|| self.http2_place()) else {
            let message = format!("a sandbox may have {MAX_HTTP2_CONNECTIONS} HTTP/2 connections open; share them");
            return self.deny(Check::SandboxConnections, &message);
        };
        self.serve_http2(stream).await;
    }

    /// A client that agrees on HTTP/2 comes with its place, if there is one.
    async fn secure(&self, stream: Stream) -> Option<(Stream, Option<OwnedSemaphorePermit>)> {
        let Some(acceptors) = &self.proxy.acceptors else { return Some((stream, None)) };
        let place = self.http2_place();
        let acceptor = if place.is_some() { &acceptors.http2_first } else { &acceptors.http2_last };
        match acceptor.accept(stream).into_fallible().await {
            Ok(stream) => {
                let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                Some((Box::new(stream), place.filter(|_| is_http2)))
            }
            Err((error, _open_until_recorded)) => {
                if error.kind() == io::ErrorKind::InvalidData {
                    let remedy = "it must use https and trust $SSL_CERT_FILE";
                    self.deny(Check::ToolTls, &format!("the tool's TLS handshake failed: {error}; {remedy}"));
                }
                None
            }
        }
    }

    async fn serve_http1(&self, mut stream: BufReader<Stream>) {
        let (open_bodies, opened) = (OpenBodies::default(), Mutex::new(None));
        let service = service_fn(|request: Request<Incoming>| {
            let (open, opened, has_body) = (open_bodies.clone(), &opened, !request.body().is_end_stream());
            self.proxy.answer(request, Box::new(|_| drop(open)), &self.tenant, self.jar.as_ref()).map(
                move |mut answer| {
                    *opened.lock().expect("no panic holds the socket") = answer.socket;
                    // A refused body may be left unread, and the client must not send its next request after it.
                    if has_body && answer.response.headers().contains_key(CHECK_HEADER) {
                        answer.response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
                    }
                    Ok::<_, Infallible>(answer.response)
                },
            )
        });
        let mut server = http1::Builder::new();
        server.max_buf_size(MAX_HEAD_BYTES).max_headers(MAX_HEADERS).preserve_header_case(true).auto_date_header(false);
        let mut serving = server.serve_connection(TokioIo::new(Box::pin(open_bodies.escaping(&mut stream))), service);
        match (&mut serving).await {
            Ok(()) => {}
            Err(error) if error.is_parse_too_large() => self.deny(Check::RequestHead, &head_limits()),
            Err(error) if error.is_parse() => {
                self.deny(Check::RequestSyntax, &format!("the request is not valid HTTP: {error}"))
            }
            Err(_) => return,
        }
        let socket = opened.lock().expect("no panic holds the socket").take();
        if let Some(socket) = socket {
            // Its frames must never be taken for a request line.
            let (_open, parts) = (open_bodies.clone(), serving.into_parts());
            let (reader, writer) = tokio::io::split(parts.io.into_inner());
            socket.relay((&parts.read_buf[..]).chain(reader), writer).await;
        } else {
            drop(serving);
        }
        // Closing with a body unread would reset the connection, and the tool could miss its answer.
        let _ = tokio::time::timeout(DRAINING_TIME, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
    }

    async fn serve_http2(self: Arc<Self>, stream: BufReader<Stream>) {
        let tasks = Tasks::default();
        let _ends_with_the_connection = tasks.guard();
        let (reader, writer) = tokio::io::split(stream);
        let server = self.clone();
        let reader = Box::pin(hpack::expanding(reader, move |check, message| server.deny(check, message)));
        let mut builder = http2::Builder::new(tasks.clone());
        builder
            .max_concurrent_streams(STREAMS_PER_CONNECTION)
            .initial_stream_window_size(STREAM_WINDOW)
            // So that a request that waits, as for approval, holds up no other.
            .initial_connection_window_size(STREAMS_PER_CONNECTION * STREAM_WINDOW)
            .max_send_buf_size(STREAM_WINDOW as usize)
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_PATIENCE)
            .max_header_list_size(MAX_HEADER_LIST_BYTES)
            .auto_date_header(false);
        let service = service_fn(|request| self.begin_stream(request, &tasks).map(Ok::<_, Infallible>));
        let mut serving = builder.serve_connection(TokioIo::new(tokio::io::join(reader, writer)), service);
        let Err(error) = (&mut serving).await else { return };
        if let Some(cause) = error.source().and_then(|cause| cause.downcast_ref::<h2::Error>())
            && cause.is_library()
        {
            self.deny(Check::RequestSyntax, &format!("the request is not valid HTTP/2: {cause}"));
        }
    }

    /// A request that passes a limit is dropped at once, before its task has a turn.
    fn begin_stream(
        self: &Arc<Self>,
        mut request: Request<Incoming>,
        tasks: &Tasks,
    ) -> impl Future<Output = Response<Body>> + use<> {
        let is_head = request.method() == Method::HEAD;
        let admitted = match self.admit(&mut request) {
            Ok(place) => Ok(Box::pin(self.clone().answer_stream(request, place.into(), tasks.clone()))),
            Err(refusal) => Err(self.proxy.refuse(&request, &self.tenant, refusal)),
        };
        async move {
            let response = match admitted {
                Ok(answering) => answering.await,
                Err(refusal) => refusal,
            };
            // hyper leaves this body out only on HTTP/1.1.
            if is_head { response.map(|_| Body::default()) } else { response }
        }
    }

    fn admit(&self, request: &mut Request<Incoming>) -> Result<OwnedSemaphorePermit, HttpError> {
        if HeadSize::of(request.headers()).is_too_large() {
            return Err(HttpError::head_too_large());
        }
        tool_body::restore_length(request.headers_mut())?;
        self.tenant.http2_streams.clone().try_acquire_owned().map_err(|_| {
            let message = format!("a sandbox may have {MAX_HTTP2_STREAMS} HTTP/2 requests under way; wait for some");
            HttpError::forbidden(Check::SandboxConnections, message)
        })
    }

    /// The request keeps its place for as long as the gateway holds any of its bytes, or of its answer's.
    async fn answer_stream(
        self: Arc<Self>,
        request: Request<Incoming>,
        place: Arc<OwnedSemaphorePermit>,
        tasks: Tasks,
    ) -> Response<Body> {
        let held = place.clone();
        let dispose = move |rest: Incoming| {
            if !rest.is_end_stream() {
                tasks.execute(drain(rest).map(|()| drop(held)));
            }
        };
        let answer = self.proxy.answer(request, Box::new(dispose), &self.tenant, self.jar.as_ref()).await;
        let counted = move |bytes: Bytes| held::counted(bytes, place.clone());
        answer.response.map(|body| body.map_frame(move |frame| frame.map_data(&counted)).boxed_unsync())
    }
}

/// Dropping a body unread would reset its stream, and some clients then throw the answer away.
async fn drain(mut body: Incoming) {
    let _ = tokio::time::timeout(DRAINING_TIME, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}
