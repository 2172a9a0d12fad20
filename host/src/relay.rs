//! Serves a guest its files, and connects it to its brokers and upstreams. The guest names what it wants, and never
//! an address: at most one of the hosts that a wildcard stands for.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use strongroom_protocol::boot::files;
use strongroom_protocol::deployment::{Deployment, Upstream};
use strongroom_protocol::relay::{self, GuestRequest, HostReply};
use strongroom_protocol::wire;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::volumes::Storage;

const REQUEST_TIME: Duration = Duration::from_secs(30);
const UPSTREAM_DIAL_TIME: Duration = Duration::from_secs(10);
const BROKER_DIAL_TIME: Duration = Duration::from_secs(3);
const BUFFER_BYTES: usize = 64 << 10;

pub struct Relay {
    folder: PathBuf,
    deployment: Vec<u8>,
    brokers: Vec<String>,
    upstreams: BTreeMap<String, Upstream>,
    next_broker: AtomicUsize,
    storage: Option<Storage>,
}

impl Relay {
    /// `folder` is a build's output. `brokers`, if there are any, take the place of the deployment's.
    pub fn new(folder: PathBuf, deployment: Vec<u8>, brokers: Vec<String>) -> Self {
        // Whether these are the right bytes is for the guest to judge. If they cannot be read, they lead nowhere.
        let (named, upstreams) =
            Deployment::parse(&deployment).map(|d| (d.broker_addresses, d.upstreams)).unwrap_or_default();
        Self {
            folder,
            deployment,
            brokers: if brokers.is_empty() { named } else { brokers },
            upstreams,
            next_broker: 0.into(),
            storage: None,
        }
    }

    pub fn with_storage(self, storage: Option<Storage>) -> Self {
        Self { storage, ..self }
    }

    pub fn has_brokers(&self) -> bool {
        !self.brokers.is_empty()
    }

    /// Serves one connection from the guest. One that is to carry its status is handed back.
    pub(crate) async fn serve<S: AsyncRead + AsyncWrite + Unpin>(&self, mut guest: S) -> io::Result<Option<S>> {
        let request = timeout(REQUEST_TIME, relay::take_request(&mut guest)).await??;
        match request {
            GuestRequest::Status => return reply(&mut guest, Ok(())).await.map(|()| Some(guest)),
            GuestRequest::Deployment => send_file(guest, Ok(&self.deployment[..])).await?,
            GuestRequest::Archive(digest) => send_file(guest, self.open(&files::archive(&digest)).await).await?,
            GuestRequest::Layer(digest) => send_file(guest, self.open(&files::layer(&digest)).await).await?,
            GuestRequest::Storage => {
                let storage = self.storage.as_ref().ok_or_else(|| "this launcher has no place for volumes".into());
                reply(&mut guest, storage).await?.serve(guest).await?;
            }
            GuestRequest::Broker => connect(guest, self.dial_broker().await).await?,
            GuestRequest::Upstream(name) => self.connect_upstream(guest, &name).await?,
        }
        Ok(None)
    }

    async fn open(&self, name: &str) -> Result<BufReader<tokio::fs::File>, String> {
        let file = tokio::fs::File::open(self.folder.join(name)).await;
        file.map(|file| BufReader::with_capacity(1 << 20, file)).map_err(|error| format!("cannot read {name}: {error}"))
    }

    async fn connect_upstream(&self, mut guest: impl AsyncRead + AsyncWrite + Unpin, name: &str) -> io::Result<()> {
        let Some(upstream) = self.upstreams.get(name) else {
            return connect(guest, Err("the deployment has no such upstream".into())).await;
        };
        let mut host = upstream.origin.host.clone();
        if upstream.origin.is_wildcard() {
            reply(&mut guest, Ok(())).await?;
            let named = timeout(REQUEST_TIME, wire::receive(&mut guest, relay::MAX_MESSAGE_BYTES)).await?;
            host = named.map_err(io::Error::other)?;
        }
        let dialled = match upstream.address_of(&host) {
            Some(address) => dial(&address, upstream.needs_public_address(), UPSTREAM_DIAL_TIME).await,
            None => Err("the upstream does not stand for that host".into()),
        };
        connect(guest, dialled).await
    }

    /// A guest asks again when a broker has failed it, so each request begins with the next one.
    async fn dial_broker(&self) -> Result<TcpStream, String> {
        let mut errors = Vec::new();
        for _ in &self.brokers {
            let address = &self.brokers[self.next_broker.fetch_add(1, Ordering::Relaxed) % self.brokers.len()];
            match dial(address, false, BROKER_DIAL_TIME).await {
                Ok(stream) => return Ok(stream),
                Err(error) => errors.push(error),
            }
        }
        Err(errors.join("; "))
    }
}

async fn dial(address: &str, only_public: bool, patience: Duration) -> Result<TcpStream, String> {
    let dialling = async {
        // The addresses that are checked are the ones that are dialled: a second look-up could give others.
        let found = Vec::from_iter(tokio::net::lookup_host(address).await?);
        if only_public {
            relay::check_public(&found)?;
        }
        TcpStream::connect(&found[..]).await
    };
    let dialled = async { timeout(patience, dialling).await? };
    dialled.await.map_err(|error: io::Error| format!("{address}: {error}"))
}

/// Tells the guest whether its request will be served, and passes the outcome on.
async fn reply<T>(guest: &mut (impl AsyncWrite + Unpin), outcome: Result<T, String>) -> io::Result<T> {
    let reply: HostReply = outcome.as_ref().map(drop).map_err(String::clone);
    wire::send(guest, &reply).await.map_err(io::Error::other)?;
    outcome.map_err(io::Error::other)
}

async fn send_file(
    mut guest: impl AsyncWrite + Unpin,
    file: Result<impl AsyncBufRead + Unpin, String>,
) -> io::Result<()> {
    let mut file = reply(&mut guest, file).await?;
    tokio::io::copy_buf(&mut file, &mut guest).await?;
    guest.shutdown().await
}

async fn connect(mut guest: impl AsyncRead + AsyncWrite + Unpin, peer: Result<TcpStream, String>) -> io::Result<()> {
    let peer = reply(&mut guest, peer).await?;
    join(guest, peer, ()).await
}

/// Copies bytes both ways until both have ended. `owing` is dropped once all of the guest's have been passed on.
pub(crate) async fn join(
    guest: impl AsyncRead + AsyncWrite + Unpin,
    mut peer: TcpStream,
    owing: impl Sized,
) -> io::Result<()> {
    peer.set_nodelay(true)?;
    let ((mut from_guest, to_guest), (from_peer, to_peer)) = (tokio::io::split(guest), peer.split());
    // A server may answer and close while it is still written to. The guest must get that answer, and no reset.
    let outward = async {
        let passed = pass(&mut from_guest, to_peer).await;
        drop(owing);
        tokio::io::copy(&mut from_guest, &mut tokio::io::sink()).await.and(passed)
    };
    let (outward, inward) = tokio::join!(outward, pass(from_peer, to_guest));
    outward.and(inward)
}

async fn pass(from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let copied = tokio::io::copy_buf(&mut BufReader::with_capacity(BUFFER_BYTES, from), &mut to).await;
    copied.and(to.shutdown().await)
}

#[cfg(test)]
mod tests {
    use strongroom_protocol::deployment::{Origin, Service};

    use super::*;

    fn upstream(host: &str, dial: Option<String>) -> Upstream {
        let (origin, service) = (Origin { host: host.into(), port: 443 }, Service::Https(Default::default()));
        Upstream { origin, dial, roots: None, service, record: Default::default(), labels: Default::default() }
    }

    #[tokio::test]
    async fn dials_only_a_host_that_the_wildcard_stands_for() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let mut relay = Relay::new(PathBuf::new(), Vec::new(), Vec::new());
        relay.upstreams.insert("api".into(), upstream("*.api.test", Some(listener.local_addr().unwrap().to_string())));
        for (name, is_granted) in [("a.other.test", false), ("api.test", false), ("a.api.test", true)] {
            let (guest, host) = tokio::io::duplex(1024);
            let asking =
                async { relay::name_host(relay::ask(guest, &GuestRequest::Upstream("api".into())).await?, name).await };
            let reply = tokio::select! {
                biased;
                reply = asking => reply,
                _ = async { (relay.serve(host).await, std::future::pending::<()>().await) } => unreachable!(),
            };
            assert_eq!((reply.is_ok(), listener.accept().is_ok()), (is_granted, is_granted), "{name}");
        }
    }

    #[tokio::test]
    async fn a_name_that_leads_to_this_machine_is_not_dialled_for_the_open_web() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("localhost:{}", listener.local_addr().unwrap().port());
        assert!(dial(&address, false, UPSTREAM_DIAL_TIME).await.is_ok());
        assert!(dial(&address, true, UPSTREAM_DIAL_TIME).await.unwrap_err().contains("not a public address"));
        assert!(upstream("*", None).needs_public_address());
    }

    #[tokio::test]
    async fn dials_nothing_that_the_deployment_does_not_name() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let mut relay = Relay::new(PathBuf::new(), Vec::new(), Vec::new());
        relay.upstreams.insert("api".into(), upstream("api.test", Some(address.clone())));
        for (name, is_granted) in [(address.as_str(), false), ("api", true)] {
            let (guest, host) = tokio::io::duplex(1024);
            let request = GuestRequest::Upstream(name.into());
            let reply = tokio::select! {
                biased;
                reply = relay::ask(guest, &request) => reply,
                _ = async { (relay.serve(host).await, std::future::pending::<()>().await) } => unreachable!(),
            };
            assert_eq!((reply.is_ok(), listener.accept().is_ok()), (is_granted, is_granted));
        }
    }
}
