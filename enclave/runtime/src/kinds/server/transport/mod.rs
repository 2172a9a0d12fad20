//! Starts or reaches a server, and turns its transport into JSON-RPC messages, one to a line.

mod events;
mod exchange;
mod link;
mod message;
mod mirror;
mod refusal;
mod relay;
mod route;
mod session;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use futures_util::stream::{self, StreamExt};
use strongroom_gateway::Keyring;
use strongroom_protocol::Failure;
use strongroom_protocol::deployment::{HttpEndpoint, Kind, Transport};
use strongroom_sandbox::Stdio;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio_util::io::{ReaderStream, StreamReader};

use crate::factory::InstanceFactory;
use crate::instance::{Instance, Purpose};
use link::Link;
use refusal::Subject;
pub(crate) use relay::Undelivered;
use route::{Listener, Route};

const BUFFER_BYTES: usize = 64 << 10;

pub(crate) struct Streams {
    pub(super) input: Box<dyn AsyncWrite + Send + Unpin>,
    pub(super) output: Box<dyn AsyncRead + Send + Unpin>,
    pub(super) log: Box<dyn AsyncRead + Send + Unpin>,
    /// Set when a session that the server had forgotten has been replaced.
    pub(super) renewed: Arc<AtomicBool>,
    undelivered: Option<mpsc::UnboundedReceiver<(u64, Undelivered)>>,
}

impl Streams {
    /// By the request's number.
    pub(super) fn take_undelivered(&mut self) -> mpsc::UnboundedReceiver<(u64, Undelivered)> {
        self.undelivered.take().unwrap_or_else(|| mpsc::unbounded_channel().1)
    }
}

impl From<Stdio> for Streams {
    fn from(Stdio { stdin, stdout, stderr }: Stdio) -> Self {
        Self {
            input: Box::new(stdin),
            output: Box::new(stdout),
            log: Box::new(stderr),
            renewed: Arc::default(),
            undelivered: None,
        }
    }
}

pub(crate) async fn start(factory: &InstanceFactory, keyring: &Keyring) -> Result<(Instance, Streams), Failure> {
    let Kind::Server(server) = &factory.program().kind else { unreachable!("only a server has a transport") };
    if let Transport::Remote { endpoint, login } = &server.transport {
        return reach(factory, endpoint, login.clone());
    }
    let mut instance = Instance::open(factory).await?;
    let stdio = instance.start(keyring).await?;
    let streams = match &server.transport {
        Transport::Listening { endpoint, port } => listening(factory, &instance, stdio, endpoint, *port),
        _ => stdio.into(),
    };
    Ok((instance, streams))
}

fn reach(
    factory: &InstanceFactory,
    endpoint: &HttpEndpoint,
    login: Option<String>,
) -> Result<(Instance, Streams), Failure> {
    let (instance, name) = (Instance::remote(factory), factory.name.clone());
    let route =
        Route::Gateway { work: instance.line(&name, Purpose::Work)?, upkeep: instance.line(&name, Purpose::Upkeep)? };
    let secrets = factory.services.deployment.secrets_of(factory.program()).into_iter().map(String::from).collect();
    let path = endpoint.target.split('?').next().unwrap_or_default();
    let subject = Subject { name, remote_url: Some(format!("https://{}{path}", endpoint.authority)), secrets, login };
    let hang_up = instance.hang_up();
    Ok((instance, over_http(factory, route, endpoint, subject, async move { drop(hang_up.ended().await) })))
}

fn listening(
    factory: &InstanceFactory,
    instance: &Instance,
    stdio: Stdio,
    endpoint: &HttpEndpoint,
    port: u16,
) -> Streams {
    // It gives up before the pool does, so that the error can name the port and quote the server.
    let patience = factory.start_time() * 9 / 10;
    let route = Route::Sandbox(Listener::new(instance.port(factory, port), port, patience));
    let subject = Subject { name: factory.name.clone(), remote_url: None, secrets: Vec::new(), login: None };
    let (Stdio { stdin, stdout, stderr }, sandbox) = (stdio, instance.sandbox().clone());
    let ended = async move {
        sandbox.ended().await;
        // Some servers stop at the end of their input, whichever transport they serve.
        drop(stdin);
    };
    let log = Box::new(StreamReader::new(stream::select(ReaderStream::new(stdout), ReaderStream::new(stderr))));
    Streams { log, ..over_http(factory, route, endpoint, subject, ended) }
}

/// The output closes when `ended` returns.
fn over_http(
    factory: &InstanceFactory,
    route: Route,
    endpoint: &HttpEndpoint,
    subject: Subject,
    ended: impl Future<Output = ()> + Send + 'static,
) -> Streams {
    let (input, lines) = tokio::io::duplex(BUFFER_BYTES);
    let ((to_client, mut from_server), (report, undelivered)) = (mpsc::channel(1), mpsc::unbounded_channel());
    let (closed, renewing, renewed, activity, state) = Default::default();
    let (endpoint, deployment) = (endpoint.clone(), factory.services.deployment.clone());
    let link =
        Arc::new(Link { route, endpoint, subject, deployment, to_client, closed, renewing, renewed, activity, state });
    let renewed = link.renewed.clone();
    let output = stream::poll_fn(move |context| from_server.poll_recv(context));
    let output = output.take_until(link.closed.clone().cancelled_owned()).map(io::Result::Ok).boxed();
    tokio::spawn(async move {
        tokio::select! {
            () = relay::run(&link, lines, &report) => {}
            () = ended => {}
        }
        link.closed.cancel();
        link.end_session().await;
    });
    let (input, output, log) = (Box::new(input), Box::new(StreamReader::new(output)), Box::new(tokio::io::empty()));
    Streams { input, output, log, renewed, undelivered: Some(undelivered) }
}
