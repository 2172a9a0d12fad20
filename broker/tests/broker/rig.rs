use std::net::SocketAddr;

use serde_json::Value;
use strongroom_attestation::snp::Roots;
use strongroom_broker::store::{Location, StorageKey, StorageKeys, StoreSettings};
use strongroom_broker::{Addresses, Broker, Identity, Limits, Owner, Settings, Trust};
use strongroom_client::owner::{Client, EnclaveStatus, Push};
use strongroom_protocol::admission::Lease;
use strongroom_protocol::{Failure, SigningKey};

use crate::guest::{Enclave, Guest, Image, WAIT_TIMEOUT};

pub(crate) fn copy(key: &SigningKey) -> SigningKey {
    SigningKey::from_file_bytes(&key.expose_pkcs8()).unwrap()
}

pub(crate) fn owner_with(key: &SigningKey) -> Owner {
    Owner::new(key.public())
}

pub(crate) fn storage_key(digit: char) -> StorageKey {
    StorageKey::from_file_bytes(digit.to_string().repeat(64).as_bytes()).unwrap()
}

pub(crate) fn store(location: Location) -> StoreSettings {
    StoreSettings { location, keys: StorageKeys { current: storage_key('1'), others: Vec::new() } }
}

pub(crate) fn emulated_roots() -> Roots {
    Roots::emulated(&std::fs::read(strongroom_emulator::root_certificate().unwrap()).unwrap()).unwrap()
}

pub(crate) fn trust(roots: Roots) -> Trust {
    Trust::new(roots, None)
}

pub(crate) struct Rig {
    pub(crate) broker: Broker,
    pub(crate) key: SigningKey,
    pub(crate) owner: SigningKey,
}

impl Rig {
    pub(crate) async fn start() -> Self {
        Self::with(|_| {}).await
    }

    pub(crate) async fn with(change: impl FnOnce(&mut Settings)) -> Self {
        Self::try_with(change).await.unwrap()
    }

    pub(crate) async fn try_with(change: impl FnOnce(&mut Settings)) -> Result<Self, Failure> {
        let (key, owner) = (SigningKey::generate(), SigningKey::generate());
        let any_port: SocketAddr = "127.0.0.1:0".parse().unwrap();
        let owners = [("alice".into(), owner_with(&owner))].into();
        let mut settings = Settings {
            trust: trust(emulated_roots()),
            identity: Identity::new(copy(&key), owners),
            store: store(Location::Memory),
            local_logins: None,
            local_volumes: None,
            addresses: Addresses { admission: any_port, owner: any_port, operations: Some(any_port) },
            limits: Limits::default(),
        };
        change(&mut settings);
        Ok(Self { broker: Broker::start(settings).await?, key, owner })
    }

    pub(crate) async fn client_as(&self, key: &SigningKey) -> Result<Client, Failure> {
        Client::connect(&self.broker.addresses().owner.to_string(), key, vec![self.key.public()]).await
    }

    pub(crate) async fn client(&self) -> Client {
        self.client_as(&self.owner).await.unwrap()
    }

    pub(crate) async fn push(&self, push: Push) {
        self.client().await.push(push).await.unwrap();
    }

    /// Ends an enclave's connection, so that no change waits for it. Its lease runs on.
    pub(crate) async fn cut_off(&self, enclave: Enclave) {
        let (id, mut client) = (enclave.guest.key.public().id(), self.client().await);
        drop(enclave);
        let is_connected = |enclave: &EnclaveStatus| enclave.id == id && enclave.broker.is_some();
        let noticed = async { while client.status("acme").await.unwrap().enclaves.iter().any(is_connected) {} };
        tokio::time::timeout(WAIT_TIMEOUT, noticed).await.unwrap();
    }

    /// The lease of an enclave that is then cut off.
    pub(crate) async fn lease(&self, image: &Image) -> Lease {
        let (enclave, lease) = self.admit(image).await;
        self.cut_off(enclave).await;
        lease
    }

    /// The entries of one kind.
    pub(crate) async fn logged(&self, kind: &str) -> Vec<Value> {
        let page = self.client().await.log(0, false).await.unwrap();
        let entries = page.entries.iter().map(|(_, line)| serde_json::from_str::<Value>(line).unwrap());
        entries.filter(|entry| entry["kind"] == kind).collect()
    }

    pub(crate) async fn connect(&self, guest: Guest) -> Enclave {
        Enclave::connect(self.broker.addresses().admission, self.key.public(), guest).await
    }

    pub(crate) async fn admit(&self, image: &Image) -> (Enclave, Lease) {
        let mut enclave = self.connect(image.boot(None)).await;
        let lease = enclave.attest().await.unwrap();
        (enclave, lease)
    }

    /// The check that refuses this guest.
    pub(crate) async fn refusal(&self, guest: Guest) -> String {
        self.connect(guest).await.attest().await.unwrap_err()
    }
}
