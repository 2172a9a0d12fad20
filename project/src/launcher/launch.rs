use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::process::{Resource, Rlimit};
use strongroom_emulator::{Emulator, Fault};
use strongroom_host::{Boot, Drain, Place, Relay, Signer, Storage, Supervisor};
use strongroom_local::files;
use strongroom_protocol::boot::{Mode, Platform, Reference, files as names};
use strongroom_protocol::deployment::{Deployment, Keeping};
use strongroom_protocol::{Check, Failure, deployment};
use tokio::net::TcpListener;

use super::{azure, snp};

const RUNTIME: &str = "/proc/self/exe";

/// What is about to be launched, as it was read from the folder and as a fault has changed it.
pub struct Launch {
    pub folder: PathBuf,
    pub reference: Reference,
    pub(super) cmdline: String,
    pub(super) deployment: Vec<u8>,
    pub(super) fault: Option<Fault>,
    volumes: Option<Place>,
}

impl Launch {
    pub fn read(folder: &Path, fault: Option<Fault>) -> Result<Self, Failure> {
        let reference: Reference = files::read_versioned(&folder.join(names::REFERENCE), Reference::VERSION)?;
        let mut cmdline = snp::read_cmdline(&folder.join(names::CMDLINE))?;
        let mut deployment = files::read(&folder.join(names::DEPLOYMENT), deployment::MAX_BYTES)?;
        if let Some(fault) = fault {
            if !Fault::applicable(reference.mode, reference.platform, reference.tpm).contains(&fault) {
                let mode = reference.mode;
                let message = format!(
                    "fault `{fault}` does not apply here; `strongroom faults --mode {mode}` lists those that do"
                );
                return Err(Failure::usage(Check::Usage, message));
            }
            fault.tamper(&mut cmdline, &mut deployment);
        }
        Ok(Self { folder: folder.into(), reference, cmdline, deployment, fault, volumes: None })
    }

    /// Where the sealed blocks of lasting volumes are stored.
    pub fn with_volumes(self, volumes: Option<Place>) -> Self {
        Self { volumes, ..self }
    }

    /// A build with no lasting volume has it too, so that an earlier build's can be exported and deleted.
    async fn storage(&self) -> Result<Option<Storage>, Failure> {
        let storage = self.volumes.clone().map(|place| Storage::new(place, &self.reference.name)).transpose()?;
        let is_needed = Deployment::parse(&self.deployment)
            .is_ok_and(|deployment| deployment.volumes.values().any(|volume| volume.keeping == Keeping::Lasting));
        match &storage {
            _ if !is_needed => {}
            Some(storage) => storage.check().await?,
            None => {
                let message =
                    "this build has a lasting volume, and there is no home folder to keep it in; pass --volumes";
                return Err(Failure::usage(Check::VolumeStorage, message));
            }
        }
        Ok(storage)
    }

    /// How the guest is started, and the emulator that measures exactly that.
    pub fn boot(&self) -> Result<(Boot, Option<Arc<Emulator>>), Failure> {
        match (self.reference.mode, self.reference.platform) {
            (Mode::Process, platform) => {
                let boot =
                    Boot::Process { runtime: RUNTIME.into(), arguments: vec!["enclave".into(), self.cmdline.clone()] };
                Ok((boot, Some(Emulator::for_process(Path::new(RUNTIME), &self.cmdline, platform, self.fault)?.into())))
            }
            (_, Platform::Snp) => snp::boot(self),
            (_, Platform::Azure) => azure::boot(self),
        }
    }

    /// `brokers`, if there are any, take the place of the deployment's.
    pub async fn supervisor(self, listen: &str, brokers: Vec<String>) -> Result<Supervisor, Failure> {
        let (boot, emulator) = self.boot()?;
        let storage = self.storage().await?;
        let relay = Relay::new(self.folder, self.deployment, brokers).with_storage(storage);
        if !relay.has_brokers() {
            return Err(Failure::usage(
                Check::Broker,
                "this build names no broker; set `urls` under [broker], or pass --broker",
            ));
        }
        let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
        let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let callers = TcpListener::bind(listen).await.map_err(|error| {
            Failure::unavailable(
                Check::Listen,
                format!("cannot listen on {listen}: {error}; choose another address with --listen"),
            )
        })?;
        Ok(Supervisor { boot, relay: relay.into(), signer: emulator.map(signer), callers, drain: Drain::default() })
    }
}

fn signer(emulator: Arc<Emulator>) -> Signer {
    Arc::new(move |stream| {
        let emulator = emulator.clone();
        Box::pin(async move {
            if let Err(error) = emulator.serve(stream).await {
                tracing::debug!(%error, "emulator");
            }
        })
    })
}
