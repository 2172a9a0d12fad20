//! Starts or reaches a server, and turns its transport into JSON-RPC messages, one to a line.

use strongroom_gateway::Keyring;
use strongroom_protocol::Failure;
use strongroom_sandbox::Stdio;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::factory::InstanceFactory;
use crate::instance::Instance;

pub(crate) struct Streams {
    pub(super) input: Box<dyn AsyncWrite + Send + Unpin>,
    pub(super) output: Box<dyn AsyncRead + Send + Unpin>,
    pub(super) log: Box<dyn AsyncRead + Send + Unpin>,
}

impl From<Stdio> for Streams {
    fn from(Stdio { stdin, stdout, stderr }: Stdio) -> Self {
        Self { input: Box::new(stdin), output: Box::new(stdout), log: Box::new(stderr) }
    }
}

pub(super) async fn start(factory: &InstanceFactory, keyring: &Keyring) -> Result<(Instance, Streams), Failure> {
    let mut instance = Instance::open(factory).await?;
    let stdio = instance.start(keyring).await?;
    Ok((instance, stdio.into()))
}
