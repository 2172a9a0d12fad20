//! One proxy for each upstream, and the addresses at which a sandbox finds those that it is granted.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use strongroom_protocol::deployment::{Deployment, Origin, Program, Service};
use strongroom_protocol::{Check, Failure};
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::account::Tenant;
use crate::authority::{self, Authority};
use crate::dial::{Dialer, Uplink, root_store};
use crate::https::HttpsProxy;
use crate::names;
use crate::postgres::PostgresProxy;
use crate::proxy::{Handler, Proxy};

/// From one sandbox, to all its upstreams. A further one is closed at once.
const MAX_CONNECTIONS: usize = 256;
/// Each granted name gets the next address after this one.
const NAMES_AFTER: Ipv4Addr = Ipv4Addr::new(127, 0, 1, 0);

pub struct Gateway {
    deployment: Arc<Deployment>,
    authority: String,
    proxies: BTreeMap<String, Arc<dyn Proxy>>,
}

/// The part of the gateway that one program's sandboxes see.
#[derive(Default)]
pub struct Routes {
    pub names: BTreeMap<String, Ipv4Addr>,
    routes: Vec<Route>,
}

struct Route {
    address: SocketAddrV4,
    origin: Origin,
    proxy: Arc<dyn Proxy>,
}

impl Gateway {
    pub fn new(deployment: Arc<Deployment>, uplink: &Uplink) -> Result<Self, Failure> {
        Self::build(deployment, uplink)
            .map_err(|error| Failure::usage(Check::Upstream, format!("the gateway cannot start: {error}")))
    }

    fn build(deployment: Arc<Deployment>, uplink: &Uplink) -> Result<Self, authority::Error> {
        let authority = Authority::new()?;
        let public_roots = root_store(&deployment.public_roots);
        let mut proxies = BTreeMap::new();
        for (name, upstream) in &deployment.upstreams {
            let roots = upstream.roots.as_deref().map_or_else(|| public_roots.clone(), root_store);
            let dialer = Dialer::new(uplink, name, upstream, roots)?;
            let origin = &upstream.origin;
            let proxy: Arc<dyn Proxy> = match &upstream.service {
                Service::Https { auth, .. } => {
                    Arc::new(HttpsProxy::new(name, origin, auth.clone(), &authority, dialer)?)
                }
                Service::Postgres { database, .. } => {
                    Arc::new(PostgresProxy::new(name, origin, database, &authority, dialer)?)
                }
            };
            proxies.insert(name.clone(), proxy);
        }
        Ok(Self { deployment, authority: authority.pem(), proxies })
    }

    /// The certificate that sandboxes must trust, as PEM.
    pub fn authority(&self) -> &str {
        &self.authority
    }

    pub fn routes(&self, program: &Program) -> Routes {
        let mut routes = Routes::default();
        for (name, upstream) in self.deployment.upstreams_of(program) {
            let origin = upstream.origin.clone();
            let address = SocketAddrV4::new(routes.address_of(&origin.host), origin.port);
            routes.routes.push(Route { address, origin, proxy: self.proxies[name].clone() });
        }
        routes
    }

    /// Closes the upstream connections, and forgets the credentials, whose secrets are no longer leased.
    pub fn forget_retired(&self) {
        self.proxies.values().for_each(|proxy| proxy.forget_retired());
    }
}

impl Routes {
    fn address_of(&mut self, host: &str) -> Ipv4Addr {
        if let Ok(address) = host.parse() {
            return address;
        }
        let next = Ipv4Addr::from_bits(NAMES_AFTER.to_bits() + 1 + self.names.len() as u32);
        let address = if host == "localhost" { Ipv4Addr::LOCALHOST } else { next };
        *self.names.entry(host.into()).or_insert(address)
    }

    /// Where the gateway listens inside a sandbox.
    pub fn addresses(&self) -> Vec<SocketAddrV4> {
        self.routes.iter().map(|route| route.address).collect()
    }

    /// One for each of [`Self::addresses`].
    pub fn handlers(&self, tenant: &Arc<Tenant>) -> Vec<Handler> {
        self.routes.iter().map(|route| route.proxy.clone().handler(tenant.clone())).collect()
    }

    /// Serves one sandbox, which has a listener at each address. Dropping the future closes all its connections.
    pub async fn serve(self: Arc<Self>, name_server: UdpSocket, listeners: Vec<TcpListener>, tenant: Arc<Tenant>) {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let served = listeners.into_iter().zip(self.handlers(&tenant)).zip(&self.routes);
        let accepting = served.map(|((listener, handler), route)| accept(listener, handler, route, &tenant, &places));
        tokio::join!(names::serve(name_server, &self.names, &tenant), join_all(accepting));
    }
}

async fn accept(listener: TcpListener, handler: Handler, route: &Route, tenant: &Tenant, places: &Arc<Semaphore>) {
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
            tenant.record_denial(Check::SandboxConnections, &route.origin.to_string(), &message);
            continue;
        };
        let _ = stream.set_nodelay(true);
        connections.spawn(handler(Box::new(stream)).map(|()| drop(place)));
    }
}
