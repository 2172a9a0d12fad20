//! The admission listener: from a stranger's connection to an enclave with a lease.

mod account;
mod approvals;
mod holding;
mod late;
mod lease;
mod personal;
mod reports;
mod session;
mod tokens;
mod volumes;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use strongroom_protocol::admission::{FromBroker, FromEnclave, MAX_FROM_ENCLAVE_BYTES};
use strongroom_protocol::evidence::Proof;
use strongroom_protocol::receipt::ReceiptError;
use strongroom_protocol::wire::{self, WireError};
use strongroom_protocol::{Check, Failure, FailureKind, PublicKey, random, tls};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use self::late::Late;
use self::session::Session;
use crate::gate::Ticket;
use crate::service::{Arrival, Service};
use crate::store::StoreError;

/// How long a connection lasts without a lease, for the receipts of the calls that ended with it.
const LINGER: Duration = Duration::from_secs(10);
const SEND_TIMEOUT: Duration = Duration::from_secs(10);
const MESSAGES_PER_COMMIT: usize = 64;

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
enum Ending {
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Receipt(#[from] ReceiptError),
    #[error("{0}")]
    Because(&'static str),
}

/// What a new connection's evidence led to.
enum Greeted<'a> {
    Admitted(Box<Session<'a>>, FromBroker, Box<Proof>),
    /// Refused now, and admitted once.
    Late(Box<Late<'a>>),
    Refused,
}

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
    FromBroker::Refused { kind: failure.kind, check: failure.check }
}

async fn send(writer: &mut (impl AsyncWrite + Unpin), message: &FromBroker) -> Result<(), Ending> {
    let sent = tokio::time::timeout(SEND_TIMEOUT, wire::send(writer, message)).await;
    Ok(sent.map_err(|_| Ending::Because("it does not read"))??)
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
        Ok(Greeted::Admitted(session, lease, proof)) => session.run(lease, proof).await,
        Ok(Greeted::Late(late)) => late.run().await,
        Ok(Greeted::Refused) => {}
        Err(reason) => {
            service.metrics.dropped.count(reason);
            tracing::debug!(%address, reason, "dropped a connection");
        }
    }
}

/// Gives a reason for a peer that never got as far as a verdict.
async fn greet<'a>(
    service: &'a Service,
    stream: TcpStream,
    address: SocketAddr,
    ticket: &Ticket,
) -> Result<Greeted<'a>, &'static str> {
    let accepted = service.tls().admission.accept(stream).await;
    let channel = accepted.inspect_err(|error| service.note_mismatch(error, address)).map_err(|_| "handshake")?;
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

    let Ok(place) = service.places.try_acquire() else {
        service.metrics.refusals.count(Check::Capacity.name());
        let full = Failure::unavailable(Check::Capacity, "the broker holds as many enclaves as it may");
        let _ = wire::send(&mut stream, &refusal(&full)).await;
        let _ = stream.shutdown().await;
        return Ok(Greeted::Refused);
    };
    let proof = account::proof(peer, &challenge, &attestation.evidence);
    let rejection = match lease::decide(service, peer, challenge, *attestation, None).await {
        Ok((holding, lease)) => {
            let session = Session::new(service, peer, stream, holding, place);
            return Ok(Greeted::Admitted(Box::new(session), lease, proof));
        }
        Err(rejection) => rejection,
    };
    let _ = rejection.send(&mut stream).await;
    if rejection.failure.kind == FailureKind::Refused
        && let Ok(Some(reports)) = late::permit(&service.store, key).await
    {
        return Ok(Greeted::Late(Box::new(Late::new(service, stream, reports, place))));
    }
    let _ = stream.shutdown().await;
    Ok(Greeted::Refused)
}
