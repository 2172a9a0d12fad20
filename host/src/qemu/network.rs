//! The network of an emulated Azure guest. QEMU lets nothing out of it. For each connection to one of the guest's peers
//! it runs this program as a pipe, which asks the relay or the emulator as a guest on `snp` would.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::AsFd;
use std::path::Path;

use serde::{Deserialize, Serialize};
use strongroom_protocol::azure::{CALLER_PORT, Endpoints, emulated};
use strongroom_protocol::boot::Mode;
use strongroom_protocol::emulation::{AzureService, SignerRequest};
use strongroom_protocol::relay::{self, EMULATOR_PORT, GuestRequest, HOST_PORT};
use strongroom_protocol::wire;
use tokio::net::{TcpStream, UnixStream};

use super::link::socket_name;

/// The command of this program that must call [`pipe`] with its one argument.
pub const PIPE_COMMAND: &str = "guest-pipe";
const PIPE_PROGRAM: &str = "./strongroom";

#[derive(Serialize, Deserialize)]
enum Peer {
    Relay(GuestRequest),
    Platform(AzureService),
}

/// The value of `-netdev`. Names are written in hex, so that none can add an option.
pub(super) fn options(upstreams: &[String], callers: Option<SocketAddr>) -> String {
    let Endpoints { wire_server, metadata, dns } = Endpoints::of(Mode::Vm);
    let relayed = |port, request| (SocketAddrV4::new(emulated::RELAY, port), Peer::Relay(request));
    let peers = [
        (wire_server, Peer::Platform(AzureService::WireServer)),
        (metadata, Peer::Platform(AzureService::Metadata)),
        (dns, Peer::Platform(AzureService::Dns)),
        relayed(emulated::STATUS_PORT, GuestRequest::Status),
        relayed(emulated::BROKER_PORT, GuestRequest::Broker),
    ];
    let upstreams =
        emulated::upstream_ports(upstreams).map(|(name, port)| relayed(port, GuestRequest::Upstream(name.clone())));
    let callers = callers.unwrap_or((Ipv4Addr::LOCALHOST, CALLER_PORT).into());
    let mut options =
        format!("user,id=net,restrict=on,ipv6=off,net={},hostfwd=tcp:{callers}-:{CALLER_PORT}", emulated::NETWORK);
    for (address, peer) in peers.into_iter().chain(upstreams) {
        options +=
            &format!(",guestfwd=tcp:{address}-cmd:{PIPE_PROGRAM} {PIPE_COMMAND} {}", hex::encode(wire::encode(&peer)));
    }
    options
}

pub(super) fn place_pipe(folder: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(format!("/proc/{}/exe", std::process::id()), folder.join(PIPE_PROGRAM))
}

/// Runs in QEMU's folder, with the guest's connection as its standard input.
pub async fn pipe(peer: &str) -> io::Result<()> {
    let guest = std::net::TcpStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    guest.set_nonblocking(true)?;
    let host = match wire::decode(&hex::decode(peer).map_err(io::Error::other)?).map_err(io::Error::other)? {
        Peer::Relay(request) => relay::ask(UnixStream::connect(socket_name(HOST_PORT)).await?, &request).await?,
        Peer::Platform(service) => {
            let mut emulator = UnixStream::connect(socket_name(EMULATOR_PORT)).await?;
            wire::send(&mut emulator, &SignerRequest::Azure(service)).await.map_err(io::Error::other)?;
            emulator
        }
    };
    crate::relay::join(host, TcpStream::from_std(guest)?, ()).await
}
