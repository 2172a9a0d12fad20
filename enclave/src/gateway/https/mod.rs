//! The gateway for HTTPS: ends the tool's TLS, and takes each request through its steps in order.
//!
//! A request is parsed, permitted, approved and recorded. Only then does it get its credential and leave.

mod approval;
mod client;
mod compressed;
mod connection;
mod cookies;
mod overrides;
mod range;
mod rebuff;
mod request;
mod request_line;
mod response;

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{BoxStream, TryStreamExt};
use http::request::Parts;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use hyper_util::rt::TokioIo;
use strongroom_protocol::deployment::{HttpAuth, Origin};
use strongroom_protocol::rules;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::dial::Dialer;
use crate::requester::{Outgoing, Recorded, Requester, no_call};
use crate::room::Occupants;
use client::Clients;
pub(super) use cookies::Jar;
use rebuff::{Fate, Rebuff};
use request_line::OpenBodies;

/// For a request's head and a response's. curl's own limits are a little lower.
const MAX_HEAD_BYTES: usize = 320 << 10;
const MAX_HEADERS: usize = 5000;
/// How long a tool may go on sending a body that has been answered.
const DRAINING_TIME: Duration = Duration::from_secs(10);

type Body = UnsyncBoxBody<Bytes, Rebuff>;
type Chunks = BoxStream<'static, Result<Bytes, Rebuff>>;

pub(super) struct Door {
    upstream: String,
    pub(super) origin: Origin,
    auth: Option<HttpAuth>,
    acceptor: TlsAcceptor,
    clients: Clients,
}

/// One request on its way.
struct Exchange {
    requester: Requester,
    /// Its method and address.
    subject: String,
    /// Set just before it leaves.
    recorded: OnceLock<Recorded>,
}

impl Exchange {
    /// Puts a denial on the record, and returns what the tool may be told.
    fn report(&self, mut rebuff: Rebuff) -> Rebuff {
        if rebuff.is_denial(self.recorded.get().is_some_and(|recorded| recorded.may_write)) {
            self.requester.record_denial(&rebuff.check, &self.subject, &rebuff.message);
        }
        rebuff.message = self.requester.keyring().scrubber.scrub_text(&rebuff.message);
        rebuff
    }

    fn outlived_its_call(&self) -> Rebuff {
        match self.recorded.get() {
            Some(_) => Rebuff::bad_gateway(Fate::Unanswered, "no_call", "its call has ended"),
            None => no_call().into(),
        }
    }
}

fn whole(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(|never| match never {}).boxed_unsync()
}

fn streamed(chunks: Chunks) -> Body {
    StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync()
}

fn take_body(body: Incoming, open: OpenBodies) -> Body {
    let broken = move |error| {
        let _held_with_the_body = &open;
        Rebuff::forbidden("request_body", format!("the tool's request broke off: {error}"))
    };
    body.map_err(broken).boxed_unsync()
}

impl Door {
    pub(super) fn new(
        upstream: &str,
        origin: Origin,
        auth: Option<HttpAuth>,
        acceptor: TlsAcceptor,
        dialer: Dialer,
    ) -> Self {
        Self { upstream: upstream.into(), origin, auth, acceptor, clients: Clients::new(dialer) }
    }

    pub(super) fn forget_retired(&self) {
        self.clients.forget_retired();
    }

    /// For one sandbox. Without a credential, the upstream's cookies are the tool's own business.
    pub(super) fn jar(&self) -> Option<Jar> {
        self.auth.as_ref().map(|_| Jar::new(&self.upstream))
    }

    pub(super) async fn serve(self: Arc<Self>, stream: TcpStream, occupants: Arc<Occupants>, jar: Option<Arc<Jar>>) {
        let deny = |check, message: String| occupants.record_denial(check, &self.origin.to_string(), &message);
        let mut stream = match self.acceptor.accept(stream).await {
            Ok(stream) => stream,
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                let remedy = "it must use https and trust $SSL_CERT_FILE";
                return deny("tool_tls", format!("the tool's TLS handshake failed: {error}; {remedy}"));
            }
            Err(_) => return,
        };
        let open_bodies = OpenBodies::default();
        let service = hyper::service::service_fn(|request: Request<Incoming>| {
            self.answer(request.map(|body| take_body(body, open_bodies.clone())), &occupants, jar.as_deref())
        });
        let mut server = hyper::server::conn::http1::Builder::new();
        server.max_buf_size(MAX_HEAD_BYTES).max_headers(MAX_HEADERS).preserve_header_case(true).auto_date_header(false);
        match server.serve_connection(TokioIo::new(Box::pin(open_bodies.escaping(&mut stream))), service).await {
            Ok(()) => {}
            Err(error) if error.is_parse_too_large() => {
                deny("request_head", format!("a request has at most {MAX_HEADERS} headers, in {MAX_HEAD_BYTES} bytes"))
            }
            Err(error) if error.is_parse() => deny("request_syntax", format!("the request is not valid HTTP: {error}")),
            Err(_) => return,
        }
        // Closing with a body unread would reset the connection, and the tool could miss its answer.
        let _ = tokio::time::timeout(DRAINING_TIME, tokio::io::copy(stream.get_mut().0, &mut tokio::io::sink())).await;
    }

    async fn answer(
        &self,
        request: Request<Body>,
        occupants: &Occupants,
        jar: Option<&Jar>,
    ) -> Result<Response<Body>, Infallible> {
        let subject =
            format!("{} https://{}{}", request.method(), request::authority(&self.origin), request.uri().path());
        let Some(requester) = occupants.current() else {
            let refusal = no_call();
            occupants.record_denial(&refusal.check, &subject, &refusal.message);
            return Ok(Rebuff::from(refusal).into_response());
        };
        let exchange = Arc::new(Exchange { requester, subject, recorded: OnceLock::new() });
        let answered = exchange.requester.until_over(self.forward(request, &exchange, jar)).await;
        let answered = answered.unwrap_or_else(|| Err(exchange.outlived_its_call()));
        Ok(answered.unwrap_or_else(|rebuff| exchange.report(rebuff).into_response()))
    }

    async fn forward(
        &self,
        request: Request<Body>,
        exchange: &Arc<Exchange>,
        jar: Option<&Jar>,
    ) -> Result<Response<Body>, Rebuff> {
        let requester = &exchange.requester;
        let (mut head, body, may_write) = self.permit(request, requester).await?;
        let client = self.clients.for_credential(self.auth.as_ref(), requester.keyring());
        let client = client.inspect_err(|failure| requester.abort(failure))?;

        let outgoing =
            Outgoing { upstream: &self.upstream, method: head.method.as_str(), path: head.uri.path(), may_write };
        let recorded = requester.record(&outgoing).await?;
        let recorded = exchange.recorded.get_or_init(|| recorded);

        let range = range::widen(&mut head, requester.keyring().scrubber.reach());
        jar.inspect(|jar| jar.restore(&mut head.headers));
        let response = client.send(head, body, recorded).await.map_err(|mut rebuff| {
            rebuff.message = format!("upstream `{}`: {}", self.upstream, rebuff.message);
            rebuff
        })?;
        recorded.set_status(response.status().as_u16());
        response::cleanse(response, exchange, jar, range).await
    }

    /// The request as it may be sent, and whether it may write.
    async fn permit(&self, request: Request<Body>, requester: &Requester) -> Result<(Parts, Body, bool), Rebuff> {
        let (mut head, body) = request.into_parts();
        let deployment = &requester.services().deployment;
        request::check_unambiguous(&head, &self.origin)?;
        let target = head.uri.path_and_query().map_or("", |target| target.as_str());
        let program = &deployment.programs[requester.program()];
        let granted = rules::decide(deployment, program, &self.origin, head.method.as_str(), target)?;
        let may_write = !head.method.is_safe() || !body.is_end_stream() || granted.needs_approval;

        // The tool's `Connection` header could strip what says how to read the body, so this comes first.
        request::rewrite(&mut head, &self.origin, self.auth.as_ref(), &requester.keyring().scrubber)?;
        let mut body = overrides::screen(&head, body).await?;
        if granted.needs_approval {
            body = whole(approval::obtain(requester, &granted, &self.origin, &head, body).await?);
        }
        Ok((head, body, may_write))
    }
}
