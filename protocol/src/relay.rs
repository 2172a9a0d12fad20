//! What a guest and its untrusted host say to each other. Neither believes the other.
//!
//! The guest opens a connection to [`HOST_PORT`], sends one [`GuestRequest`] with its version of the link, and reads one
//! [`HostReply`]. After that the connection carries what was asked for.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};

use ciborium::Value;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;

use crate::descriptors::{self, AsyncPackets};
use crate::link::{End, Link};
use crate::rules::is_public;
use crate::{Digest, Failure, wire};

/// On the host: the relay.
pub const HOST_PORT: u32 = 5000;
/// On the host: the emulator.
pub const EMULATOR_PORT: u32 = 5001;
/// In the guest: callers' connections.
pub const CALLER_PORT: u32 = 5002;

/// The vsock port that stands for one of the host's. All launchers on a machine share one set of ports.
pub fn vsock_host_port(guest_cid: u32, port: u32) -> u32 {
    guest_cid << 16 | port
}

pub const MAX_MESSAGE_BYTES: usize = 16 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub enum GuestRequest {
    /// The deployment's bytes, then end of stream.
    Deployment,
    /// An archive's bytes, then end of stream.
    Archive(Digest),
    /// Likewise, a layer's.
    Layer(Digest),
    /// A byte stream to a broker.
    Broker,
    /// A byte stream to the upstream of this name. For a wildcard, [`name_host`] comes first.
    Upstream(String),
    /// One [`crate::sealed::host::Request`].
    Storage,
    /// The guest sends [`GuestStatus`] messages for as long as it runs. The host sends [`StopOrder`]s.
    Status,
}

/// One byte. Any other byte, and the end of the connection, mean [`Self::Now`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum StopOrder {
    /// End the calls, and hand over their receipts.
    Now = 0,
    /// Decline new calls. Go on as for `Finish` once the others have ended and their callers have the results.
    Drain = 1,
    /// End the calls, commit the lasting volumes, and hand over the receipts.
    Finish = 2,
}

impl From<u8> for StopOrder {
    fn from(byte: u8) -> Self {
        [Self::Drain, Self::Finish].into_iter().find(|order| *order as u8 == byte).unwrap_or(Self::Now)
    }
}

pub type HostReply = Result<(), String>;

#[derive(Serialize, Deserialize)]
struct Opening<R> {
    version: u32,
    request: R,
}

/// The host's side of [`ask`]. A guest of another version is a [`crate::link::Mismatch`].
pub async fn take_request(guest: &mut (impl AsyncRead + Unpin)) -> io::Result<GuestRequest> {
    let opening: Value = wire::receive(guest, MAX_MESSAGE_BYTES).await.map_err(io::Error::other)?;
    let Ok(Opening { version, request }) = opening.deserialized::<Opening<Value>>() else {
        return Err(Link::Relay.unknown_to_peer(End::Server).into());
    };
    Link::Relay.check(End::Server, version)?;
    request.deserialized().map_err(io::Error::other)
}

/// Returns the connection if the host will serve the request on it.
pub async fn ask<S: AsyncRead + AsyncWrite + Unpin>(mut host: S, request: &GuestRequest) -> io::Result<S> {
    wire::send(&mut host, &Opening { version: Link::Relay.version(), request }).await.map_err(io::Error::other)?;
    await_reply(host).await
}

/// On a connection to a wildcard upstream, says which of its hosts is meant. The host replies once more.
pub async fn name_host<S: AsyncRead + AsyncWrite + Unpin>(mut host: S, name: &str) -> io::Result<S> {
    wire::send(&mut host, &name).await.map_err(io::Error::other)?;
    await_reply(host).await
}

async fn await_reply<S: AsyncRead + Unpin>(mut host: S) -> io::Result<S> {
    let reply: HostReply = wire::receive(&mut host, MAX_MESSAGE_BYTES).await.map_err(io::Error::other)?;
    reply.map(|()| host).map_err(io::Error::other)
}

/// For an upstream that [needs](crate::deployment::Upstream::needs_public_address) it, given what its host resolves to.
pub fn check_public(found: &[SocketAddr]) -> io::Result<()> {
    if found.iter().all(|address| is_public(address.ip())) {
        return Ok(());
    }
    Err(io::Error::other("it is not a public address; give the host an upstream of its own"))
}

/// Sent at each change, and again every [`GuestStatus::HEARTBEAT`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GuestStatus {
    Starting,
    /// Admitted, and serving callers. `notes` name the layers that this machine cannot give.
    Ready {
        enclave: String,
        notes: Vec<String>,
    },
    /// Without a lease, and trying for one.
    Waiting(Failure),
    /// About to exit.
    Failed(Failure),
    /// About to exit as it was asked to, with every receipt in a broker's log.
    Stopped,
}

impl GuestStatus {
    pub const HEARTBEAT: std::time::Duration = std::time::Duration::from_secs(5);
}

/// One end of what stands in for vsock in `process` mode. Connections are socket pairs passed over a packet socket,
/// so no name in the file system can be left behind or reached by others, and each end sees the other die.
pub struct ProcessLink(AsyncPackets);

impl ProcessLink {
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        AsyncPackets::new(socket).map(Self)
    }

    /// The host's end, and the socket for the guest's.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = descriptors::packet_pair()?;
        Ok((Self::new(ours)?, theirs))
    }

    pub async fn connect(&self, port: u32) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        self.0.send(&port, &[theirs.as_fd()]).await?;
        Ok(ours)
    }

    /// The next connection and the port that it is for. An error means that the other end is gone.
    pub async fn accept(&self) -> io::Result<(u32, UnixStream)> {
        loop {
            // A packet arrives without its socket when we are out of descriptors. The peer sees that one refused.
            let (port, mut sockets) = self.0.receive().await?;
            if let Some(socket) = sockets.pop() {
                let socket = std::os::unix::net::UnixStream::from(socket);
                socket.set_nonblocking(true)?;
                return Ok((port, UnixStream::from_std(socket)?));
            }
        }
    }
}
