//! The gateway for HTTPS: ends the tool's TLS, decides on each request, adds the credential and scrubs the response.

mod approval;
mod client;
mod request;
mod response;

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use strongroom_protocol::deployment::{HttpAuth, Origin};
use strongroom_protocol::receipt::UpstreamRequest;
use strongroom_protocol::rules::{self, Denied};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::dial::Dialer;
use crate::call::Call;
use crate::room::Occupants;
use client::Clients;

/// Bounds a request's head, and what is buffered of a body in each direction.
const BUFFER_BYTES: usize = 256 << 10;
const CHECK_HEADER: &str = "x-strongroom-check";

type Body = UnsyncBoxBody<Bytes, std::io::Error>;

pub(super) struct Door {
    upstream: String,
    origin: Origin,
    auth: Option<HttpAuth>,
    acceptor: TlsAcceptor,
    clients: Clients,
}

/// An answer that the gateway gives in the upstream's place.
struct Rebuff {
    status: StatusCode,
    check: String,
    message: String,
}

impl Rebuff {
    fn forbidden(check: &str, message: impl ToString) -> Self {
        Self { status: StatusCode::FORBIDDEN, check: check.into(), message: message.to_string() }
    }

    fn bad_gateway(check: &str, message: impl ToString) -> Self {
        Self { status: StatusCode::BAD_GATEWAY, ..Self::forbidden(check, message) }
    }

    fn into_response(self) -> Response<Body> {
        let message = format!("Strongroom refused this request by rule `{}`: {}", self.check, self.message);
        let body = serde_json::json!({ "check": self.check, "message": message });
        let mut response = Response::new(whole(format!("{body}\n").into()));
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.extend(
            HeaderValue::try_from(self.check).ok().map(|check| (header::HeaderName::from_static(CHECK_HEADER), check)),
        );
        response
    }
}

impl From<Denied> for Rebuff {
    fn from(denied: Denied) -> Self {
        Self::forbidden(denied.check(), denied)
    }
}

fn whole(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(|never| match never {}).boxed_unsync()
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

    pub(super) async fn serve(self: Arc<Self>, stream: TcpStream, occupants: Arc<Occupants>) {
        let stream = match self.acceptor.accept(stream).await {
            Ok(stream) => stream,
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                let message =
                    format!("the tool's TLS handshake failed: {error}; it must use https and trust $SSL_CERT_FILE");
                return occupants.record_denial("tool_tls", &self.origin.to_string(), &message);
            }
            Err(_) => return,
        };
        let service = hyper::service::service_fn(|request| self.answer(request, &occupants));
        let mut server = hyper::server::conn::http1::Builder::new();
        server.max_buf_size(BUFFER_BYTES).preserve_header_case(true).auto_date_header(false);
        let _ = server.serve_connection(TokioIo::new(stream), service).await;
    }

    async fn answer(&self, request: Request<Incoming>, occupants: &Occupants) -> Result<Response<Body>, Infallible> {
        let ended = || Rebuff::forbidden("no_call", "a tool may make requests only while it serves a call");
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let call = occupants.current();
        let answered = match &call {
            Some(call) => {
                call.over.run_until_cancelled(self.forward(request, call)).await.unwrap_or_else(|| Err(ended()))
            }
            None => Err(ended()),
        };
        Ok(answered.unwrap_or_else(|mut rebuff| {
            let subject = format!("{method} https://{}{}", request::authority(&self.origin), uri.path());
            occupants.record_denial(&rebuff.check, &subject, &rebuff.message);
            if let Some(call) = call {
                rebuff.message = call.keyring.scrubber.scrub_text(&rebuff.message);
            }
            rebuff.into_response()
        }))
    }

    async fn forward(&self, request: Request<Incoming>, call: &Arc<Call>) -> Result<Response<Body>, Rebuff> {
        let (mut head, body) = request.into_parts();
        let deployment = &call.services.deployment;
        request::check_unambiguous(&head, &self.origin)?;
        let target = head.uri.path_and_query().map_or("", |target| target.as_str());
        let granted =
            rules::decide(deployment, &deployment.programs[&call.program], &self.origin, head.method.as_str(), target)?;
        request::rewrite(&mut head, &self.origin, self.auth.as_ref(), &call.keyring.scrubber)?;
        let body = match granted.needs_approval {
            true => whole(approval::obtain(call, &granted, &head, body).await?),
            false => body.map_err(std::io::Error::other).boxed_unsync(),
        };

        let fatal = |failure: strongroom_protocol::Failure| {
            call.abort(failure.clone());
            Rebuff::bad_gateway(&failure.check, failure.message)
        };
        let client = self.clients.for_credential(self.auth.as_ref(), &call.keyring).map_err(fatal)?;
        call.services.lease.charge_request().map_err(fatal)?;
        let record = UpstreamRequest {
            upstream: self.upstream.clone(),
            method: head.method.to_string(),
            host: self.origin.host.clone(),
            path: head.uri.path().into(),
            status: None,
            shared_with: Vec::new(),
        };
        let place = call.record_request(record, self.auth.as_ref().map(|auth| auth.secret.as_str()));
        let failed = |(check, cause)| Rebuff::bad_gateway(check, format!("upstream `{}`: {cause}", self.upstream));
        let response = client.send(Request::from_parts(head, body)).await.map_err(failed)?;
        call.record_status(place, response.status().as_u16());
        response::cleanse(response, call)
    }
}
