//! A gateway between a tool and an upstream, in memory. The fuzz target uses it too.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, pending};
use http::{HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use strongroom_gateway::{
    Account, Actor, Entry, Gateway, Keyring, LeasedSecret, Note, Outgoing, Stream, Tenant, Uplink,
};
use strongroom_protocol::admission::ApprovalRequest;
use strongroom_protocol::deployment::{
    AuthScheme, Deployment, Http, HttpAuth, Kind, Origin, Program, Record, Root, Service, Upstream,
};
use strongroom_protocol::{Check, Failure, Secret, tls};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub(crate) const SECRET: &str = "correct-horse-battery-staple";
const HOST: &str = "api.test";

/// What the runtime and the upstream saw, in order.
pub(crate) type Steps = Arc<Mutex<Vec<String>>>;

pub(crate) struct Rig {
    pub(crate) service: Service,
    pub(crate) secret: &'static str,
    pub(crate) serves_a_call: bool,
    pub(crate) owner_approves: bool,
    pub(crate) broker_logs: bool,
}

pub(crate) fn https(scheme: AuthScheme) -> Service {
    let rules = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect();
    let auth = vec![HttpAuth { secret: "key".into(), scheme }];
    Service::Https(Http {
        auth,
        allow: rules(&["GET /open/**", "POST /open/**"]),
        ask: rules(&["POST /pay"]),
        ..Http::default()
    })
}

impl Default for Rig {
    fn default() -> Self {
        let service = https(AuthScheme::Bearer);
        Self { service, secret: SECRET, serves_a_call: true, owner_approves: true, broker_logs: true }
    }
}

struct Ledger {
    rig: Rig,
    actor: Arc<Actor>,
    steps: Steps,
}

impl Ledger {
    fn step(&self, step: String) {
        self.steps.lock().unwrap().push(step);
    }
}

impl Account for Ledger {
    fn actor(&self) -> Option<Arc<Actor>> {
        self.rig.serves_a_call.then(|| self.actor.clone())
    }

    fn closed(&self) -> BoxFuture<'_, ()> {
        pending().boxed()
    }

    fn approve(&self, request: ApprovalRequest) -> BoxFuture<'_, Result<(), Failure>> {
        self.step(format!("asked {} {}", request.url, String::from_utf8_lossy(&request.body)));
        async { self.rig.owner_approves.then_some(()).ok_or(Failure::refused(Check::ApprovalDenied, "no")) }.boxed()
    }

    fn record<'a>(&'a self, request: Outgoing<'a>) -> BoxFuture<'a, Result<Entry, Failure>> {
        Box::pin(async move {
            if !self.rig.broker_logs {
                return Err(Failure::unavailable(Check::Record, "no broker"));
            }
            let kind = if request.may_write { "write" } else { "read" };
            self.step(format!("recorded {kind} {} {}", request.method, request.path));
            Ok(Box::new(|_| {}) as Entry)
        })
    }

    fn note(&self, note: Note<'_>) {
        self.step(match note {
            Note::Denied { check, .. } => format!("denied {check}"),
            Note::Masked(_) => "masked".into(),
            Note::Fatal(failure) => format!("fatal {}", failure.check),
        });
    }
}

/// Answers each request with its own credential headers, as a careless API would.
async fn upstream(stream: tokio::io::DuplexStream, acceptor: TlsAcceptor, steps: Steps) {
    let answer = async |request: Request<Incoming>| {
        let (head, body) = request.into_parts();
        let values = ["authorization", "x-key"].iter().flat_map(|name| head.headers.get_all(*name));
        let credentials = Vec::from_iter(values.map(|value| String::from_utf8_lossy(value.as_bytes()))).join(",");
        steps.lock().unwrap().push(format!("sent {} {} {credentials}", head.method, head.uri));
        let _ = body.collect().await;
        let mut response = Response::new(Full::new(Bytes::from(credentials)));
        let imposed = (head.uri == "/open/packed").then(|| HeaderValue::from_static("gzip"));
        if let Some(coding) = imposed.or_else(|| head.headers.get("grpc-accept-encoding").cloned()) {
            response.headers_mut().insert("grpc-encoding", coding);
        }
        Ok::<_, Infallible>(response)
    };
    let Ok(stream) = acceptor.accept(stream).await else { return };
    let service = hyper::service::service_fn(answer);
    let _ = hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
}

fn deployment(service: Service, root: &[u8]) -> Deployment {
    let origin = Origin { host: HOST.into(), port: 443 };
    let upstream = Upstream {
        origin,
        dial: None,
        roots: Some(vec![root.into()]),
        service,
        record: Record::Before,
        labels: Default::default(),
    };
    let program = Program { uses: ["api".into()].into(), ..Program::new(Kind::command(Vec::new()), Root::Host) };
    Deployment {
        version: 1,
        name: "test".into(),
        broker_addresses: Vec::new(),
        broker_keys: Vec::new(),
        public_roots: Vec::new(),
        upstreams: [("api".into(), upstream)].into(),
        token_endpoints: [].into(),
        programs: [("tool".into(), program)].into(),
        tools: [].into(),
        ..Deployment::default()
    }
}

impl Rig {
    /// Sends these bytes as a tool would, and returns its answer and the steps that were taken.
    pub(crate) fn exchange(self, request: &[u8]) -> (String, Vec<String>) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let steps = Steps::default();
        let answer = runtime.block_on(async {
            let mut tool = self.connect(steps.clone()).await;
            let mut answer = Vec::new();
            let talk = async {
                let _ = tool.write_all(request).await;
                let _ = tool.flush().await;
                while matches!(tool.read_buf(&mut answer).await, Ok(1..)) {}
            };
            // Nothing waits on the outside world, so after this many turns nothing more will happen.
            let quiet = async {
                for _ in 0..2000 {
                    tokio::task::yield_now().await;
                }
            };
            tokio::select! {
                () = talk => {}
                () = quiet => {}
            }
            answer
        });
        (String::from_utf8_lossy(&answer).into(), steps.lock().unwrap().clone())
    }

    async fn connect(self, steps: Steps) -> Stream {
        let server = rcgen::generate_simple_self_signed([HOST.to_owned()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(server.signing_key.serialize_der());
        let config = rustls::ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions();
        let config =
            config.unwrap().with_no_client_auth().with_single_cert(vec![server.cert.der().clone()], key.into());
        let (acceptor, seen) = (TlsAcceptor::from(Arc::new(config.unwrap())), steps.clone());
        let connect = move |_, _| {
            let (near, far) = tokio::io::duplex(1 << 16);
            seen.lock().unwrap().push("dialled".into());
            tokio::spawn(upstream(far, acceptor.clone(), seen.clone()));
            async { Ok(Box::new(near) as Stream) }.boxed()
        };
        let uplink = Uplink { connect: Arc::new(connect), clock: Arc::new(rustls::time_provider::DefaultTimeProvider) };
        let deployment = Arc::new(deployment(self.service.clone(), server.cert.der()));
        let gateway = Gateway::new(deployment.clone(), &uplink).unwrap();

        let secret = LeasedSecret::new(Secret::new(self.secret.into()));
        let keyring = Keyring::new([("key".into(), secret.into())].into(), &["key"].into()).into();
        let actor = Arc::new(Actor { caller: "agent".into(), program: "tool".into(), deployment, keyring });
        let routes = gateway.routes(actor.grants());
        let speaks_tls = self.service.http().is_some();
        let ledger = Arc::new(Ledger { rig: self, actor, steps });
        let (near, far) = tokio::io::duplex(1 << 20);
        let handler = routes.handler(&Origin { host: HOST.into(), port: 443 }, &Tenant::new(move || ledger.clone()));
        tokio::spawn(handler.unwrap()(Box::new(far)));
        if !speaks_tls {
            return Box::new(near);
        }
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(gateway.authority().as_bytes()).unwrap()).unwrap();
        let config = rustls::ClientConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions();
        let connector =
            TlsConnector::from(Arc::new(config.unwrap().with_root_certificates(roots).with_no_client_auth()));
        Box::new(connector.connect(HOST.try_into().unwrap(), near).await.unwrap())
    }
}

/// Whatever a tool sends, it never sees the secret, and nothing leaves unless it is allowed and on the record.
pub(crate) fn holds_for_any_bytes(request: &[u8]) {
    if request.windows(SECRET.len()).any(|bytes| bytes == SECRET.as_bytes()) {
        return;
    }
    let (answer, steps) = Rig { owner_approves: false, ..Rig::default() }.exchange(request);
    assert!(!answer.contains(SECRET), "{answer}");
    let mut recorded = None;
    for step in &steps {
        match Vec::from_iter(step.split(' '))[..] {
            ["recorded", _, method, path] => recorded = Some((method, path)),
            ["sent", method, target, ..] => {
                let path = target.split('?').next().unwrap();
                assert_eq!(recorded.take(), Some((method, path)), "{steps:?}");
                let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
                let is_open = decoded.split('/').nth(1) == Some("open") && !decoded.split('/').any(|part| part == "..");
                assert!(is_open && ["GET", "HEAD", "POST"].contains(&method), "{steps:?}");
            }
            _ => {}
        }
    }
}
