//! The gateway for HTTPS: ends the tool's TLS, and takes each request through its steps in order.

mod approval;
mod aws;
mod client;
mod compressed;
mod connection;
mod cookies;
mod error;
mod exchange;
mod head;
mod held;
mod message;
mod outbound;
mod overrides;
mod places;
mod range;
mod request;
mod request_line;
mod response;
mod site;
mod token;

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use strongroom_protocol::Check;
use strongroom_protocol::rules::Denied;
use tokio_rustls::TlsAcceptor;

use crate::account::{Tenant, no_call};
use crate::authority::{self, Authority};
use crate::credential::steps::Parsed;
use crate::dial::Dialer;
use crate::proxy::{Handler, Proxy};
use crate::stream::Stream;
use client::Client;
use cookies::Jar;
use error::HttpError;
use exchange::Exchange;
use message::{Body, MAX_HEAD_BYTES, MAX_HEADERS};
use request::HttpRequest;
use request_line::OpenBodies;
pub(crate) use site::Site;

/// How long a tool may go on sending a body that has been answered.
const DRAINING_TIME: Duration = Duration::from_secs(10);

pub(crate) struct HttpsProxy {
    site: Site,
    /// `None` for `http://`.
    acceptor: Option<TlsAcceptor>,
    /// `None` for a token service that is no upstream, where the gateway answers by itself.
    client: Option<Client>,
}

fn take_body(body: Incoming, open: OpenBodies) -> Body {
    let broken = move |error| {
        let _held_with_the_body = &open;
        HttpError::forbidden(Check::RequestBody, format!("the tool's request broke off: {error}"))
    };
    body.map_err(broken).boxed_unsync()
}

impl Proxy for HttpsProxy {
    fn handler(self: Arc<Self>, tenant: Arc<Tenant>) -> Handler {
        // Without a credential, the upstream's cookies are the tool's own business.
        let jar = self.site.has_credential.then(|| Arc::new(Jar::new(&self.site.upstream)));
        Box::new(move |stream| self.clone().serve(stream, tenant.clone(), jar.clone()).boxed())
    }

    fn forget_retired(&self) {
        self.client.iter().for_each(Client::forget_retired);
    }
}

impl HttpsProxy {
    pub(crate) fn new(site: Site, authority: &Authority, dialer: Option<Dialer>) -> Result<Self, authority::Error> {
        let acceptor = (!site.is_plain).then(|| authority.acceptor(&site.origin.host, &["http/1.1", "http/1.0"]));
        let client = dialer.map(|dialer| Client::new(dialer, site.is_plain));
        Ok(Self { site, acceptor: acceptor.transpose()?, client })
    }

    async fn serve(self: Arc<Self>, stream: Stream, tenant: Arc<Tenant>, jar: Option<Arc<Jar>>) {
        let deny = |check, message: String| tenant.record_denial(check, &self.site.origin.to_string(), &message);
        let mut stream: Stream = match &self.acceptor {
            None => stream,
            Some(acceptor) => match acceptor.accept(stream).into_fallible().await {
                Ok(stream) => Box::new(stream),
                Err((error, _open_until_recorded)) if error.kind() == std::io::ErrorKind::InvalidData => {
                    let remedy = "it must use https and trust $SSL_CERT_FILE";
                    return deny(Check::ToolTls, format!("the tool's TLS handshake failed: {error}; {remedy}"));
                }
                Err(_) => return,
            },
        };
        let open_bodies = OpenBodies::default();
        let service = hyper::service::service_fn(|request: Request<Incoming>| {
            self.answer(request.map(|body| take_body(body, open_bodies.clone())), &tenant, jar.as_deref())
        });
        let mut server = hyper::server::conn::http1::Builder::new();
        server.max_buf_size(MAX_HEAD_BYTES).max_headers(MAX_HEADERS).preserve_header_case(true).auto_date_header(false);
        match server.serve_connection(TokioIo::new(Box::pin(open_bodies.escaping(&mut stream))), service).await {
            Ok(()) => {}
            Err(error) if error.is_parse_too_large() => deny(
                Check::RequestHead,
                format!("a request has at most {MAX_HEADERS} headers, in {MAX_HEAD_BYTES} bytes"),
            ),
            Err(error) if error.is_parse() => {
                deny(Check::RequestSyntax, format!("the request is not valid HTTP: {error}"))
            }
            Err(_) => return,
        }
        // Closing with a body unread would reset the connection, and the tool could miss its answer.
        let _ = tokio::time::timeout(DRAINING_TIME, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
    }

    async fn answer(
        &self,
        request: Request<Body>,
        tenant: &Tenant,
        jar: Option<&Jar>,
    ) -> Result<Response<Body>, Infallible> {
        let subject = format!("{} {}", request.method(), self.site.url(request.uri().path()));
        let Some(requester) = tenant.current() else {
            let refusal = no_call();
            tenant.record_denial(refusal.check, &subject, &refusal.message);
            return Ok(HttpError::from(refusal).into_response());
        };
        let exchange = Arc::new(Exchange { requester, subject, may_write: OnceLock::new() });
        let answered = exchange.requester.until_over(self.forward(request, &exchange, jar)).await;
        let answered = answered.unwrap_or_else(|| Err(exchange.outlived_its_call()));
        Ok(answered.unwrap_or_else(|error| exchange.report(error).into_response()))
    }

    async fn forward(
        &self,
        request: Request<Body>,
        exchange: &Arc<Exchange>,
        jar: Option<&Jar>,
    ) -> Result<Response<Body>, HttpError> {
        let requester = &exchange.requester;
        let (head, body) = request.into_parts();
        if let Some(secret) = token::asked_for(&head, &self.site, &requester.actor) {
            return Ok(token::inert(secret, body).await);
        }
        let client = self.client.as_ref().ok_or_else(|| Denied::Host(self.site.origin.host.clone()))?;
        let request = HttpRequest::new(&self.site, head, body, requester);
        let permitted = Parsed::new(request, requester).permit().await?;
        let approved = permitted.approve().await?;
        let mut recorded = approved.record().await?;
        let _ = exchange.may_write.set(recorded.may_write());

        let head = &mut recorded.request_mut().head;
        let range = range::widen(head, requester.scrubber().reach());
        jar.inspect(|jar| jar.restore(&mut head.headers));
        let response = client.send(recorded).await.map_err(|mut error| {
            error.message = format!("upstream `{}`: {}", self.site.upstream, error.message);
            error
        })?;
        response::cleanse(response, exchange, jar, range).await
    }
}
