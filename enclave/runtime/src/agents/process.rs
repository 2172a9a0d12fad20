//! An agent's server in its sandbox. It is started, and found well, ahead of its first request.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, header};
use http_body_util::Full;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use strongroom_gateway::Scrubber;
use strongroom_protocol::boot::Mode;
use strongroom_protocol::deployment::{Agent, Program};
use strongroom_protocol::{Check, Failure};
use strongroom_sandbox::Stdio;
use tokio::time::{sleep, timeout};
use tokio_util::io::ReaderStream;
use tokio_util::task::AbortOnDropHandle;

use super::endpoint::Endpoint;
use crate::factory::InstanceFactory;
use crate::instance::{Instance, Port};
use crate::pool::Prepared;

const QUOTED_LOG_BYTES: usize = 2000;
/// More than is quoted, so that a secret that was cut in two lies before that.
const KEPT_LOG_BYTES: usize = 16 << 10;
const START_TIME: Duration = Duration::from_secs(60);
/// A guest's processor may be emulated.
const START_TIME_IN_A_GUEST: Duration = Duration::from_mins(5);
const FIRST_POLL: Duration = Duration::from_millis(2);
const LAST_POLL: Duration = Duration::from_millis(50);
const HEALTH_TIME: Duration = Duration::from_secs(5);

pub(super) struct Process {
    pub(super) instance: Instance,
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) settings: Agent,
    port: Port,
    log: Arc<Mutex<Vec<u8>>>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

/// One connection to the server, for one request. Dropping it closes that.
pub(super) struct Connection {
    pub(super) sender: SendRequest<Full<Bytes>>,
    _task: AbortOnDropHandle<hyper::Result<()>>,
}

pub(super) fn settings(program: &Program) -> &Agent {
    program.agent().expect("only agents are hosted")
}

impl Prepared for Process {
    async fn prepare(factory: &InstanceFactory) -> Result<Self, Failure> {
        let (keyring, settings) = (factory.keyring().await?, settings(factory.program()).clone());
        let mut instance = Instance::open(factory).await?;
        let (endpoint, log) = (Endpoint::new(factory), Arc::<Mutex<_>>::default());
        let serving = tokio::spawn(endpoint.clone().serve(instance.take_tools_listener()));
        let serving = AbortOnDropHandle::new(serving);
        let logging = AbortOnDropHandle::new(tokio::spawn(keep_last(instance.start(&keyring).await?, log.clone())));
        let port = instance.port(factory, settings.port);
        let this = Self { instance, endpoint, settings, port, log, _tasks: [serving, logging] };
        match this.started(factory).await {
            Ok(()) => Ok(this),
            Err(failure) => Err(this.with_log(failure, &keyring.scrubber).await),
        }
    }

    fn instance(&self) -> &Instance {
        &self.instance
    }
}

impl Process {
    async fn started(&self, factory: &InstanceFactory) -> Result<(), Failure> {
        let usual = if factory.services.settings.mode == Mode::Process { START_TIME } else { START_TIME_IN_A_GUEST };
        // It gives up before the pool does, so that the error can name the port and quote the server.
        let patience = usual.min(Duration::from_millis(factory.program().limits.time_ms).max(START_TIME / 2) * 9 / 10);
        let well = async {
            let mut pause = FIRST_POLL;
            while !self.is_well().await {
                sleep(pause).await;
                pause = (pause * 2).min(LAST_POLL);
            }
        };
        let late = |_| {
            let (name, Agent { port, health, .. }) = (&factory.name, &self.settings);
            let wanted = health.as_ref().map_or("listen".into(), |path| format!("answer GET {path} with 2xx"));
            let message = format!("agent `{name}` did not {wanted} at 127.0.0.1:{port} within {patience:?}; use $PORT");
            Failure::tool(Check::Agent, message)
        };
        tokio::select! {
            well = timeout(patience, well) => well.map_err(late),
            failure = self.instance.sandbox().failure() => Err(failure),
        }
    }

    pub(super) async fn is_well(&self) -> bool {
        let asked = async {
            let mut connection = self.connect().await?;
            let Some(path) = &self.settings.health else { return Some(true) };
            let request = Request::get(path).header(header::HOST, self.authority()).body(Full::default()).ok()?;
            Some(connection.sender.send_request(request).await.ok()?.status().is_success())
        };
        timeout(HEALTH_TIME, asked).await == Ok(Some(true))
    }

    pub(super) fn authority(&self) -> String {
        format!("127.0.0.1:{}", self.settings.port)
    }

    /// A new one each time. A request that meets a kept connection as the server closes it could not be sent again.
    pub(super) async fn connect(&self) -> Option<Connection> {
        let stream = self.port.connect().await.ok()?;
        stream.set_nodelay(true).ok()?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.ok()?;
        Some(Connection { sender, _task: AbortOnDropHandle::new(tokio::spawn(connection.with_upgrades())) })
    }

    /// A server that fails has usually said why.
    pub(super) async fn with_log(&self, failure: Failure, scrubber: &Scrubber) -> Failure {
        // Its last words may still be in the pipe.
        sleep(LAST_POLL).await;
        let log = scrubber.scrub_text(&String::from_utf8_lossy(&self.log.lock().expect("no panic holds a log")));
        let last = log[log.ceil_char_boundary(log.len().saturating_sub(QUOTED_LOG_BYTES))..].trim();
        let said = if last.is_empty() { String::new() } else { format!("; it wrote:\n{last}") };
        Failure { message: failure.message + &said, ..failure }
    }
}

/// Its input stays open, as some servers stop at the end of that.
async fn keep_last(Stdio { stdin: _open, stdout, stderr }: Stdio, log: Arc<Mutex<Vec<u8>>>) {
    let mut written = stream::select(ReaderStream::new(stdout), ReaderStream::new(stderr));
    while let Some(Ok(bytes)) = written.next().await {
        let mut log = log.lock().expect("no panic holds a log");
        log.extend_from_slice(&bytes);
        let surplus = log.len().saturating_sub(KEPT_LOG_BYTES);
        log.drain(..surplus);
    }
}
