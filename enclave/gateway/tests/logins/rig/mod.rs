//! A gateway between a tool and a database, in memory. The fuzz targets use it too.

pub(crate) mod mysql;
pub(crate) mod redis;

use std::io;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, pending};
use rustls::pki_types::PrivatePkcs8KeyDer;
use strongroom_gateway::{
    Account, Actor, Entry, Gateway, Keyring, LeasedSecret, Note, Outgoing, Stream, Tenant, Uplink,
};
use strongroom_protocol::admission::ApprovalRequest;
use strongroom_protocol::deployment::{Database, Deployment, Kind, Origin, Program, Record, Root, Service, Upstream};
use strongroom_protocol::{Check, Failure, Secret, tls};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio_rustls::TlsAcceptor;

pub(crate) const SECRET: &str = "correct-horse-battery-staple";
const HOST: &str = "db.test";

/// What the runtime and the server saw, in order.
#[derive(Clone, Default)]
pub(crate) struct Steps(Arc<Mutex<Vec<String>>>);

impl Steps {
    fn push(&self, step: impl ToString) {
        self.0.lock().unwrap().push(step.to_string());
    }
}

type Server = dyn Fn(DuplexStream, TlsAcceptor, Steps) -> BoxFuture<'static, io::Result<()>> + Send + Sync;

pub(crate) struct Rig {
    pub(crate) service: Service,
    pub(crate) server: Arc<Server>,
    pub(crate) secret: &'static str,
    pub(crate) serves_a_call: bool,
    pub(crate) broker_logs: bool,
    pub(crate) trusts_the_server: bool,
}

pub(crate) fn granted(database: &str) -> Database {
    Database { user: "app".into(), database: database.into(), secret: Some("key".into()), ..Database::default() }
}

pub(crate) fn has(bytes: &[u8], text: &str) -> bool {
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}

struct Runtime {
    rig: Rig,
    actor: Arc<Actor>,
    steps: Steps,
}

impl Account for Runtime {
    fn actor(&self) -> Option<Arc<Actor>> {
        self.rig.serves_a_call.then(|| self.actor.clone())
    }

    fn closed(&self) -> BoxFuture<'_, ()> {
        pending().boxed()
    }

    fn approve(&self, _: ApprovalRequest) -> BoxFuture<'_, Result<(), Failure>> {
        unreachable!("a login needs no approval")
    }

    fn record<'a>(&'a self, request: Outgoing<'a>) -> BoxFuture<'a, Result<Entry, Failure>> {
        Box::pin(async move {
            if request.may_write && !self.rig.broker_logs {
                return Err(Failure::unavailable(Check::Record, "no broker"));
            }
            self.steps.push(format!("{} {}", if request.may_write { "logged" } else { "listed" }, request.method));
            Ok(Box::new(|_| {}) as Entry)
        })
    }

    fn note(&self, note: Note<'_>) {
        self.steps.push(match note {
            Note::Denied { check, .. } => format!("denied {check}"),
            Note::Masked(_) => "masked".into(),
            Note::Fatal(failure) => format!("fatal {}", failure.check),
        });
    }
}

fn origin() -> Origin {
    Origin { host: HOST.into(), port: 1 }
}

fn deployment(service: Service, root: Option<&[u8]>) -> Deployment {
    let roots = root.map(|root| vec![root.into()]);
    let upstream =
        Upstream { origin: origin(), dial: None, roots, service, record: Record::Before, labels: Default::default() };
    let program = Program { uses: ["db".into()].into(), ..Program::new(Kind::command(Vec::new()), Root::Host) };
    Deployment {
        version: 1,
        name: "test".into(),
        broker_addresses: Vec::new(),
        broker_keys: Vec::new(),
        public_roots: Vec::new(),
        upstreams: [("db".into(), upstream)].into(),
        token_endpoints: [].into(),
        programs: [("tool".into(), program)].into(),
        tools: [].into(),
        ..Deployment::default()
    }
}

impl Rig {
    fn new(service: Service, server: Arc<Server>) -> Self {
        Self { service, server, secret: SECRET, serves_a_call: true, broker_logs: true, trusts_the_server: true }
    }

    /// Sends these bytes as a tool would, and returns its answer and the steps that were taken.
    pub(crate) fn exchange(self, request: &[u8]) -> (Vec<u8>, Vec<String>) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let (steps, mut answer) = (Steps::default(), Vec::new());
        runtime.block_on(async {
            let (mut from, mut to) = tokio::io::split(self.connect(steps.clone()));
            let listen = async { while matches!(from.read_buf(&mut answer).await, Ok(1..)) {} };
            // Nothing waits on the outside world, so after this many turns nothing more will happen.
            let talk = async {
                let _ = to.write_all(request).await;
                for _ in 0..2000 {
                    tokio::task::yield_now().await;
                }
            };
            tokio::select! {
                () = listen => {}
                () = talk => {}
            }
        });
        (answer, steps.0.lock().unwrap().clone())
    }

    fn connect(self, steps: Steps) -> DuplexStream {
        let identity = rcgen::generate_simple_self_signed([HOST.to_owned()]).unwrap();
        let (chain, key) =
            (vec![identity.cert.der().clone()], PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der()));
        let config = rustls::ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions();
        let config = config.unwrap().with_no_client_auth().with_single_cert(chain, key.into()).unwrap();
        let (acceptor, server, seen) = (TlsAcceptor::from(Arc::new(config)), self.server.clone(), steps.clone());
        let connect = move |_, _| {
            let (near, far) = tokio::io::duplex(1 << 16);
            seen.push("dialled");
            tokio::spawn(server(far, acceptor.clone(), seen.clone()));
            async { Ok(Box::new(near) as Stream) }.boxed()
        };
        let uplink = Uplink { connect: Arc::new(connect), clock: Arc::new(rustls::time_provider::DefaultTimeProvider) };
        let deployment =
            Arc::new(deployment(self.service.clone(), self.trusts_the_server.then_some(identity.cert.der())));
        let gateway = Gateway::new(deployment.clone(), &uplink).unwrap();

        let secret = LeasedSecret::new(Secret::new(self.secret.into()));
        let masked = self.service.sent_secrets().into_iter().collect();
        let keyring = Keyring::new([("key".into(), secret.into())].into(), &masked).into();
        let actor = Arc::new(Actor { caller: "agent".into(), program: "tool".into(), deployment, keyring });
        let routes = gateway.routes(actor.grants());
        let runtime = Arc::new(Runtime { rig: self, actor, steps });
        let (near, far) = tokio::io::duplex(1 << 20);
        tokio::spawn(routes.handler(&origin(), &Tenant::new(move || runtime.clone())).unwrap()(Box::new(far)));
        near
    }
}

/// Sends the bytes in two TLS records, which the gateway reads apart. The border falls inside the secret, if any.
async fn send_in_two(stream: &mut (impl AsyncWriteExt + Unpin), bytes: &[u8]) -> io::Result<()> {
    let (first, second) = bytes.split_at(bytes.len() / 2);
    for half in [first, second] {
        stream.write_all(half).await?;
        stream.flush().await?;
        tokio::task::yield_now().await;
    }
    Ok(())
}
