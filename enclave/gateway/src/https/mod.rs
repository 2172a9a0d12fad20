//! The gateway for HTTPS: ends the tool's TLS, and takes each request through its steps in order.

mod approval;
mod aws;
mod client;
mod compressed;
mod connection;
mod cookies;
mod error;
mod exchange;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod grpc;
mod handshake;
mod head;
mod held;
mod hpack;
mod message;
mod multiplexed;
mod outbound;
mod overrides;
mod places;
mod range;
mod request;
mod request_line;
mod response;
mod server;
mod site;
mod tasks;
#[cfg(any(test, fuzzing))]
mod testing;
mod token;
mod tool_body;
mod upload;
mod websocket;

use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use http::request::Parts;
use http::{Request, Response, StatusCode, Version};
use hyper::body::{Body as _, Incoming};
use strongroom_protocol::Check;
use strongroom_protocol::rules::Denied;

use crate::account::{Tenant, no_call};
use crate::authority::{self, Authority};
use crate::credential::steps::Parsed;
use crate::dial::Dialer;
use crate::proxy::{Handler, Proxy};
use client::Client;
use connection::Wire;
use cookies::Jar;
use error::HttpError;
use exchange::Exchange;
use handshake::Handshake;
use message::Body;
use request::HttpRequest;
use server::{Acceptors, Server};
pub(crate) use site::Site;
use tool_body::Dispose;
use websocket::Socket;

pub(crate) struct HttpsProxy {
    site: Site,
    /// `None` for `http://`.
    acceptors: Option<Acceptors>,
    /// `None` for a token service that is no upstream, where the gateway answers by itself.
    client: Option<Client>,
}

struct Answer {
    response: Response<Body>,
    /// What the tool's connection goes on to carry, if the response opens a WebSocket.
    socket: Option<Socket>,
}

impl From<Response<Body>> for Answer {
    fn from(response: Response<Body>) -> Self {
        Self { response, socket: None }
    }
}

impl Proxy for HttpsProxy {
    fn handler(self: Arc<Self>, tenant: Arc<Tenant>) -> Handler {
        let server = Server::new(self, tenant);
        Box::new(move |stream| server.clone().serve(stream).boxed())
    }

    fn handler_without_tls(self: Arc<Self>, tenant: Arc<Tenant>) -> Option<Handler> {
        let server = Server::for_the_runtime(self, tenant);
        Some(Box::new(move |stream| server.clone().serve_plain(stream, None).boxed()))
    }

    fn forget_retired(&self) {
        self.client.iter().for_each(Client::forget_retired);
    }
}

impl HttpsProxy {
    pub(crate) fn new(site: Site, authority: &Authority, dialer: Option<Dialer>) -> Result<Self, authority::Error> {
        let acceptors = (!site.is_plain).then(|| Acceptors::new(authority, &site.origin.host)).transpose()?;
        let client = dialer.map(|dialer| Client::new(dialer, site.is_plain));
        Ok(Self { site, acceptors, client })
    }

    fn subject(&self, request: &Request<Incoming>) -> String {
        format!("{} {}", request.method(), self.site.url(request.uri().path()))
    }

    /// For a request that is refused before its first step.
    fn refuse(&self, request: &Request<Incoming>, tenant: &Tenant, refusal: HttpError) -> Response<Body> {
        tenant.record_denial(refusal.check, &self.subject(request), &refusal.message);
        in_place_of_upstream(refusal, grpc::is_call(request.method(), request.headers()))
    }

    async fn answer(&self, request: Request<Incoming>, dispose: Dispose, tenant: &Tenant, jar: Option<&Jar>) -> Answer {
        let Some(requester) = tenant.current() else {
            let refusal = self.refuse(&request, tenant, no_call().into());
            dispose(request.into_body());
            return refusal.into();
        };
        let (subject, is_grpc) = (self.subject(&request), grpc::is_call(request.method(), request.headers()));
        let request = tool_body::take(request, &requester, dispose);
        let exchange = Arc::new(Exchange { requester, subject, is_grpc, may_write: OnceLock::new() });
        let answered = exchange.requester.until_over(self.forward(request, &exchange, jar)).await;
        let answered = answered.unwrap_or_else(|| Err(exchange.outlived_its_call()));
        answered.unwrap_or_else(|error| in_place_of_upstream(exchange.report(error), is_grpc).into())
    }

    async fn forward(
        &self,
        request: Request<Body>,
        exchange: &Arc<Exchange>,
        jar: Option<&Jar>,
    ) -> Result<Answer, HttpError> {
        let requester = &exchange.requester;
        let (head, body) = request.into_parts();
        if let Some(secret) = token::asked_for(&head, &self.site, &requester.actor) {
            return Ok(token::inert(secret, body).await.into());
        }
        let client = self.client.as_ref().ok_or_else(|| Denied::Host(self.site.origin.host.clone()))?;
        let (wire, version) = (self.wire_for(&head, &body), head.version);
        let request = HttpRequest::new(&self.site, head, body, requester);
        let permitted = Parsed::new(request, requester).permit().await?;
        let approved = permitted.approve().await?;
        let mut recorded = approved.record().await?;
        let _ = exchange.may_write.set(recorded.may_write());

        let head = &mut recorded.request_mut().head;
        let handshake = Handshake::of(&head.headers);
        let range = range::widen(head, requester.scrubber().reach());
        jar.inspect(|jar| jar.restore(&mut head.headers));
        let response = client.send(recorded, wire).await.map_err(|mut error| {
            error.message = format!("upstream `{}`: {}", self.site.upstream, error.message);
            error
        })?;
        let upstream = &requester.actor.deployment.upstreams[&self.site.upstream];
        requester.account.take_on(upstream.all_labels());
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return open_socket(response, handshake, exchange, jar, upstream.is_way_out(true)).await;
        }
        let mut response = response::cleanse(response, exchange, jar, range).await?;
        if exchange.is_grpc && version != Version::HTTP_2 {
            grpc::announce_trailers(response.headers_mut());
        }
        Ok(response.into())
    }

    fn wire_for(&self, head: &Parts, body: &Body) -> Wire {
        let is_http2 = head.version == Version::HTTP_2;
        // Such a body may go on while its answer arrives, which few servers manage on HTTP/1.1.
        let is_stream = is_http2 && !body.is_end_stream() && body.size_hint().exact().is_none();
        // Without TLS nothing is negotiated, and the tool knows best.
        let wants_http2 =
            if self.site.is_plain { is_http2 } else { is_stream || grpc::is_call(&head.method, &head.headers) };
        match (handshake::asks_for_socket(&head.headers), wants_http2) {
            (true, _) => Wire::Upgrade,
            (false, true) => Wire::Http2,
            (false, false) => Wire::Http1,
        }
    }
}

fn in_place_of_upstream(error: HttpError, is_grpc: bool) -> Response<Body> {
    if is_grpc { grpc::refusal(&error) } else { error.into_response() }
}

async fn open_socket(
    mut response: Response<Body>,
    handshake: Option<Handshake>,
    exchange: &Arc<Exchange>,
    jar: Option<&Jar>,
    is_way_out: bool,
) -> Result<Answer, HttpError> {
    let unasked = || HttpError::withheld(Check::Tunnel, "the upstream switches to a protocol that was not asked for");
    let upstream = handshake.ok_or_else(unasked)?.finish(&mut response).await?;
    let mut response = response::cleanse(response, exchange, jar, None).await?;
    handshake::add_upgrade(response.headers_mut());
    let scrubber = response::scrubber_for(&exchange.requester, jar);
    Ok(Answer { response, socket: Some(Socket { upstream, exchange: exchange.clone(), scrubber, is_way_out }) })
}
