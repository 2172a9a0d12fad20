//! Takes the guest's address by DHCP, and keeps it.

use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::AsFd;
use std::{fs, io, thread};

use smoltcp::iface::{Config, Interface, SocketSet, SocketStorage};
use smoltcp::phy::{Medium, RawSocket};
use smoltcp::socket::dhcpv4::{Event, RetryConfig, Socket};
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{DHCP_CLIENT_PORT, DHCP_SERVER_PORT, DhcpRepr, EthernetAddress};
use strongroom_sandbox::interfaces;

use super::renewal::{self, Lease};
use crate::devices::wait_for;

const ADAPTER: &str = "eth0";
const RETRY_PAUSE: std::time::Duration = std::time::Duration::from_secs(5);

/// Returns the name server, if DHCP names one. A thread keeps the lease from then on.
pub(crate) fn configure() -> io::Result<Option<Ipv4Addr>> {
    let adapter = wait_for("a network adapter", || {
        let text = fs::read_to_string(format!("/sys/class/net/{ADAPTER}/address")).ok()?;
        hex::FromHex::from_hex(text.trim().replace(':', "")).map(EthernetAddress).ok()
    })?;
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, DHCP_CLIENT_PORT))?;
    interfaces::raise(socket.as_fd(), ADAPTER)?;
    let (lease, name_server) = take_address(&socket, adapter)?;
    thread::Builder::new().name("dhcp".into()).spawn(move || stay_configured(&socket, lease))?;
    Ok(name_server)
}

/// The old address stays in use until there is a new one, as the guest has no other way to its broker.
fn stay_configured(socket: &UdpSocket, first: Lease) -> ! {
    let adapter = first.adapter;
    first.keep(socket);
    loop {
        match take_address(socket, adapter) {
            Ok((lease, _)) => lease.keep(socket),
            Err(error) => {
                tracing::warn!(%error, "the guest has lost its DHCP lease");
                thread::sleep(RETRY_PAUSE);
            }
        }
    }
}

/// Also returns the name server. Without an address the kernel cannot talk to a server, so this uses a raw socket.
fn take_address(control: &UdpSocket, adapter: EthernetAddress) -> io::Result<(Lease, Option<Ipv4Addr>)> {
    let mut device = RawSocket::new(ADAPTER, Medium::Ethernet)?;
    let mut config = Config::new(adapter.into());
    config.random_seed = u64::from_le_bytes(strongroom_protocol::random());
    let mut interface = Interface::new(config, &mut device, Instant::now());
    let mut acknowledgement = [0; renewal::MAX_MESSAGE_BYTES];
    let (mut client, mut retries) = (Socket::new(), RetryConfig::default());
    // The first request is lost if the link is not up yet.
    retries.discover_timeout = Duration::from_secs(1);
    client.set_retry_config(retries);
    client.set_receive_packet_buffer(&mut acknowledgement);
    let mut storage = [SocketStorage::EMPTY];
    let mut sockets = SocketSet::new(&mut storage[..]);
    let client = sockets.add(client);
    let (lease, mask, router, name_server) = wait_for("an offer", || {
        interface.poll(Instant::now(), &mut device, &mut sockets);
        let Event::Configured(given) = sockets.get_mut::<Socket>(client).poll()? else { return None };
        let message = given.packet.as_ref().and_then(|packet| DhcpRepr::parse(packet).ok());
        let lease = Lease {
            adapter,
            address: given.address.address(),
            server: SocketAddrV4::new(given.server.identifier, DHCP_SERVER_PORT),
            duration: renewal::duration(message.as_ref()),
        };
        Some((lease, given.address.netmask(), given.router, given.dns_servers.first().copied()))
    })?;

    interfaces::set_address(control.as_fd(), ADAPTER, lease.address, mask)?;
    match router.map(|router| interfaces::add_default_route(control.as_fd(), router)) {
        // When a new lease gives the old address, its route is still there.
        Some(Err(error)) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok((lease, name_server)),
    }
}
