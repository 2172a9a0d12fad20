//! The bridge over streamable HTTP, for agents that hold its token.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{Method, Request, Response, StatusCode};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use rmcp::ErrorData;
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, ServerJsonRpcMessage};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::json;
use strongroom_protocol::{Check, Failure};

use super::message::{Arriving, MAX_MESSAGE_BYTES, Rejected, id_in_use};
use super::sessions::Table;
use super::{Bridge, Link, Sessions};
use crate::local_server::{LOOPBACK, Port, READ_TIME, Token};

const PATH: &str = "/mcp";
const SESSION_HEADER: &str = "mcp-session-id";
/// An agent may think, or wait for its user, for long between calls, and a `session` server's state is lost with it.
const IDLE_SESSION_TIME: Duration = Duration::from_hours(1);

pub(crate) struct Listener {
    port: Port,
    hosts: Vec<String>,
    pub(crate) token: Token,
}

struct Endpoint {
    token: Token,
    sessions: Arc<Table>,
    service: StreamableHttpService<Bridge, LocalSessionManager>,
}

impl Listener {
    /// `hosts` are accepted as `Host`, beside loopback's names.
    pub(crate) async fn bind(address: SocketAddr, hosts: Vec<String>, token: Token) -> Result<Self, Failure> {
        if !address.ip().is_loopback() && hosts.is_empty() {
            let remedy = "put a TLS proxy in front, and give its name with --allow-host";
            return Err(Failure::usage(
                Check::Usage,
                format!("on {address} the token would cross a network in clear; {remedy}"),
            ));
        }
        Ok(Self { port: Port::bind(address).await?, hosts, token })
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}{PATH}", self.port.address)
    }

    pub(crate) async fn serve(self, link: Link) -> Infallible {
        let own = self.port.address.ip().is_loopback().then(|| self.port.address.ip().to_string());
        let config = StreamableHttpServerConfig::default()
            .with_allowed_hosts(LOOPBACK.map(String::from).into_iter().chain(own).chain(self.hosts))
            .with_allowed_origins(LOOPBACK.map(|host| format!("http://{host}:*")))
            .with_max_request_body_bytes(MAX_MESSAGE_BYTES);
        let mut sessions = LocalSessionManager::default();
        sessions.session_config.keep_alive = Some(IDLE_SESSION_TIME);
        let (sessions, link) = (Table::new(sessions), Arc::new(link));
        let bridge = move || Ok(Bridge::new(link.clone(), Sessions::Many));
        let service = StreamableHttpService::new(bridge, sessions.manager.clone(), config);
        let endpoint = Arc::new(Endpoint { token: self.token, sessions, service });
        self.port.serve(move |request| endpoint.clone().answer(request)).await
    }
}

type Answer = http::Result<Response<BoxBody<Bytes, Infallible>>>;

impl Endpoint {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Answer {
        let text = |text: &'static str| Full::from(text).boxed();
        if !self.token.is_carried_by(&request) {
            let refusal = Response::builder().status(StatusCode::UNAUTHORIZED).header(WWW_AUTHENTICATE, "Bearer");
            return refusal.body(text("send the bridge's token as `Authorization: Bearer`\n"));
        }
        if request.uri().path().trim_end_matches('/') != PATH {
            return Response::builder().status(StatusCode::NOT_FOUND).body(text("the endpoint is /mcp\n"));
        }
        let (head, body) = request.into_parts();
        let Some(body) = read(body).await else {
            return Response::builder().status(StatusCode::REQUEST_TIMEOUT).body(text("the body did not arrive\n"));
        };
        let (id, is_opening, is_call) = match (head.method == Method::POST).then(|| body.parse()) {
            Some(Err(rejected)) => return reject(rejected),
            Some(Ok(ClientJsonRpcMessage::Request(request))) => (
                Some(request.id),
                matches!(request.request, ClientRequest::InitializeRequest(_)),
                matches!(request.request, ClientRequest::CallToolRequest(_) | ClientRequest::SubscribeRequest(_)),
            ),
            _ => (None, false, false),
        };
        let request = Request::from_parts(head, Full::new(Bytes::copy_from_slice(body.bytes())));
        drop(body);

        let (response, in_use) = match (session_of(request.headers()), id) {
            (Some(session), id) => {
                let mut in_use = self.sessions.enter(session, is_call).await;
                if let (Some(in_use), Some(id)) = (&mut in_use, id)
                    && !in_use.claim(&id).await
                {
                    return as_json(StatusCode::BAD_REQUEST, json!(id_in_use(id)));
                }
                (self.service.handle(request).await, in_use)
            }
            (None, Some(id)) if is_opening => {
                let Some(_room) = self.sessions.make_room().await else {
                    let error = ErrorData::internal_error("every session is in use; end one with DELETE", None);
                    return as_json(
                        StatusCode::SERVICE_UNAVAILABLE,
                        json!(ServerJsonRpcMessage::error(error, Some(id))),
                    );
                };
                let response = self.service.handle(request).await;
                let in_use = self.sessions.enter(session_of(response.headers()).unwrap_or_default(), false).await;
                (response, in_use)
            }
            (None, _) => (self.service.handle(request).await, None),
        };
        let keeps_in_use = move |frame| {
            let _ = &in_use;
            frame
        };
        Ok(response.map(|body| body.map_frame(keeps_in_use).boxed()))
    }
}

fn session_of(headers: &http::HeaderMap) -> Option<&str> {
    headers.get(SESSION_HEADER)?.to_str().ok()
}

/// Reads past the limit too, since a client that is still sending does not hear the answer.
async fn read(mut body: Incoming) -> Option<Arriving> {
    let mut message = Arriving::default();
    while let Some(frame) = tokio::time::timeout(READ_TIME, body.frame()).await.ok()? {
        message.extend(&frame.ok()?.into_data().unwrap_or_default());
    }
    Some(message)
}

fn reject(Rejected { answers, is_batch, is_too_long }: Rejected) -> Answer {
    let status = if is_too_long { StatusCode::PAYLOAD_TOO_LARGE } else { StatusCode::BAD_REQUEST };
    match &answers[..] {
        [] => Response::builder().status(status).body(BoxBody::default()),
        [answer] if !is_batch => as_json(status, json!(answer)),
        _ => as_json(status, json!(answers)),
    }
}

fn as_json(status: StatusCode, body: serde_json::Value) -> Answer {
    Response::builder()
        .status(status)
        .header(CONTENT_TYPE, "application/json")
        .body(Full::from(body.to_string()).boxed())
}
