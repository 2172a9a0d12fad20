//! Keeps a DHCP lease (RFC 2131, section 4.4.5). The guest has its address by now, so the kernel's UDP carries this.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::time::{Duration, Instant};

use smoltcp::wire::{DhcpMessageType, DhcpPacket, DhcpRepr, EthernetAddress};

pub(crate) const MAX_MESSAGE_BYTES: usize = 1500;
/// BOOTP's size, below which some servers and relays drop a message.
const MIN_MESSAGE_BYTES: usize = 300;
/// A shorter lease would have the guest do little else.
const SHORTEST_LEASE: Duration = Duration::from_secs(2);
/// Also for a lease that is said to last for ever, or whose server does not say.
const LONGEST_LEASE: Duration = Duration::from_secs(24 * 3600);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

pub(crate) struct Lease {
    pub(crate) adapter: EthernetAddress,
    pub(crate) address: Ipv4Addr,
    pub(crate) server: SocketAddrV4,
    pub(crate) duration: Duration,
}

/// How long the lease in a server's acknowledgement lasts.
pub(crate) fn duration(acknowledgement: Option<&DhcpRepr>) -> Duration {
    let stated = acknowledgement.and_then(|message| message.lease_duration);
    stated.map_or(LONGEST_LEASE, |seconds| Duration::from_secs(seconds.into())).clamp(SHORTEST_LEASE, LONGEST_LEASE)
}

impl Lease {
    /// Renews it for as long as its server agrees. Returns once the server refuses, or the lease has run out.
    pub(crate) fn keep(mut self, socket: &UdpSocket) {
        loop {
            std::thread::sleep(self.duration / 2);
            match self.renew(socket, Instant::now() + self.duration / 2) {
                Some(duration) => self.duration = duration,
                None => return,
            }
        }
    }

    fn renew(&self, socket: &UdpSocket, expiry: Instant) -> Option<Duration> {
        let transaction = u32::from_le_bytes(strongroom_protocol::random());
        let request = self.request(transaction);
        let patience = (self.duration / 8).min(LONGEST_RETRY);
        while Instant::now() < expiry {
            if let Err(error) = socket.send_to(&request, self.server) {
                tracing::warn!(%error, "the DHCP server cannot be asked for a renewal");
            }
            if let Ok(verdict) = self.verdict(socket, transaction, Instant::now() + patience) {
                return verdict;
            }
        }
        None
    }

    /// The new duration, or `None` for a refusal. An error means that no answer came in time.
    fn verdict(&self, socket: &UdpSocket, transaction: u32, deadline: Instant) -> io::Result<Option<Duration>> {
        let mut buffer = [0; MAX_MESSAGE_BYTES];
        loop {
            // A time of zero is an error, which ends the wait.
            socket.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
            let Ok(size) = socket.recv(&mut buffer) else { continue };
            let Ok(packet) = DhcpPacket::new_checked(&buffer[..size]) else { continue };
            let Ok(answer) = DhcpRepr::parse(&packet) else { continue };
            if (answer.transaction_id, answer.client_hardware_address) != (transaction, self.adapter) {
                continue;
            }
            match answer.message_type {
                DhcpMessageType::Ack if answer.your_ip == self.address => return Ok(Some(duration(Some(&answer)))),
                DhcpMessageType::Ack | DhcpMessageType::Nak => return Ok(None),
                _ => {}
            }
        }
    }

    /// A renewal gives the address as the client's own, and names neither a wanted address nor a server.
    fn request(&self, transaction: u32) -> Vec<u8> {
        encode(&DhcpRepr {
            message_type: DhcpMessageType::Request,
            transaction_id: transaction,
            secs: 0,
            client_hardware_address: self.adapter,
            client_ip: self.address,
            your_ip: Ipv4Addr::UNSPECIFIED,
            server_ip: Ipv4Addr::UNSPECIFIED,
            router: None,
            subnet_mask: None,
            relay_agent_ip: Ipv4Addr::UNSPECIFIED,
            broadcast: false,
            requested_ip: None,
            client_identifier: Some(self.adapter),
            server_identifier: None,
            parameter_request_list: None,
            dns_servers: None,
            max_size: None,
            lease_duration: None,
            renew_duration: None,
            rebind_duration: None,
            additional_options: &[],
        })
    }
}

fn encode(message: &DhcpRepr) -> Vec<u8> {
    let mut bytes = vec![0; message.buffer_len().max(MIN_MESSAGE_BYTES)];
    message.emit(&mut DhcpPacket::new_unchecked(&mut bytes[..])).expect("the buffer has the message's size");
    bytes
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;
    use std::thread::JoinHandle;

    use super::*;

    const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 1, 0, 4);

    /// A server's socket, and a client that keeps a short lease from it.
    fn start() -> (UdpSocket, JoinHandle<()>) {
        let [server, client] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        server.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let SocketAddr::V4(at) = server.local_addr().unwrap() else { unreachable!() };
        let adapter = EthernetAddress([2, 0, 0, 0, 0, 7]);
        let lease = Lease { adapter, address: ADDRESS, server: at, duration: SHORTEST_LEASE };
        (server, std::thread::spawn(move || lease.keep(&client)))
    }

    /// Answers the first request that is not a repeat of the transaction `before`, and returns its transaction.
    fn answer(server: &UdpSocket, before: Option<u32>, message_type: DhcpMessageType) -> u32 {
        let mut buffer = [0; MAX_MESSAGE_BYTES];
        loop {
            let (size, client) = server.recv_from(&mut buffer).unwrap();
            let packet = DhcpPacket::new_checked(&buffer[..size]).unwrap();
            let request = DhcpRepr::parse(&packet).unwrap();
            assert_eq!((request.message_type, request.client_ip), (DhcpMessageType::Request, ADDRESS));
            assert_eq!((request.requested_ip, request.server_identifier), (None, None));
            if Some(request.transaction_id) == before {
                continue;
            }
            let reply = DhcpRepr { message_type, your_ip: ADDRESS, lease_duration: Some(2), ..request };
            let strangers =
                DhcpRepr { message_type: DhcpMessageType::Nak, transaction_id: !reply.transaction_id, ..reply.clone() };
            for bytes in [b"garbage".to_vec(), encode(&strangers), encode(&reply)] {
                server.send_to(&bytes, client).unwrap();
            }
            return reply.transaction_id;
        }
    }

    #[test]
    fn a_lease_is_renewed_again_and_again_until_its_server_refuses() {
        let (server, client) = start();
        let first = answer(&server, None, DhcpMessageType::Ack);
        let second = answer(&server, Some(first), DhcpMessageType::Ack);
        answer(&server, Some(second), DhcpMessageType::Nak);
        client.join().unwrap();
    }

    #[test]
    fn a_lease_that_nobody_renews_is_given_up() {
        let (server, client) = start();
        client.join().unwrap();
        assert!(server.recv(&mut [0; MAX_MESSAGE_BYTES]).unwrap() >= MIN_MESSAGE_BYTES);
    }
}
