//! Starts or reaches a server, and turns its transport into JSON-RPC messages, one to a line.

use strongroom_gateway::Keyring;
use strongroom_protocol::Failure;
use strongroom_sandbox::Stdio;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;

use crate::factory::InstanceFactory;
use crate::instance::Instance;

pub(crate) struct Streams {
    pub(super) input: Box<dyn AsyncWrite + Send + Unpin>,
    pub(super) output: Box<dyn AsyncRead + Send + Unpin>,
    pub(super) log: Box<dyn AsyncRead + Send + Unpin>,
}

/// Why a request gets no answer, though the connection stays good.
pub(crate) enum Undelivered {
    Failed(Failure),
    /// The server had forgotten the session, so this `tools/call` has not run. A new session is open.
    NewSession,
}

impl Streams {
    /// By the request's number.
    pub(super) fn take_undelivered(&mut self) -> mpsc::UnboundedReceiver<(u64, Undelivered)> {
        mpsc::unbounded_channel().1
    }
}

impl From<Stdio> for Streams {
    fn from(Stdio { stdin, stdout, stderr }: Stdio) -> Self {
        Self { input: Box::new(stdin), output: Box::new(stdout), log: Box::new(stderr) }
    }
}

pub(crate) async fn start(factory: &InstanceFactory, keyring: &Keyring) -> Result<(Instance, Streams), Failure> {
    let mut instance = Instance::open(factory).await?;
    let stdio = instance.start(keyring).await?;
    Ok((instance, stdio.into()))
}
