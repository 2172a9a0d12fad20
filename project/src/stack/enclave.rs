//! One build of the local stack, and the launcher that runs it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use strongroom_emulator::Fault;
use strongroom_host::Event;
use strongroom_local::files;
use strongroom_protocol::boot::{Mode, Reference};
use strongroom_protocol::relay::GuestStatus;
use strongroom_protocol::{Check, Digest, Failure, FailureKind};
use tempfile::TempDir;
use tokio_util::task::TaskTracker;

use super::broker::LocalBroker;
use super::host::{LocalHost, News, Orders};
use super::{child, volumes};
use crate::project::{BuildOptions, Project};

const PREFIX: &str = "run-";

/// A build in a folder of its own, which goes when this is dropped.
pub(super) struct Build {
    pub(super) reference: Reference,
    /// Of the manifest's text.
    pub(super) manifest: Digest,
    /// Where the project's lasting volumes are stored.
    volumes: PathBuf,
    folder: TempDir,
    /// Tells the folder from those that killed commands have left.
    _lock: File,
}

impl Build {
    pub(super) fn of(project: &Project, mode: Mode) -> Result<Arc<Self>, Failure> {
        strongroom_image::sweep(&project.state, PREFIX);
        let made = TempDir::with_prefix_in(PREFIX, &project.state).and_then(|folder| {
            let lock = File::open(folder.path())?;
            lock.lock().map(|()| (folder, lock))
        });
        let (folder, _lock) = made.map_err(|error| files::unwritable(&project.state, error))?;
        let reference = project.build(mode, folder.path(), BuildOptions { local_stack: true, locked: false })?;
        Ok(Self {
            reference,
            manifest: project.manifest.digest,
            volumes: volumes::blocks_folder(project),
            folder,
            _lock,
        }
        .into())
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }
}

pub(super) struct Enclave {
    pub(super) build: Arc<Build>,
    /// Where callers reach it.
    pub(super) address: String,
    /// The layers that this machine cannot give.
    pub(super) notes: Vec<String>,
    /// Has a token for each command that is using it.
    pub(super) visits: TaskTracker,
    host: LocalHost,
}

impl Enclave {
    /// Returns once the enclave is admitted. A refusal comes with all that the broker found.
    pub(super) async fn launch(
        host: LocalHost,
        build: Arc<Build>,
        broker: &LocalBroker,
        fault: Option<Fault>,
    ) -> Result<Self, Failure> {
        let fault = fault.map(|fault| fault.to_string());
        let (folder, volumes) = (build.path().into(), build.volumes.clone());
        let orders = Orders { folder, volumes, broker: broker.admission_address(), fault };
        let mut enclave = Self { build, address: String::new(), notes: Vec::new(), visits: TaskTracker::new(), host };
        match enclave.admitted(&orders, broker).await {
            Ok(()) => Ok(enclave),
            Err(failure) => {
                // It has served no call, so it has no receipt to lose.
                let _ = enclave.stop().await;
                Err(failure)
            }
        }
    }

    async fn admitted(&mut self, orders: &Orders, broker: &LocalBroker) -> Result<(), Failure> {
        self.host.launch(orders).await?;
        loop {
            match self.next_event(broker).await? {
                Event::Status(GuestStatus::Ready { notes, .. }) => {
                    self.notes = notes;
                    return Ok(());
                }
                Event::Status(GuestStatus::Waiting(failure)) if failure.kind == FailureKind::Refused => {
                    return Err(broker.explain_refusal().await.unwrap_or(failure));
                }
                Event::Status(GuestStatus::Waiting(failure)) | Event::Restarting { cause: failure, .. } => {
                    return Err(failure);
                }
                Event::Status(_) => {}
            }
        }
    }

    /// An error means that the broker or the launcher has ended. Cancel-safe.
    pub(super) async fn next_event(&mut self, broker: &LocalBroker) -> Result<Event, Failure> {
        loop {
            tokio::select! {
                () = broker.exited() => return Err(child::failed(Check::Broker, "it has ended")),
                news = self.host.news() => match news? {
                    News::Listening(address) => self.address = address.to_string(),
                    News::Event(event) => return Ok(event),
                },
            }
        }
    }

    /// Fails if receipts were lost.
    pub(super) async fn stop(self) -> Result<(), Failure> {
        self.host.stop().await
    }
}
