//! The emulated stack that `call` and `up` start: a broker, a launcher and an enclave, each a process of its own.
//! It goes through the production steps: build, push, launch, attest.

pub mod broker;
mod child;
mod enclave;
mod follower;
pub mod host;
pub mod minting;
mod running;
pub mod volumes;

use strongroom_client::Connection;
use strongroom_emulator::Fault;
use strongroom_host::Event;
use strongroom_protocol::boot::Mode;
use strongroom_protocol::{Check, Failure};

use crate::owner::push;
use crate::owner::secrets::{self, Values};
use crate::project::{Project, Role};
use broker::LocalBroker;
use enclave::{Build, Enclave};
pub use follower::Follower;
use host::LocalHost;
pub use running::{Claim, Running, Visit};

/// Every process of it ends when this is dropped, or when this process dies.
pub struct Stack {
    pub connection: Connection,
    broker: LocalBroker,
    enclave: Enclave,
}

impl Stack {
    /// Returns once the enclave is admitted. A refusal comes with all that the broker found.
    pub async fn start(project: &Project, mode: Mode, fault: Option<Fault>) -> Result<Self, Failure> {
        Self::start_with(project, mode, fault, None).await
    }

    /// A stack that its owner can reach comes with the secrets that are `known`, and adds those that it reads.
    async fn start_with(
        project: &Project,
        mode: Mode,
        fault: Option<Fault>,
        mut known: Option<&mut Values>,
    ) -> Result<Self, Failure> {
        if !mode.is_emulated() {
            let message =
                "a local stack is emulated; for hardware, `build`, `push` and `launch`, then pass --connect and --key";
            return Err(Failure::usage(Check::Usage, message));
        }
        match Self::start_once(project, mode, fault, known.as_deref_mut()).await {
            Err(failure) if strongroom_image::mended_after(&failure) => {
                Self::start_once(project, mode, fault, known).await
            }
            started => started,
        }
    }

    async fn start_once(
        project: &Project,
        mode: Mode,
        fault: Option<Fault>,
        known: Option<&mut Values>,
    ) -> Result<Self, Failure> {
        let (host, broker) = (LocalHost::spawn()?, LocalBroker::start(project).await?);
        let build = Build::of(project, mode)?;
        let is_attended = known.is_some();
        let mut push = prepare(project, &build, known.unwrap_or(&mut Values::new())).await?;
        if !is_attended {
            push.terms.approval_timeout_ms = 0;
        }
        broker.send(push).await?;
        let enclave = Enclave::launch(host, build, &broker, fault).await?;
        Ok(Self { connection: connection(project, &enclave)?, broker, enclave })
    }

    pub fn broker(&self) -> &LocalBroker {
        &self.broker
    }

    /// The layers that this machine cannot give.
    pub fn notes(&self) -> &[String] {
        &self.enclave.notes
    }

    /// An error means that the broker or the launcher has ended, and the stack with it. Cancel-safe.
    pub async fn next_event(&mut self) -> Result<Event, Failure> {
        self.enclave.next_event(&self.broker).await
    }

    /// Returns when its processes have gone. Fails if receipts were lost.
    pub async fn stop(self) -> Result<(), Failure> {
        let stopped = self.enclave.stop().await;
        self.broker.stop().await;
        stopped
    }
}

/// A push of the build. It reads the secrets that are not `known`, and adds them.
async fn prepare(
    project: &Project,
    build: &Build,
    known: &mut Values,
) -> Result<strongroom_client::owner::Push, Failure> {
    let (pushed, _) = push::read_build(&project.manifest, build.path())?;
    let prepared = push::prepare_with(&project.manifest, Some(pushed), Default::default(), known).await?;
    let values = secrets::of(&prepared);
    secrets::refuse_in_build(&project.manifest, build.path(), &values)?;
    known.extend(values);
    Ok(prepared)
}

fn connection(project: &Project, enclave: &Enclave) -> Result<Connection, Failure> {
    let reference = &enclave.build.reference;
    Ok(Connection {
        version: Connection::VERSION,
        addresses: vec![enclave.address.clone()],
        broker_keys: vec![project.local_key(Role::Broker)?.public()],
        name: reference.name.clone(),
        mode: reference.mode,
        digest: Some(reference.deployment_digest),
    })
}
