//! The admission listener: from a stranger's connection to an enclave with a lease.

mod appraisal;
mod approvals;
mod holding;
mod lease;
mod reports;
mod session;

use std::net::SocketAddr;
use std::sync::Arc;

use strongroom_protocol::admission::{FromBroker, FromEnclave, MAX_FROM_ENCLAVE_BYTES};
use strongroom_protocol::{Failure, PublicKey, random, tls, wire};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub use self::appraisal::Trust;
pub(crate) use self::appraisal::check_pins;
use self::session::Session;
use crate::gate::Ticket;
use crate::service::{Arrival, Service};

/// The far end of one connection. Only `key` is proved, by the handshake.
#[derive(Clone, Copy)]
struct Peer {
    key: PublicKey,
    exporter: [u8; 32],
    address: SocketAddr,
    /// Tells this connection from the enclave's earlier and later ones.
    session: u64,
}

/// A fresh nonce. Judging evidence takes it by value, so it is spent once.
struct Challenge([u8; 32]);

impl Challenge {
    fn new() -> (Self, FromBroker) {
        let nonce = random();
        (Self(nonce), FromBroker::Challenge { nonce })
    }
}

fn refusal(failure: &Failure) -> FromBroker {
    FromBroker::Refused { kind: failure.kind, check: failure.check.clone() }
}

pub(crate) async fn serve(service: Arc<Service>, Arrival { stream, address, ticket }: Arrival) {
    // Boxed, so that an admitted enclave's task does not keep the room that a handshake needs.
    let greeting =
        Box::pin(tokio::time::timeout(service.limits.attestation_time, greet(&service, stream, address, &ticket)));
    let greeted = tokio::select! {
        greeted = greeting => greeted.unwrap_or(Err("slow")),
        () = ticket.evicted() => Err("evicted"),
        () = service.stopping.cancelled() => return,
    };
    drop(ticket);
    match greeted {
        Ok(Some((session, lease))) => session.run(lease).await,
        Ok(None) => {}
        Err(reason) => {
            service.metrics.dropped.count(reason);
            tracing::debug!(%address, reason, "dropped a connection");
        }
    }
}

/// Gives `None` for a peer that was refused, and a reason for one that never got as far as a verdict.
async fn greet<'a>(
    service: &'a Service,
    stream: TcpStream,
    address: SocketAddr,
    ticket: &Ticket,
) -> Result<Option<(Session<'a>, FromBroker)>, &'static str> {
    let channel = service.presence().admission.accept(stream).await.map_err(|_| "handshake")?;
    let tls::Channel { mut stream, peer: key, exporter } = channel;
    let peer = Peer { key, exporter, address, session: u64::from_le_bytes(random()) };
    let (challenge, message) = Challenge::new();
    wire::send(&mut stream, &message).await.map_err(|_| "closed")?;

    let size = stream.read_u32().await.map_err(|_| "closed")?;
    if size as usize > MAX_FROM_ENCLAVE_BYTES {
        return Err("too_large");
    }
    ticket.expect(size as usize);
    let length = size.to_be_bytes();
    let first = wire::receive(&mut (&length[..]).chain(&mut stream), MAX_FROM_ENCLAVE_BYTES).await;
    let Ok(FromEnclave::Attest(attestation)) = first else { return Err("malformed") };
    ticket.attested();

    let verdict = match service.places.try_acquire() {
        Ok(place) => lease::decide(service, peer, challenge, *attestation, None).await.map(|granted| (granted, place)),
        Err(_) => {
            service.metrics.refusals.count("capacity");
            Err(Failure::unavailable("capacity", "the broker holds as many enclaves as it may"))
        }
    };
    match verdict {
        Ok(((holding, lease), place)) => Ok(Some((Session::new(service, peer, stream, holding, place), lease))),
        Err(failure) => {
            let _ = wire::send(&mut stream, &refusal(&failure)).await;
            let _ = stream.shutdown().await;
            Ok(None)
        }
    }
}
