//! One POST to a token service. It takes no proxy from the environment, follows no redirect, and is never sent twice.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, USER_AGENT};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use strongroom_protocol::minting::Endpoint;
use strongroom_protocol::tls::Trust;
use strongroom_protocol::{Check, Failure, tls};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use url::{Position, Url};
use zeroize::Zeroizing;

use super::reach::{self, Reach, Target};

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// For each of a name's addresses but the last, so that a dead one leaves time for the others.
const ADDRESS_TIME: Duration = Duration::from_secs(3);
/// Long, as giving up on a refresh may cost the login.
pub(super) const ANSWER_TIME: Duration = Duration::from_secs(30);
const MAX_HEAD_BYTES: usize = 64 << 10;
/// GitHub describes each repository that a token is for.
const MAX_BODY_BYTES: usize = 4 << 20;

static MOZILLA: LazyLock<Arc<Trust>> = LazyLock::new(|| {
    Trust::public(&Vec::from_iter(webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|der| der[..].into())))
});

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

/// Verified TLS to an address that the configuration allows. Nothing has been sent on it.
pub(super) struct Connection {
    url: Url,
    stream: TlsStream<TcpStream>,
}

pub(super) fn failed(url: &str, cause: impl ToString) -> Failure {
    Failure::unavailable(Check::Mint, format!("{url} gave no token: {}", cause.to_string()))
}

impl Connection {
    pub(super) async fn open(endpoint: &Endpoint, reach: &Reach) -> Result<Self, Failure> {
        let target = reach.target(endpoint)?;
        let opening = async {
            let stream = dial(&target, reach).await?;
            handshake(endpoint, &target.url, stream)
                .await
                .map_err(|cause| failed(&endpoint.url, format!("TLS fails: {cause}")))
        };
        let stream = timeout(CONNECT_TIME, opening)
            .await
            .map_err(|_| failed(&endpoint.url, "it cannot be reached in time"))??;
        Ok(Self { url: target.url, stream })
    }

    pub(super) async fn post(self, post: Post) -> Result<Answer, Failure> {
        let url = self.url.to_string();
        match timeout(ANSWER_TIME, self.exchange(post)).await {
            Ok(answer) => answer.map_err(|cause| failed(&url, cause)),
            Err(_) => Err(failed(&url, format!("it did not answer in {ANSWER_TIME:?}"))),
        }
    }

    async fn exchange(self, post: Post) -> Result<Answer, Cause> {
        let mut request = hyper::Request::post(&self.url[Position::BeforePath..Position::AfterQuery])
            .header(HOST, &self.url[Position::BeforeHost..Position::AfterPort])
            .header(USER_AGENT, concat!("strongroom/", env!("CARGO_PKG_VERSION")))
            .header(ACCEPT, post.accept)
            .header(CONTENT_TYPE, post.content_type);
        if let Some(authorization) = &post.authorization {
            request = request.header(AUTHORIZATION, authorization.as_str());
        }
        let request = request.body(Full::new(Bytes::from_owner(post.body)))?;
        let mut http = hyper::client::conn::http1::Builder::new();
        let (mut sender, connection) = http.max_buf_size(MAX_HEAD_BYTES).handshake(TokioIo::new(self.stream)).await?;
        let answer = async {
            let mut response = sender.send_request(request).await?;
            let mut body = Zeroizing::new(Vec::with_capacity(16 << 10));
            while let Some(frame) = response.frame().await {
                body.extend(frame?.into_data().unwrap_or_default());
                if body.len() > MAX_BODY_BYTES {
                    return Err(format!("its answer is longer than {MAX_BODY_BYTES} bytes").into());
                }
            }
            Ok(Answer { status: response.status().as_u16(), body })
        };
        tokio::select! {
            answer = answer => answer,
            // Its errors reach `answer` too.
            never = async { drop(connection.await); std::future::pending().await } => never,
        }
    }
}

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// The name is looked up once, and only the addresses that were judged are dialled.
async fn dial(Target { url, dialled, port }: &Target, reach: &Reach) -> Result<TcpStream, Failure> {
    let unreachable = |cause| failed(url.as_str(), format!("it cannot be reached: {cause}"));
    let mut addresses = match reach::literal(dialled) {
        Some(address) => vec![SocketAddr::new(address, *port)],
        None => lookup_host((dialled.to_string(), *port)).await.map_err(unreachable)?.collect(),
    };
    addresses.retain(|address| reach.allows(address.ip()));
    let (last, earlier) = addresses.split_last().ok_or_else(|| reach::outside(dialled))?;
    for address in earlier {
        if let Ok(Ok(stream)) = timeout(ADDRESS_TIME, TcpStream::connect(address)).await {
            return Ok(stream);
        }
    }
    TcpStream::connect(last).await.map_err(unreachable)
}

async fn handshake(endpoint: &Endpoint, url: &Url, stream: TcpStream) -> Result<TlsStream<TcpStream>, Cause> {
    let trust = if endpoint.ca.is_empty() { MOZILLA.clone() } else { Trust::named(&endpoint.ca) };
    let config = ClientConfig::builder_with_provider(tls::provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(trust)
        .with_no_client_auth();
    let name = ServerName::try_from(url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned())?;
    stream.set_nodelay(true)?;
    Ok(TlsConnector::from(Arc::new(config)).connect(name, stream).await?)
}
