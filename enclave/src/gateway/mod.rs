//! The gateway: all that a sandbox can reach. It answers on loopback addresses inside each sandbox's own network.

mod authority;
mod dial;
mod https;
mod names;
mod postgres;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use strongroom_protocol::Failure;
use strongroom_protocol::deployment::{Program, Service};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::room::Occupants;
use crate::sandbox::{Network, Sockets};
use crate::services::Services;
use authority::Authority;
use dial::{Dialer, root_store};

/// From one sandbox, to all its upstreams. A further one is closed at once.
const MAX_CONNECTIONS: usize = 256;
/// Each granted name gets the next address after this one.
const NAMES_AFTER: Ipv4Addr = Ipv4Addr::new(127, 0, 1, 0);

/// The gateway's face for one upstream.
enum Door {
    Https(Arc<https::Door>),
    Postgres(Arc<postgres::Door>),
}

pub(crate) struct Gateway {
    authority: String,
    doors: BTreeMap<String, Arc<Door>>,
}

/// The part of the gateway that one program's sandboxes see.
pub(crate) struct Routes {
    pub(crate) network: Network,
    /// One for each of the network's listeners.
    doors: Vec<Arc<Door>>,
}

impl Gateway {
    pub(crate) fn new(services: &Services) -> Result<Self, Failure> {
        Self::build(services).map_err(|error| Failure::usage("upstream", format!("the gateway cannot start: {error}")))
    }

    fn build(services: &Services) -> Result<Self, authority::Error> {
        let authority = Authority::new()?;
        let public_roots = root_store(&services.deployment.public_roots);
        let mut doors = BTreeMap::new();
        for (name, upstream) in &services.deployment.upstreams {
            let roots = upstream.roots.as_deref().map_or_else(|| public_roots.clone(), root_store);
            let dialer = Dialer::new(services, name, upstream, roots)?;
            let door = match &upstream.service {
                Service::Https { auth, .. } => {
                    let acceptor = authority.acceptor(&upstream.origin.host, &["http/1.1", "http/1.0"])?;
                    Door::Https(https::Door::new(name, upstream.origin.clone(), auth.clone(), acceptor, dialer).into())
                }
                Service::Postgres { .. } => {
                    let acceptor = authority.acceptor(&upstream.origin.host, &["postgresql"])?;
                    Door::Postgres(postgres::Door::new(name, upstream.clone(), acceptor, dialer).into())
                }
            };
            doors.insert(name.clone(), door.into());
        }
        Ok(Self { authority: authority.pem(), doors })
    }

    pub(crate) fn routes(&self, services: &Services, program: &Program) -> Routes {
        let mut routes =
            Routes { network: Network { authority: self.authority.clone(), ..Network::default() }, doors: Vec::new() };
        for (name, upstream) in services.deployment.upstreams_of(program) {
            let host = &upstream.origin.host;
            let address = host.parse().unwrap_or_else(|_| {
                let next = Ipv4Addr::from_bits(NAMES_AFTER.to_bits() + 1 + routes.network.names.len() as u32);
                *routes.network.names.entry(host.clone()).or_insert(if host == "localhost" {
                    Ipv4Addr::LOCALHOST
                } else {
                    next
                })
            });
            routes.network.listeners.push(SocketAddrV4::new(address, upstream.origin.port));
            routes.doors.push(self.doors[name].clone());
        }
        routes
    }

    /// Closes the upstream connections, and forgets the credentials, whose secrets are no longer leased.
    pub(crate) fn forget_retired(&self) {
        for door in self.doors.values() {
            match &**door {
                Door::Https(door) => door.forget_retired(),
                // Its connections end with their calls.
                Door::Postgres(_) => {}
            }
        }
    }
}

impl Routes {
    /// Serves one sandbox. Dropping the future closes all its connections.
    pub(crate) async fn serve(self: Arc<Self>, sockets: Sockets, occupants: Arc<Occupants>) {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let listeners = sockets.listeners.into_iter().zip(&self.doors);
        let doors = listeners.map(|(listener, door)| admit(listener, door, &occupants, &places));
        tokio::join!(
            names::serve(sockets.names, &self.network.names, &occupants),
            futures_util::future::join_all(doors)
        );
    }
}

async fn admit(listener: TcpListener, door: &Door, occupants: &Arc<Occupants>, places: &Arc<Semaphore>) {
    let (origin, jar) = match door {
        Door::Https(door) => (&door.origin, door.jar().map(Arc::new)),
        Door::Postgres(door) => (&door.upstream.origin, None),
    };
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
        };
        let Ok((stream, _)) = accepted else {
            // Out of descriptors, most likely, until some connection ends.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let Ok(place) = places.clone().try_acquire_owned() else {
            let message = format!("a sandbox may have {MAX_CONNECTIONS} connections open; close those that are idle");
            occupants.record_denial("connections", &origin.to_string(), &message);
            continue;
        };
        let _ = stream.set_nodelay(true);
        let served = match door {
            Door::Https(door) => door.clone().serve(stream, occupants.clone(), jar.clone()).boxed(),
            Door::Postgres(door) => door.clone().serve(stream, occupants.clone()).boxed(),
        };
        connections.spawn(served.map(|()| drop(place)));
    }
}
