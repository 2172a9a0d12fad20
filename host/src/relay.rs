//! Serves a guest its files, and connects it to its brokers and upstreams. The guest names what it wants, never an address.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use strongroom_protocol::boot::files;
use strongroom_protocol::deployment::Deployment;
use strongroom_protocol::relay::{self, GuestRequest, HostReply};
use strongroom_protocol::wire;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

const REQUEST_TIME: Duration = Duration::from_secs(30);
const UPSTREAM_DIAL_TIME: Duration = Duration::from_secs(10);
const BROKER_DIAL_TIME: Duration = Duration::from_secs(3);
const BUFFER_BYTES: usize = 64 << 10;

pub struct Relay {
    folder: PathBuf,
    deployment: Vec<u8>,
    brokers: Vec<String>,
    upstreams: BTreeMap<String, String>,
    next_broker: AtomicUsize,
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
            upstreams: upstreams.into_iter().map(|(name, upstream)| (name, upstream.address())).collect(),
            next_broker: 0.into(),
        }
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
            GuestRequest::Archive(digest) => {
                let file = tokio::fs::File::open(self.folder.join(files::archive(&digest))).await;
                let missing = |error| format!("cannot read {}: {error}", files::archive(&digest));
                send_file(guest, file.map(|file| BufReader::with_capacity(1 << 20, file)).map_err(missing)).await?;
            }
            GuestRequest::Broker => connect(guest, self.dial_broker().await).await?,
            GuestRequest::Upstream(name) => {
                let dialled = match self.upstreams.get(&name) {
                    Some(address) => dial(address, UPSTREAM_DIAL_TIME).await,
                    None => Err("the deployment has no such upstream".into()),
                };
                connect(guest, dialled).await?;
            }
        }
        Ok(None)
    }

    /// A guest asks again when a broker has failed it, so each request begins with the next one.
    async fn dial_broker(&self) -> Result<TcpStream, String> {
        let mut errors = Vec::new();
        for _ in &self.brokers {
            let address = &self.brokers[self.next_broker.fetch_add(1, Ordering::Relaxed) % self.brokers.len()];
            match dial(address, BROKER_DIAL_TIME).await {
                Ok(stream) => return Ok(stream),
                Err(error) => errors.push(error),
            }
        }
        Err(errors.join("; "))
    }
}

async fn dial(address: &str, patience: Duration) -> Result<TcpStream, String> {
    let dialled = async { timeout(patience, TcpStream::connect(address)).await? };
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
    join(guest, peer).await
}

/// Copies bytes both ways until both have ended.
pub(crate) async fn join(guest: impl AsyncRead + AsyncWrite + Unpin, mut peer: TcpStream) -> io::Result<()> {
    peer.set_nodelay(true)?;
    let ((mut from_guest, to_guest), (from_peer, to_peer)) = (tokio::io::split(guest), peer.split());
    // A server may answer and close while it is still written to. The guest must get that answer, and no reset.
    let outward = async {
        let passed = pass(&mut from_guest, to_peer).await;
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
    use super::*;

    #[tokio::test]
    async fn dials_nothing_that_the_deployment_does_not_name() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let mut relay = Relay::new(PathBuf::new(), Vec::new(), Vec::new());
        relay.upstreams.insert("api".into(), address.clone());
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
