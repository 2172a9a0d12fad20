//! The port that callers connect to. It carries their own link, and HTTPS for the front door.

mod export;
mod greeting;
mod link;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use strongroom_gateway::Stream;
use strongroom_protocol::tls::{self, Channel, Purpose};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;

use crate::front_door::FrontDoor;
use crate::reception::Reception;
use greeting::Greeted;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// A new handshake pushes out the oldest, so idle strangers cannot keep a caller out.
const MAX_HANDSHAKES: usize = 256;

enum Arrival {
    Caller(Greeted),
    Exporter(Channel<Stream>),
    Https(Stream),
    /// It has been told why.
    Refused,
}

/// Returns when no more connections can come.
pub(crate) async fn serve(reception: Arc<Reception>) {
    let (services, connections) = (&reception.services, &reception.services.drain.connections);
    let server = tls::Server::new(Purpose::Call, &services.key);
    let door = FrontDoor::new(reception.clone());
    let (mut handshakes, mut oldest_first) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
    let mut accepting = services.machine.accept();
    loop {
        tokio::select! {
            accepted = &mut accepting => {
                let Ok(stream) = accepted else { return };
                accepting = services.machine.accept();
                oldest_first.retain(|handshake| !handshake.is_finished());
                if oldest_first.len() == MAX_HANDSHAKES {
                    oldest_first.pop_front().inspect(AbortHandle::abort);
                }
                let shaking = shake_hands(reception.clone(), server.clone(), door.tls.clone(), stream);
                oldest_first.push_back(handshakes.spawn(shaking));
            }
            Some(shaken) = handshakes.join_next() => match shaken {
                Ok(Ok(Arrival::Caller(greeted))) => _ = connections.spawn(link::converse(reception.clone(), greeted)),
                Ok(Ok(Arrival::Exporter(channel))) => _ = connections.spawn(export::serve(services.clone(), channel)),
                Ok(Ok(Arrival::Https(stream))) => _ = connections.spawn(door.clone().serve(stream)),
                Ok(Ok(Arrival::Refused) | Err(_)) | Err(_) => {}
            },
        }
    }
}

async fn shake_hands(
    reception: Arc<Reception>,
    server: tls::Server,
    https: Arc<ServerConfig>,
    stream: Stream,
) -> io::Result<Arrival> {
    let start = timeout(HANDSHAKE_TIME, LazyConfigAcceptor::new(Default::default(), stream)).await??;
    if !tls::Server::is_asked_for(&start.client_hello()) {
        return Ok(Arrival::Https(Box::new(timeout(HANDSHAKE_TIME, start.into_stream(https)).await??)));
    }
    let channel = timeout(HANDSHAKE_TIME, server.finish(start)).await??;
    if reception.roster.holder_of(channel.peer).is_err() && reception.services.volumes.expects_exporter(channel.peer) {
        return Ok(Arrival::Exporter(channel));
    }
    Ok(greeting::greet(&reception, channel).await.map_or(Arrival::Refused, Arrival::Caller))
}
