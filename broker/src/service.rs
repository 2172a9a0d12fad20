//! A broker's settings, and what its connections share.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use strongroom_protocol::checkpoint::Checkpoint;
use strongroom_protocol::link::Mismatch;
use strongroom_protocol::tls::{self, Purpose};
use strongroom_protocol::{PublicKey, SigningKey};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::audit::Event;
use crate::gate::{Gate, Ticket};
use crate::metrics::Metrics;
use crate::minting::{LocalLogins, Minter, Minting};
use crate::notify::Webhooks;
use crate::store::{Head, Store, StoreSettings};
use crate::throttle::Throttle;
use crate::volumes::Registry;
use crate::{LeastPolicy, Owner, Trust, clock};

pub struct Settings {
    pub trust: Trust,
    pub identity: Identity,
    pub store: StoreSettings,
    /// For a broker whose store ends with it.
    pub local_logins: Option<LocalLogins>,
    /// For the same: the folder in which it keeps volumes' keys and versions.
    pub local_volumes: Option<PathBuf>,
    pub addresses: Addresses,
    pub limits: Limits,
}

/// The settings that can change while the broker runs.
pub struct Identity {
    pub key: SigningKey,
    /// Published beside `key` during a rotation.
    pub other_keys: Vec<PublicKey>,
    pub owners: BTreeMap<String, Owner>,
    pub minting: Arc<Minting>,
    pub least_policy: Arc<LeastPolicy>,
    pub webhooks: Webhooks,
}

impl Identity {
    /// With nothing else set.
    pub fn new(key: SigningKey, owners: BTreeMap<String, Owner>) -> Self {
        let (other_keys, minting, least_policy, webhooks) = Default::default();
        Self { key, other_keys, owners, minting, least_policy, webhooks }
    }

    pub(crate) fn public_keys(&self) -> Vec<PublicKey> {
        let key = self.key.public();
        [key].into_iter().chain(self.other_keys.iter().copied().filter(|other| *other != key)).collect()
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Addresses {
    pub admission: SocketAddr,
    pub owner: SocketAddr,
    pub operations: Option<SocketAddr>,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Admitted enclaves that are connected at once.
    pub enclaves: usize,
    /// Connections that have not been admitted yet.
    pub unproven: usize,
    /// From a connection or a challenge to its evidence.
    pub attestation_time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { enclaves: 10_000, unproven: 1024, attestation_time: Duration::from_secs(30) }
    }
}

/// An identity, ready to answer handshakes.
pub(crate) struct TlsIdentity {
    pub(crate) identity: Identity,
    pub(crate) admission: tls::Server,
    pub(crate) owner: tls::Server,
}

impl TlsIdentity {
    pub(crate) fn new(identity: Identity) -> Arc<Self> {
        let server = |purpose| tls::Server::new(purpose, &identity.key);
        Arc::new(Self { admission: server(Purpose::Admission), owner: server(Purpose::Owner), identity })
    }
}

pub(crate) struct Service {
    pub(crate) tls: watch::Sender<Arc<TlsIdentity>>,
    /// The configuration could not be read again, so an owner who was removed from it may still be let in.
    pub(crate) reload_failed: AtomicBool,
    pub(crate) trust: Trust,
    pub(crate) store: Arc<Store>,
    pub(crate) minter: Arc<Minter>,
    pub(crate) volumes: Registry,
    pub(crate) limits: Limits,
    pub(crate) gate: Arc<Gate>,
    /// One for each admitted enclave.
    pub(crate) places: Semaphore,
    pub(crate) metrics: Metrics,
    pub(crate) refusal_logging: Throttle,
    pub(crate) owner_refusal_logging: Throttle,
    pub(crate) mismatch_logging: Throttle,
    pub(crate) stopping: CancellationToken,
    pub(crate) tasks: TaskTracker,
}

impl Service {
    pub(crate) fn tls(&self) -> Arc<TlsIdentity> {
        self.tls.borrow().clone()
    }

    pub(crate) fn least_policy(&self) -> Arc<LeastPolicy> {
        self.tls.borrow().identity.least_policy.clone()
    }

    pub(crate) fn checkpoint(&self, head: Head) -> Checkpoint {
        let time = clock::rfc3339(clock::now_ms());
        Checkpoint::sign(head.sequence, head.digest, time, &self.tls().identity.key)
    }

    /// A peer of an older release cannot explain a failed handshake to its own user.
    pub(crate) fn note_mismatch(&self, error: &io::Error, address: SocketAddr) {
        if let Some(mismatch) = Mismatch::behind(error)
            && self.mismatch_logging.pass().is_some()
        {
            tracing::warn!(%address, "{mismatch}");
        }
    }

    /// A broker whose disk is full must still start, so a failure here is left to the store's own log line.
    pub(crate) async fn record_identity(&self) {
        let tls = self.tls();
        let owners = tls.identity.owners.iter().map(|(name, owner)| (name.clone(), owner.key)).collect();
        let event = Event::Configured { key: tls.identity.key.public(), owners };
        let roles = tls.identity.owners.iter().map(|(name, owner)| (name, json!(owner.access))).collect();
        let access = Event::Access { roles, policy: json!(tls.identity.least_policy) };
        let both = [event, access];
        let _ = self.store.write(|all| both.into_iter().try_for_each(|event| all.record(None, event))).await;
    }
}

/// A new connection.
pub(crate) struct Arrival {
    pub(crate) stream: TcpStream,
    pub(crate) address: SocketAddr,
    pub(crate) ticket: Ticket,
}
