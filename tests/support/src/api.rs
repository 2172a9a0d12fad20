//! A mock HTTPS API on loopback, under a CA of its own, that records every request.

use std::convert::Infallible;
use std::io::Write;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::{HeaderMap, Request};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::TlsAcceptor;

pub type Response = http::Response<UnsyncBoxBody<Bytes, Infallible>>;
type Routes = dyn Fn(&Seen) -> Response + Send + Sync;

/// A request as the API saw it.
#[derive(Clone, Debug)]
pub struct Seen {
    /// Connections are numbered as they arrive.
    pub connection: usize,
    pub method: String,
    /// The path and query.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Seen {
    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }

    /// All values of a header, joined by commas.
    pub fn header(&self, name: &str) -> String {
        self.headers
            .get_all(name)
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()))
            .collect::<Vec<_>>()
            .join(",")
    }
}

pub struct Api {
    pub address: SocketAddr,
    /// PEM.
    pub ca: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    _runtime: tokio::runtime::Runtime,
}

impl Api {
    /// Answers as [`usual`] does, with a certificate for `hosts`.
    pub fn start(hosts: &[&str]) -> Self {
        Self::with_routes(hosts, usual)
    }

    pub fn with_routes(hosts: &[&str], routes: impl Fn(&Seen) -> Response + Send + Sync + 'static) -> Self {
        let (ca, acceptor) = identity(hosts);
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (address, seen) = (listener.local_addr().unwrap(), Arc::default());
        runtime.spawn(serve(listener, acceptor, Arc::new(routes), Arc::clone(&seen)));
        Self { address, ca, seen, _runtime: runtime }
    }

    /// The requests so far whose target has `mark` in it.
    pub fn seen(&self, mark: &str) -> Vec<Seen> {
        self.seen.lock().unwrap().iter().filter(|seen| seen.target.contains(mark)).cloned().collect()
    }
}

pub(crate) fn identity(hosts: &[&str]) -> (String, TlsAcceptor) {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Mock API authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new(hosts.iter().map(|host| host.to_string()).collect::<Vec<_>>()).unwrap();
    let chain = vec![params.signed_by(&key, &ca).unwrap().into()];
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into());
    (ca.pem(), Arc::new(config.unwrap()).into())
}

async fn serve(
    listener: std::net::TcpListener,
    acceptor: TlsAcceptor,
    routes: Arc<Routes>,
    log: Arc<Mutex<Vec<Seen>>>,
) {
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    for connection in 0.. {
        let (stream, _) = listener.accept().await.unwrap();
        stream.set_nodelay(true).unwrap();
        let (accepting, routes, log) = (acceptor.accept(stream), routes.clone(), log.clone());
        tokio::spawn(async move {
            let service = hyper::service::service_fn(|request: Request<Incoming>| async {
                let (head, body) = request.into_parts();
                let (method, target, body) =
                    (head.method.to_string(), head.uri.to_string(), body.collect().await?.to_bytes());
                let seen = Seen { connection, method, target, headers: head.headers, body };
                log.lock().unwrap().push(seen.clone());
                Ok::<_, hyper::Error>(routes(&seen))
            });
            hyper::server::conn::http1::Builder::new()
                .serve_connection(TokioIo::new(accepting.await.ok()?), service)
                .await
                .ok()
        });
    }
}

pub fn respond(status: u16, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Response {
    let head =
        headers.iter().fold(http::Response::builder().status(status), |head, (name, value)| head.header(*name, *value));
    head.body(Full::new(body.into()).boxed_unsync()).unwrap()
}

pub fn streamed(chunks: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    http::Response::new(StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk)))).boxed_unsync())
}

/// The mebibyte that `/mebibytes/N` repeats. It has every byte value, and no short period.
pub fn mebibyte() -> Bytes {
    (0..1u32 << 18).flat_map(|word| word.wrapping_mul(0x9e37_79b9).to_be_bytes()).collect()
}

/// By the path's first segment:
///
/// | Segment | Answer |
/// |---|---|
/// | `echo` | the `Authorization` header, in the body and in `x-echo` |
/// | `drip` | the same, a byte to a chunk |
/// | `gzip`, `brotli` | the same, compressed, or said to be |
/// | `body` | the request's body |
/// | `redirect` | 302 to the query |
/// | `mebibytes/N` | N times [`mebibyte`] |
/// | `endless` | one line, and then nothing for ever |
/// | any other | `ok` |
pub fn usual(request: &Seen) -> Response {
    let credential = request.header("authorization");
    let mut segments = request.path().split('/').skip(1);
    match segments.next().unwrap_or_default() {
        "echo" => respond(200, &[("x-echo", &credential)], credential.clone()),
        "drip" => streamed(stream::iter(credential.into_bytes()).then(|byte| async move {
            tokio::time::sleep(Duration::from_millis(2)).await;
            vec![byte].into()
        })),
        "gzip" => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            encoder.write_all(credential.as_bytes()).unwrap();
            respond(200, &[("content-encoding", "gzip")], encoder.finish().unwrap())
        }
        "brotli" => respond(200, &[("content-encoding", "br")], credential),
        "body" => respond(200, &[], request.body.clone()),
        "redirect" => respond(302, &[("location", request.target.split_once('?').unwrap().1)], ""),
        "mebibytes" => streamed(stream::repeat(mebibyte()).take(segments.next().unwrap().parse().unwrap())),
        "endless" => streamed(stream::iter(["first\n".into()]).chain(stream::pending())),
        _ => respond(200, &[], "ok"),
    }
}
