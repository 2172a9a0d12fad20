//! A running broker: its listeners and its housekeeping.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use strongroom_protocol::{Check, Failure};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::gate::Gate;
use crate::metrics::Metrics;
use crate::minting::Minter;
use crate::service::{Addresses, Arrival, Identity, Service, Settings, TlsIdentity};
use crate::store::Store;
use crate::throttle::Throttle;
use crate::volumes::Registry;
use crate::{admission, operations, owner};

const BACKLOG: u32 = 4096;
/// Unproven connections on the owner's listener, and on the one for operations.
const SIDE_GATE: usize = 256;
const DRAIN: Duration = Duration::from_secs(10);
const HOUSEKEEPING: Duration = Duration::from_secs(60);
const KEEP_APPROVALS_MS: u64 = 60_000;
const KEEP_ENCLAVES_MS: u64 = 30 * 24 * 3_600_000;
/// For an enclave that was cut off to hear that a caller has deleted something.
const KEEP_EMPTIED_MS: u64 = 7 * 24 * 3_600_000;
const KEEP_LOGINS_MS: u64 = 30 * 24 * 3_600_000;

pub struct Broker {
    service: Arc<Service>,
    addresses: Addresses,
}

impl Broker {
    pub async fn start(settings: Settings) -> Result<Self, Failure> {
        let Settings { trust, identity, store, local_logins, local_volumes, addresses, limits } = settings;
        let (admission, owner) = (listen(addresses.admission)?, listen(addresses.owner)?);
        let operations = addresses.operations.map(listen).transpose()?;
        let addresses =
            Addresses { admission: admission.1, owner: owner.1, operations: operations.as_ref().map(|l| l.1) };
        let store = Arc::new(Store::open(store, trust.is_emulated()).await?);
        let service = Arc::new(Service {
            minter: Minter::new(store.clone(), local_logins, identity.minting.clone()),
            volumes: Registry::new(store.clone(), local_volumes),
            tls: watch::Sender::new(TlsIdentity::new(identity)),
            reload_failed: AtomicBool::new(false),
            store,
            trust,
            limits,
            gate: Gate::new(limits.unproven),
            places: Semaphore::new(limits.enclaves),
            metrics: Metrics::default(),
            refusal_logging: Throttle::default(),
            owner_refusal_logging: Throttle::default(),
            mismatch_logging: Throttle::default(),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        service.record_identity().await;
        for (deployment, _) in service.store.catalog.borrow().iter().filter(|(_, grants)| grants.restored) {
            tracing::warn!(deployment, "restored, so nothing is released until its owner runs `strongroom resume`");
        }
        service.tasks.spawn(accept(service.clone(), admission.0, service.gate.clone(), admission::serve));
        service.tasks.spawn(accept(service.clone(), owner.0, Gate::new(SIDE_GATE), owner::serve));
        if let Some((listener, _)) = operations {
            service.tasks.spawn(accept(service.clone(), listener, Gate::new(SIDE_GATE), operations::serve));
        }
        service.tasks.spawn(keep_house(service.clone()));
        service.tasks.spawn(crate::notify::run(service.clone()));
        Ok(Self { service, addresses })
    }

    /// With the ports that the kernel chose, where port 0 was asked for.
    pub fn addresses(&self) -> Addresses {
        self.addresses
    }

    /// Takes effect at once, for open connections too: a removed owner's next request is refused, and under another least
    /// policy every enclave attests again.
    pub async fn set_identity(&self, identity: Identity) {
        self.service.minter.settings.send_replace(identity.minting.clone());
        self.service.tls.send_replace(TlsIdentity::new(identity));
        self.service.reload_failed.store(false, Ordering::Relaxed);
        self.service.record_identity().await;
    }

    /// The broker serves on with the identity that it has, and is not ready until it gets a new one.
    pub fn note_failed_reload(&self) {
        self.service.reload_failed.store(true, Ordering::Relaxed);
    }

    /// Returns once no refresh is under way, and none will begin. To end the process before that may lose a login.
    pub async fn stop_minting(&self) {
        self.service.minter.stop().await;
    }

    /// Stops listening, lets each connection finish the step that it is in, then closes the store. Leases stay good.
    pub async fn stop(self) -> Result<(), Failure> {
        self.service.stopping.cancel();
        self.service.tasks.close();
        let _ = tokio::join!(self.stop_minting(), tokio::time::timeout(DRAIN, self.service.tasks.wait()));
        let closed = self.service.store.close().await;
        log_checkpoint(&self.service);
        Ok(closed?)
    }
}

fn listen(address: SocketAddr) -> Result<(TcpListener, SocketAddr), Failure> {
    let bind = || -> io::Result<_> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let listener = socket.listen(BACKLOG)?;
        listener.local_addr().map(|bound| (listener, bound))
    };
    let remedy = "stop what holds it, or choose another under [listen]";
    bind()
        .map_err(|error| Failure::unavailable(Check::Listen, format!("cannot listen on {address}: {error}; {remedy}")))
}

async fn accept<F>(service: Arc<Service>, listener: TcpListener, gate: Arc<Gate>, serve: fn(Arc<Service>, Arrival) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    while let Some(accepted) = service.stopping.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, address)) => {
                let _ = stream.set_nodelay(true);
                let ticket = gate.enter(address.ip());
                service.tasks.spawn(serve(service.clone(), Arrival { stream, address, ticket }));
            }
            // Out of descriptors, most likely. Strangers give theirs up first.
            Err(error) => {
                if service.refusal_logging.pass().is_some() {
                    tracing::warn!(%error, "cannot accept a connection; raise the limit on open files");
                }
                service.gate.make_room();
                gate.make_room();
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        }
    }
}

async fn keep_house(service: Arc<Service>) {
    let mut logged = 0;
    while service.stopping.run_until_cancelled(tokio::time::sleep(HOUSEKEEPING)).await.is_some() {
        let tidied = service.store.write(|transaction| {
            transaction.forget_approvals(transaction.now_ms.saturating_sub(KEEP_APPROVALS_MS))?;
            transaction.forget_evidence()?;
            transaction.forget_enclaves(transaction.now_ms.saturating_sub(KEEP_ENCLAVES_MS))?;
            transaction.forget_logins(transaction.now_ms.saturating_sub(KEEP_LOGINS_MS))?;
            transaction.forget_emptied(transaction.now_ms.saturating_sub(KEEP_EMPTIED_MS))?;
            Ok(transaction.head().sequence)
        });
        if tidied.await.is_ok_and(|sequence| std::mem::replace(&mut logged, sequence) != sequence) {
            log_checkpoint(&service);
        }
    }
}

/// Puts a checkpoint where the database's administrator cannot reach it.
fn log_checkpoint(service: &Service) {
    let checkpoint = service.checkpoint(*service.store.head.borrow());
    tracing::info!(checkpoint = checkpoint.to_line(), "checkpoint");
}
