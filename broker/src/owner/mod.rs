//! The owner's listener.

mod authority;
mod delivery;
mod forecast;
mod log;
mod minted;
mod push;
mod requests;
mod rollback;
mod secret;
mod status;
mod vetting;
mod volumes;
mod watch;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use strongroom_protocol::owner::MAX_REQUEST_BYTES;
use strongroom_protocol::{Check, Failure, FailureKind, PublicKey, wire};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use self::authority::Authority;
use crate::audit::Event;
use crate::service::{Arrival, Service};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

pub(crate) async fn serve(service: Arc<Service>, Arrival { stream, address, ticket }: Arrival) {
    let greeting = async {
        let accepted = service.tls().owner.accept(stream).await;
        let mut channel = accepted.inspect_err(|error| service.note_mismatch(error, address)).ok()?;
        let welcome = Authority::of(&service, channel.peer).map(drop);
        record_refusal(&service, channel.peer, address, &welcome).await;
        wire::send(&mut channel.stream, &welcome).await.ok()?;
        welcome.ok().map(|()| channel)
    };
    let greeted = tokio::select! {
        greeted = timeout(HANDSHAKE_TIMEOUT, greeting) => greeted,
        () = ticket.evicted() => return,
        () = service.stopping.cancelled() => return,
    };
    let Ok(Some(mut channel)) = greeted else { return };
    drop(ticket);
    loop {
        let next = timeout(IDLE_TIMEOUT, wire::receive(&mut channel.stream, MAX_REQUEST_BYTES));
        let Some(Ok(Ok(request))) = service.stopping.run_until_cancelled(next).await else { break };
        let response = match Authority::of(&service, channel.peer) {
            Ok(authority) => requests::answer(&service, authority, request).await,
            Err(failure) => Err(failure),
        };
        record_refusal(&service, channel.peer, address, &response).await;
        if !matches!(timeout(IDLE_TIMEOUT, wire::send(&mut channel.stream, &response)).await, Ok(Ok(()))) {
            return;
        }
    }
    let _ = timeout(HANDSHAKE_TIMEOUT, channel.stream.shutdown()).await;
}

async fn record_refusal<T>(service: &Service, key: PublicKey, address: SocketAddr, result: &Result<T, Failure>) {
    let Err(Failure { kind: FailureKind::Refused, check, message }) = result else { return };
    service.metrics.owner_requests.count("refused");
    if service.owner_refusal_logging.pass().is_some() {
        tracing::warn!(%key, %address, %check, "refused on the owner's listener");
        let (address, check, message) = (address.to_string(), check.to_string(), message.clone());
        let event = Event::OwnerRefusal { key, address, check, message };
        let _ = service.store.write(|transaction| transaction.record(None, event)).await;
    }
}

fn unknown_deployment(name: &str) -> Failure {
    Failure::usage(Check::Unknown, format!("the broker has no deployment `{name:.128}`; push it first"))
}
