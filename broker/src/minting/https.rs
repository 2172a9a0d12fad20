//! One request to a token service or its metadata. It takes no proxy from the environment, follows no redirect, and is never sent twice.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::HeaderMap;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, USER_AGENT};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use strongroom_protocol::minting::Endpoint;
use strongroom_protocol::tls::Trust;
use strongroom_protocol::{Blob, Check, Failure, tls};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use url::{Position, Url};
use zeroize::Zeroizing;

use super::reach::{self, Network, Reach, Target};

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// For each of a name's addresses but the last, so that a dead one leaves time for the others.
const ADDRESS_TIME: Duration = Duration::from_secs(3);
/// Long, as giving up on a refresh may cost the login.
pub(super) const ANSWER_TIME: Duration = Duration::from_secs(30);
const MAX_HEAD_BYTES: usize = 64 << 10;
/// GitHub describes each repository that a token is for.
const MAX_BODY_BYTES: usize = 4 << 20;

static MOZILLA: LazyLock<Arc<Trust>> = LazyLock::new(|| Trust::public(&Vec::from_iter(mozilla_roots())));

fn mozilla_roots() -> impl Iterator<Item = Blob> {
    webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|der| der[..].into())
}

pub(super) fn mozilla_and(ca: &[Blob]) -> Arc<Trust> {
    if ca.is_empty() { MOZILLA.clone() } else { Trust::named(&Vec::from_iter(mozilla_roots().chain(ca.to_vec()))) }
}

pub(super) enum Request {
    Get { accept: &'static str },
    Post(Post),
}

pub(super) struct Post {
    pub(super) content_type: &'static str,
    pub(super) accept: &'static str,
    pub(super) authorization: Option<Zeroizing<String>>,
    pub(super) body: Zeroizing<String>,
}

pub(super) struct Answer {
    pub(super) status: u16,
    pub(super) body: Zeroizing<Vec<u8>>,
}

/// How a URL is reached.
pub(super) struct Route {
    pub(super) target: Target,
    pub(super) trust: Arc<Trust>,
    /// Narrows what the configuration allows.
    pub(super) only: &'static [Network],
    /// What is asked for, to say in errors.
    pub(super) wanted: &'static str,
}

impl Route {
    pub(super) fn to(endpoint: &Endpoint, reach: &Reach) -> Result<Self, Failure> {
        let trust = if endpoint.ca.is_empty() { MOZILLA.clone() } else { Trust::named(&endpoint.ca) };
        Ok(Self { target: reach.target(endpoint)?, trust, only: &[Network::Any], wanted: "token" })
    }

    fn is_plain(&self) -> bool {
        self.target.url.scheme() == "http"
    }

    fn failed(&self, cause: impl ToString) -> Failure {
        gave_no(self.wanted, self.target.url.as_str(), cause)
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// To an address that the configuration allows, with verified TLS unless that is on loopback. Nothing has been sent on it.
pub(crate) struct Connection {
    route: Route,
    stream: Box<dyn Stream>,
}

pub(super) fn failed(url: &str, cause: impl ToString) -> Failure {
    gave_no("token", url, cause)
}

fn gave_no(wanted: &str, url: &str, cause: impl ToString) -> Failure {
    Failure::unavailable(Check::Mint, format!("{url} gave no {wanted}: {}", cause.to_string()))
}

impl Connection {
    pub(super) async fn open(endpoint: &Endpoint, reach: &Reach) -> Result<Self, Failure> {
        Self::follow(Route::to(endpoint, reach)?, reach).await
    }

    pub(super) async fn follow(route: Route, reach: &Reach) -> Result<Self, Failure> {
        let opening = async {
            let stream = dial(&route, reach).await?;
            handshake(&route, stream).await.map_err(|cause| route.failed(format!("TLS fails: {cause}")))
        };
        let stream =
            timeout(CONNECT_TIME, opening).await.map_err(|_| route.failed("it cannot be reached in time"))??;
        Ok(Self { route, stream })
    }

    pub(super) async fn post(self, post: Post) -> Result<Answer, Failure> {
        self.send(Request::Post(post), Some(MAX_BODY_BYTES)).await.map(|(_, answer)| answer)
    }

    /// Without `max_body`, only the head is read.
    pub(super) async fn send(self, request: Request, max_body: Option<usize>) -> Result<(HeaderMap, Answer), Failure> {
        let Self { route, stream } = self;
        match timeout(ANSWER_TIME, exchange(&route.target.url, stream, request, max_body)).await {
            Ok(answer) => answer.map_err(|cause| route.failed(cause)),
            Err(_) => Err(route.failed(format!("it did not answer in {ANSWER_TIME:?}"))),
        }
    }
}

type Cause = Box<dyn std::error::Error + Send + Sync>;

async fn exchange(
    url: &Url,
    stream: Box<dyn Stream>,
    request: Request,
    max_body: Option<usize>,
) -> Result<(HeaderMap, Answer), Cause> {
    let head = hyper::Request::get(&url[Position::BeforePath..Position::AfterQuery])
        .header(HOST, &url[Position::BeforeHost..Position::AfterPort])
        .header(USER_AGENT, concat!("strongroom/", env!("CARGO_PKG_VERSION")));
    let request = match request {
        Request::Get { accept } => head.header(ACCEPT, accept).body(Full::default())?,
        Request::Post(post) => {
            let mut head = head.method("POST").header(ACCEPT, post.accept).header(CONTENT_TYPE, post.content_type);
            if let Some(authorization) = &post.authorization {
                head = head.header(AUTHORIZATION, authorization.as_str());
            }
            head.body(Full::new(Bytes::from_owner(post.body)))?
        }
    };
    let mut http = hyper::client::conn::http1::Builder::new();
    let (mut sender, connection) = http.max_buf_size(MAX_HEAD_BYTES).handshake(TokioIo::new(stream)).await?;
    let answer = async {
        let (head, mut incoming) = sender.send_request(request).await?.into_parts();
        let mut body = Zeroizing::new(Vec::with_capacity(16 << 10));
        while let Some(limit) = max_body
            && let Some(frame) = incoming.frame().await
        {
            body.extend(frame?.into_data().unwrap_or_default());
            if body.len() > limit {
                return Err(format!("its answer is longer than {limit} bytes").into());
            }
        }
        Ok((head.headers, Answer { status: head.status.as_u16(), body }))
    };
    tokio::select! {
        answer = answer => answer,
        // Its errors reach `answer` too.
        never = async { drop(connection.await); std::future::pending().await } => never,
    }
}

/// The name is looked up once, and only the addresses that were judged are dialled.
async fn dial(route: &Route, reach: &Reach) -> Result<TcpStream, Failure> {
    let Target { dialled, port, .. } = &route.target;
    let unreachable = |cause| route.failed(format!("it cannot be reached: {cause}"));
    let mut addresses = match reach::literal(dialled) {
        Some(address) => vec![SocketAddr::new(address, *port)],
        None => lookup_host((dialled.to_string(), *port)).await.map_err(unreachable)?.collect(),
    };
    let only = if route.is_plain() { &[Network::Loopback] } else { route.only };
    addresses.retain(|address| only.iter().any(|network| network.contains(address.ip())));
    if addresses.is_empty() {
        let remedy = "if it is your provider, name it as `issuer`";
        let message = format!("{dialled} is outside the networks that metadata may lead to; {remedy}");
        return Err(Failure::refused(Check::MintAddress, message));
    }
    addresses.retain(|address| reach.allows(address.ip()));
    let (last, earlier) = addresses.split_last().ok_or_else(|| reach::outside(dialled))?;
    for address in earlier {
        if let Ok(Ok(stream)) = timeout(ADDRESS_TIME, TcpStream::connect(address)).await {
            return Ok(stream);
        }
    }
    TcpStream::connect(last).await.map_err(unreachable)
}

async fn handshake(route: &Route, stream: TcpStream) -> Result<Box<dyn Stream>, Cause> {
    stream.set_nodelay(true)?;
    if route.is_plain() {
        return Ok(Box::new(stream));
    }
    let config = ClientConfig::builder_with_provider(tls::provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(route.trust.clone())
        .with_no_client_auth();
    let host = route.target.url.host_str().unwrap_or_default();
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())?;
    Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(name, stream).await?))
}
