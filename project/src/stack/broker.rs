//! The emulated broker of the stack that `call` and `up` start. It is a process of its own, and keeps only logins and
//! volumes' keys after it.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use strongroom_attestation::snp::Roots;
use strongroom_broker::minting::{LocalLogins, Minting};
use strongroom_broker::store::{Location, StorageKey, StorageKeys, StoreSettings};
use strongroom_broker::{Addresses, Broker, Identity, Limits, Owner, Settings, Trust};
use strongroom_client::owner::{Client, Push};
use strongroom_local::files;
use strongroom_protocol::{Blob, Check, Failure, PublicKey, Secret, SigningKey, wire};
use tokio::io::AsyncReadExt;
use tokio::process::ChildStdin;
use tokio_util::sync::CancellationToken;

use super::child::{self, MAX_MESSAGE_BYTES};
use super::minting::{LocalIssuer, local_logins};
use super::volumes;
use crate::owner::push;
use crate::project::{Project, Role};

const PART: Check = Check::Broker;

/// What the child is told on its standard input. It answers with a `Result<Addresses, Failure>`.
#[derive(Serialize, Deserialize)]
struct Orders {
    key: Secret,
    owner: PublicKey,
    root: Blob,
    logins: Option<PathBuf>,
    volumes: PathBuf,
    issuer: Option<LocalIssuer>,
}

/// The broker ends when this is dropped, or when this process dies.
pub struct LocalBroker {
    addresses: Addresses,
    key: PublicKey,
    owner: SigningKey,
    deployment: String,
    exited: CancellationToken,
    lifeline: ChildStdin,
}

impl LocalBroker {
    pub async fn start(project: &Project) -> Result<Self, Failure> {
        let (mut child, mut stdin, mut stdout) = child::spawn(PART, &[])?;
        let exited = CancellationToken::new();
        let on_exit = exited.clone().drop_guard();
        tokio::spawn(async move { (child.wait().await, on_exit) });

        let (key, owner) = (project.local_key(Role::Broker)?, project.local_key(Role::Owner)?);
        let root = files::read(&strongroom_emulator::root_certificate()?, MAX_MESSAGE_BYTES)?.into();
        let (logins, issuer) = (local_logins().folder, LocalIssuer::of(project)?);
        let volumes = volumes::keys_folder(project);
        let orders = Orders {
            key: Secret::new(key.expose_pkcs8().to_vec()),
            owner: owner.public(),
            root,
            logins,
            volumes,
            issuer,
        };
        wire::send(&mut stdin, &orders).await.map_err(|error| child::failed(PART, error))?;
        let started: Result<_, Failure> =
            wire::receive(&mut stdout, MAX_MESSAGE_BYTES).await.map_err(|error| child::failed(PART, error))?;
        let deployment = project.manifest.name.clone();
        Ok(Self { addresses: started?, key: key.public(), owner, deployment, exited, lifeline: stdin })
    }

    pub fn admission_address(&self) -> SocketAddr {
        self.addresses.admission
    }

    pub fn owner_address(&self) -> SocketAddr {
        self.addresses.owner
    }

    pub async fn client(&self) -> Result<Client, Failure> {
        Client::connect(&self.owner_address().to_string(), &self.owner, vec![self.key]).await
    }

    pub async fn send(&self, prepared: Push) -> Result<(), Failure> {
        let mut client = self.client().await?;
        let serial = push::next_serial(&mut client, &prepared.name).await?;
        client.push(Push { serial, ..prepared }).await.map(drop)
    }

    /// The latest refusal in full. The enclave itself is told only the check's name.
    pub async fn explain_refusal(&self) -> Option<Failure> {
        let status = self.client().await.ok()?.status(&self.deployment).await.ok()?;
        let latest = status.refusals.into_iter().next()?.refusal;
        Some(Failure::refused(Check::named(&latest.check), latest.message))
    }

    pub async fn exited(&self) {
        self.exited.cancelled().await;
    }

    pub async fn stop(self) {
        drop(self.lifeline);
        self.exited.cancelled().await;
    }
}

/// The child's side: the hidden command `local-broker`.
pub async fn serve() -> Result<(), Failure> {
    let mut stdin = tokio::io::stdin();
    // A parent that went away before it gave orders has its own error to show.
    let Ok(orders) = wire::receive(&mut stdin, MAX_MESSAGE_BYTES).await else { return Ok(()) };
    let started = start(orders).await;
    let answer = started.as_ref().map(Broker::addresses);
    if wire::send(&mut tokio::io::stdout(), &answer).await.is_ok()
        && let Ok(broker) = started
    {
        let _ = stdin.read_u8().await;
        broker.stop_minting().await;
    }
    Ok(())
}

async fn start(Orders { key, owner, root, logins, volumes, issuer }: Orders) -> Result<Broker, Failure> {
    let key = SigningKey::from_file_bytes(key.expose()).map_err(|error| Failure::usage(Check::Input, error))?;
    let roots = Roots::emulated(&root).map_err(|error| Failure::unavailable(Check::Emulator, error))?;
    let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let owners = [(LocalLogins::OWNER.into(), Owner::new(owner))].into();
    let keys = StorageKeys { current: StorageKey::generate(), others: Vec::new() };
    let minting = Minting { reach: LocalLogins::reach(), issuer: issuer.as_ref().map(LocalIssuer::open).transpose()? };
    Broker::start(Settings {
        trust: Trust::new(roots, None),
        identity: Identity { minting: minting.into(), ..Identity::new(key, owners) },
        store: StoreSettings { location: Location::Memory, keys },
        local_logins: Some(LocalLogins { folder: logins }),
        local_volumes: Some(volumes),
        addresses: Addresses { admission: any_port, owner: any_port, operations: None },
        limits: Limits::default(),
    })
    .await
}
