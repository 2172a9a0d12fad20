//! The addresses at which a sandbox finds what it is granted. Each name has its own, so an address tells the host.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use strongroom_protocol::deployment::{Deployment, NAMES_NETWORK, Origin, Upstream};
use strongroom_protocol::rules::{Denied, upstream_for};
use strongroom_protocol::{Check, Failure};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::account::Tenant;
use crate::names;
use crate::proxy::{Handler, Proxy};
use crate::wildcard::Wildcard;

/// From one sandbox, to all its upstreams. A further one is closed at once.
const MAX_CONNECTIONS: usize = 256;
/// The names that one sandbox may look up under wildcards.
const MAX_WILDCARD_NAMES: usize = 1024;
/// Each name that is granted as it is gets the next address after this one.
const NAMES_AFTER: Ipv4Addr = NAMES_NETWORK.0;
/// Each name that a wildcard stands for gets the next from this one on.
const FIRST_WILDCARD_NAME: Ipv4Addr = Ipv4Addr::from_bits(NAMES_AFTER.to_bits() + (1 << 15));

#[derive(Clone)]
pub(crate) enum Target {
    OneHost(Arc<dyn Proxy>),
    AnyHost(Arc<Wildcard>),
}

/// The part of the gateway that one program's sandboxes see.
pub struct Routes {
    pub names: BTreeMap<String, Ipv4Addr>,
    deployment: Arc<Deployment>,
    upstreams: BTreeMap<String, Target>,
    token_services: BTreeMap<Origin, Arc<dyn Proxy>>,
    /// The hosts that are granted as they are, by their addresses.
    hosts: BTreeMap<Ipv4Addr, String>,
    listeners: BTreeSet<SocketAddrV4>,
}

impl Routes {
    pub(crate) fn new(
        deployment: Arc<Deployment>,
        upstreams: BTreeMap<String, Target>,
        token_services: BTreeMap<Origin, Arc<dyn Proxy>>,
    ) -> Self {
        let origins = upstreams.keys().map(|name| &deployment.upstreams[name].origin).chain(token_services.keys());
        let (wildcards, exact): (Vec<_>, Vec<_>) = origins.cloned().partition(Origin::is_wildcard);
        let everywhere = |port| SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, port);
        let listeners = wildcards.iter().map(|origin| everywhere(origin.port)).collect();
        let mut this = Self { names: [].into(), deployment, upstreams, token_services, hosts: [].into(), listeners };
        for Origin { host, port } in exact {
            let address = this.address_of(&host);
            this.hosts.insert(address, host);
            if !this.listeners.contains(&everywhere(port)) {
                this.listeners.insert(SocketAddrV4::new(address, port));
            }
        }
        this
    }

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
        self.listeners.iter().copied().collect()
    }

    /// The granted addresses that a sandbox's loopback interface does not have already.
    pub fn aliases(&self) -> Vec<Ipv4Addr> {
        let (first, mask) = NAMES_NETWORK;
        self.hosts.keys().copied().filter(|address| !address.is_loopback() && *address & mask != first & mask).collect()
    }

    fn granted(&self) -> impl Iterator<Item = (&str, &Upstream)> {
        self.upstreams.keys().map(|name| (name.as_str(), &self.deployment.upstreams[name]))
    }

    /// Serves one sandbox's connections to one host and port.
    pub fn handler(&self, origin: &Origin, tenant: &Arc<Tenant>) -> Result<Handler, Denied> {
        let proxy = match upstream_for(self.granted(), origin).map(|(name, _)| &self.upstreams[name]) {
            Ok(Target::OneHost(proxy)) => proxy.clone(),
            Ok(Target::AnyHost(wildcard)) => {
                wildcard.proxy(&origin.host).map_err(|_| Denied::Host(origin.host.clone()))?
            }
            Err(denied) => self.token_services.get(origin).ok_or(denied)?.clone(),
        };
        Ok(proxy.handler(tenant.clone()))
    }

    /// Serves the runtime's own connections to an upstream with one host. They speak HTTP without TLS.
    pub fn handler_without_tls(&self, upstream: &str, tenant: Arc<Tenant>) -> Result<Handler, Failure> {
        let handler = match self.upstreams.get(upstream) {
            Some(Target::OneHost(proxy)) => proxy.clone().handler_without_tls(tenant),
            _ => None,
        };
        let unfit = || Failure::usage(Check::Upstream, format!("`{upstream}` is not an HTTP upstream with one host"));
        handler.ok_or_else(unfit)
    }

    /// Serves one sandbox, which has a listener at each address. Dropping the future closes all its connections.
    pub async fn serve(self: Arc<Self>, name_server: UdpSocket, listeners: Vec<TcpListener>, tenant: Arc<Tenant>) {
        let places = Semaphore::new(MAX_CONNECTIONS).into();
        let network = Network { routes: self, tenant, places, used: Mutex::default() };
        let accepting = listeners.into_iter().map(|listener| network.accept(listener));
        tokio::join!(names::serve(name_server, |name| network.resolve(name)), join_all(accepting));
    }
}

/// One sandbox's view of its routes.
struct Network {
    routes: Arc<Routes>,
    tenant: Arc<Tenant>,
    places: Arc<Semaphore>,
    used: Mutex<Used>,
}

#[derive(Default)]
struct Used {
    /// In the order of their addresses.
    wildcard_names: Vec<String>,
    handlers: BTreeMap<Origin, Arc<Handler>>,
}

impl Network {
    fn used(&self) -> MutexGuard<'_, Used> {
        self.used.lock().expect("no panic holds a sandbox's names")
    }

    fn deny(&self, subject: &str, denied: &Denied) {
        self.tenant.record_denial(denied.check(), subject, &denied.to_string());
    }

    fn resolve(&self, asked: &str) -> Option<Ipv4Addr> {
        let name = asked.to_ascii_lowercase();
        if let Some(address) = self.routes.names.get(&name) {
            return Some(*address);
        }
        if !self.routes.granted().any(|(_, upstream)| upstream.origin.is_wildcard() && upstream.origin.covers(&name)) {
            self.deny(asked, &Denied::Host(asked.into()));
            return None;
        }
        let names = &mut self.used().wildcard_names;
        let place = names.iter().position(|known| *known == name).unwrap_or(names.len());
        if place == MAX_WILDCARD_NAMES {
            let message = format!("a sandbox may look up {MAX_WILDCARD_NAMES} names under wildcards");
            self.tenant.record_denial(Check::Host, asked, &message);
            return None;
        }
        if place == names.len() {
            names.push(name);
        }
        Some(Ipv4Addr::from_bits(FIRST_WILDCARD_NAME.to_bits() + place as u32))
    }

    /// What the tool has connected to.
    fn origin_of(&self, stream: &TcpStream) -> Option<Origin> {
        let Ok(SocketAddr::V4(local)) = stream.local_addr() else { return None };
        let place = local.ip().to_bits().wrapping_sub(FIRST_WILDCARD_NAME.to_bits()) as usize;
        let host =
            self.routes.hosts.get(local.ip()).cloned().or_else(|| self.used().wildcard_names.get(place).cloned());
        Some(Origin { host: host.unwrap_or_else(|| local.ip().to_string()), port: local.port() })
    }

    fn handler(&self, origin: &Origin) -> Result<Arc<Handler>, Denied> {
        let handlers = &mut self.used().handlers;
        if !handlers.contains_key(origin) {
            handlers.insert(origin.clone(), self.routes.handler(origin, &self.tenant)?.into());
        }
        Ok(handlers[origin].clone())
    }

    async fn accept(&self, listener: TcpListener) {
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
            let Some(origin) = self.origin_of(&stream) else { continue };
            let Ok(handler) = self.handler(&origin).inspect_err(|denied| self.deny(&origin.to_string(), denied)) else {
                continue;
            };
            let Ok(place) = self.places.clone().try_acquire_owned() else {
                let message =
                    format!("a sandbox may have {MAX_CONNECTIONS} connections open; close those that are idle");
                self.tenant.record_denial(Check::SandboxConnections, &origin.to_string(), &message);
                continue;
            };
            let _ = stream.set_nodelay(true);
            connections.spawn(handler(Box::new(stream)).map(|()| drop(place)));
        }
    }
}
