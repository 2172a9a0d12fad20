//! The runtime's life: boot from the measured settings, serve, and tell the host how it stands.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::FusedFuture;
use rustix::process::{DumpableBehavior, Resource, Rlimit};
use strongroom_gateway::{Gateway, Stream, Uplink};
use strongroom_protocol::boot::{BootSettings, Mode};
use strongroom_protocol::deployment::{self, Deployment, Root};
use strongroom_protocol::relay::{GuestRequest, GuestStatus, StopOrder};
use strongroom_protocol::{Blob, Check, Digest, Failure, wire};
use strongroom_sandbox::{Network, Spawner};
use tokio::io::AsyncReadExt;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::agents::Agents;
use crate::broker::Outbox;
use crate::dispatch::Dispatcher;
use crate::factory::InstanceFactory;
use crate::kinds::{self, AnyPool};
use crate::loader::Loader;
use crate::machine::Machine;
use crate::reception::Reception;
use crate::roster::Roster;
use crate::schema::Validation;
use crate::services::Services;
use crate::templates::Templates;
use crate::volumes::Volumes;
use crate::{callers, link, pool};

/// How long a stopping enclave waits for a broker to store its last receipts.
const HAND_OVER_TIME: Duration = Duration::from_secs(10);
/// How long it waits before that for its lasting volumes to be committed.
const COMMIT_TIME: Duration = Duration::from_secs(10);
/// How long it waits for anything else.
const FAREWELL: Duration = Duration::from_secs(2);
const NO_CGROUPS: &str =
    "no cgroups: memory, processes and CPU time are sampled, and a tool can briefly overshoot them";

/// Returns `Ok` when the host has asked the guest to stop, and no receipt is lost. The host is told either way.
pub async fn run(settings: BootSettings, machine: Arc<dyn Machine>) -> Result<(), Failure> {
    let host = machine.request(&GuestRequest::Status).await.map_err(host_failed)?;
    let (mut from_host, mut to_host) = tokio::io::split(host);
    let (status, statuses) = watch::channel(GuestStatus::Starting);
    let orders = Orders::default();
    let stop = async {
        tokio::select! {
            () = orders.follow(&mut from_host) => {}
            () = machine.terminated() => {}
        }
    };
    let result = tokio::select! {
        result = boot_and_serve(settings, machine.clone(), &status, &orders, stop) => result,
        never = report(&mut to_host, statuses) => never,
    };
    let last_word = result.clone().map_or_else(GuestStatus::Failed, |()| GuestStatus::Stopped);
    let told = timeout(FAREWELL, wire::send(&mut to_host, &last_word)).await;
    // A machine that powers off loses what it has not sent yet. A host that has heard ends it sooner.
    if settings.mode != Mode::Process && matches!(told, Ok(Ok(()))) {
        tokio::time::sleep(FAREWELL).await;
    }
    result
}

/// What the host has asked for, short of an immediate stop.
#[derive(Default)]
struct Orders {
    drain: CancellationToken,
    finish: CancellationToken,
}

impl Orders {
    /// Returns when the guest is to stop now.
    async fn follow(&self, host: &mut tokio::io::ReadHalf<Stream>) {
        loop {
            match host.read_u8().await.map_or(StopOrder::Now, StopOrder::from) {
                StopOrder::Now => return,
                StopOrder::Drain => {}
                StopOrder::Finish => self.finish.cancel(),
            }
            self.drain.cancel();
        }
    }

    /// Returns when an orderly stop has only the receipts left to hand over.
    async fn carry_out(&self, Dispatcher { services, volumes, .. }: &Dispatcher) {
        self.drain.cancelled().await;
        services.drain.begun.cancel();
        self.finish.run_until_cancelled(services.drain.run()).await;
        services.drain.closing.cancel();
        services.lease.stop_calls();
        let commit = async {
            services.drain.calls.wait().await;
            volumes.commit_all().await;
        };
        let _ = timeout(COMMIT_TIME, commit).await;
    }
}

fn host_failed(cause: impl ToString) -> Failure {
    Failure::unavailable(Check::HostLink, format!("the host did not serve the guest: {}", cause.to_string()))
}

async fn report(host: &mut tokio::io::WriteHalf<Stream>, mut statuses: watch::Receiver<GuestStatus>) -> ! {
    loop {
        let status = statuses.borrow_and_update().clone();
        let _ = wire::send(host, &status).await;
        let _ = timeout(GuestStatus::HEARTBEAT, statuses.changed()).await;
    }
}

async fn boot_and_serve(
    settings: BootSettings,
    machine: Arc<dyn Machine>,
    status: &watch::Sender<GuestStatus>,
    orders: &Orders,
    stop: impl Future<Output = ()>,
) -> Result<(), Failure> {
    tokio::pin!(stop);
    let booted = tokio::select! {
        booted = boot(settings, machine) => booted?,
        () = &mut stop => return Ok(()),
        () = orders.drain.cancelled() => return Ok(()),
    };
    let Booted { reception, gateway, spawner } = &booted;
    let Reception { dispatcher, agents, services, roster, .. } = &**reception;
    let mut pools = JoinSet::new();
    for pool in dispatcher.pools.values() {
        pools.spawn(pool.clone().maintain());
    }
    pools.spawn(agents.clone().maintain());
    pools.spawn(reception.clone().follow_deletions());
    let warming = dispatcher.clone();
    pools.spawn(async move { warming.validation.warm_up().await });
    let mut loading = JoinSet::new();
    if settings.mode != Mode::Process {
        let loader = dispatcher.loader.clone();
        loading.spawn(async move { loader.load_all().await });
    }
    let serve_until_stopped = async {
        let mut serving = pin!(callers::serve(reception.clone()).fuse());
        let ended = tokio::select! {
            () = &mut serving => Ok(()),
            () = &mut stop => Ok(()),
            () = orders.carry_out(dispatcher) => Ok(()),
            failure = spawner.exited() => Err(failure),
            Some(Ok(Err(failure))) = loading.join_next() => Err(failure),
        };
        services.lease.close();
        // Without the host no broker can be reached. Until it goes, callers are told that the enclave is stopping.
        if !serving.is_terminated() {
            tokio::select! {
                () = serving => {}
                () = hand_over(&services.outbox) => {}
            }
        }
        // What stops the runtime may have reached the spawner first.
        let ended = ended.or_else(|failure| stop.now_or_never().ok_or(failure));
        ended.and_then(|()| check_no_receipt_is_lost(&services.outbox))
    };
    let ended = tokio::select! {
        ended = serve_until_stopped => ended,
        never = link::maintain(services) => never,
        never = roster.sweep() => never,
        never = follow_lease(reception, gateway, status) => never,
    };
    pools.abort_all();
    loading.abort_all();
    let _ = timeout(FAREWELL, spawner.stop()).await;
    ended
}

async fn hand_over(outbox: &Outbox) {
    if timeout(FAREWELL, outbox.settled()).await.is_err() && outbox.missing_receipts() > 0 {
        let _ = timeout(HAND_OVER_TIME - FAREWELL, outbox.settled()).await;
    }
}

fn check_no_receipt_is_lost(outbox: &Outbox) -> Result<(), Failure> {
    let lost @ 1.. = outbox.missing_receipts() else { return Ok(()) };
    let message = format!(
        "the enclave stopped before a broker had stored the receipts of {lost} of its calls; \
         `strongroom audit verify` shows what the log has of them"
    );
    Err(Failure::unavailable(Check::ReceiptsLost, message))
}

/// At each change in the lease, drops what held an old secret and tells the host. Pools then report how they stand, so
/// this also runs when a program's files are in.
async fn follow_lease(reception: &Reception, gateway: &Gateway, status: &watch::Sender<GuestStatus>) -> ! {
    let Reception { services, dispatcher, agents, .. } = reception;
    let notes = Vec::from_iter(services.machine.cgroups().is_none().then(|| NO_CGROUPS.to_owned()));
    let mut standing = services.lease.standing();
    loop {
        let now = match standing.borrow_and_update().clone() {
            None => GuestStatus::Starting,
            Some(Ok(_)) => GuestStatus::Ready { enclave: services.key.public().id(), notes: notes.clone() },
            Some(Err(failure)) => GuestStatus::Waiting(failure),
        };
        status.send_if_modified(|before| std::mem::replace(before, now.clone()) != now);
        dispatcher.pools.values().for_each(|pool| pool.forget_retired());
        agents.forget_retired();
        gateway.forget_retired();
        tokio::select! {
            _ = standing.changed() => {}
            () = dispatcher.loader.progress.notified() => {}
        }
    }
}

struct Booted {
    reception: Arc<Reception>,
    gateway: Gateway,
    spawner: Arc<Spawner>,
}

/// No secret has arrived yet: the broker is not contacted until this is done.
async fn boot(settings: BootSettings, machine: Arc<dyn Machine>) -> Result<Booted, Failure> {
    harden();
    // The keys are made while the spawner starts.
    let prepare = async {
        let (deployment, described) = fetch_deployment(settings, &*machine).await?;
        if settings.mode != Mode::Process
            && (machine.cgroups().is_none() || deployment.programs.values().any(|p| p.root == Root::Host))
        {
            return Err(Failure::refused(
                Check::Sandbox,
                "outside `process` mode every tool needs cgroups and a `root` of its own",
            ));
        }
        let services = Arc::new(Services::new(settings, deployment, machine.clone()));
        let gateway = Gateway::new(services.deployment.clone(), &uplink(&services))?;
        Ok((services, gateway, described))
    };
    let (spawner, (services, gateway, described)) = tokio::try_join!(Spawner::start(machine.cgroups()), prepare)?;
    let (mut blueprints, mut routed) = (Vec::new(), Vec::new());
    for (name, program) in &services.deployment.programs {
        let routes = gateway.routes(program);
        let network = Network {
            authority: gateway.authority().into(),
            names: routes.names.clone(),
            aliases: routes.aliases(),
            listeners: routes.addresses(),
        };
        let can_read_secrets = services.deployment.readable_secrets_of(program).next().is_some();
        blueprints.push((name.clone(), kinds::blueprint(program, can_read_secrets, &network)));
        routed.push((name.clone(), Templates::new(kinds::recipe(program, can_read_secrets)), Arc::new(routes)));
    }
    let spawner = Arc::new(spawner);
    let loader = Arc::new(Loader::new(services.clone(), spawner.clone(), gateway.authority().into(), blueprints));
    // Here the files are at hand, so all that is wrong with them is found before anything is served.
    if settings.mode == Mode::Process {
        loader.load_all().await?;
        for (name, ..) in &routed {
            loader.layout(name).ready().await?;
        }
    }
    let budget = pool::memory_budget();
    let volumes = Volumes::new(services.clone(), spawner.clone(), loader.clone());
    let (mut pools, mut agents) = (BTreeMap::new(), Vec::new());
    for (name, templates, routes) in routed {
        let layout = loader.layout(&name).clone();
        let factory = InstanceFactory::new(name, services.clone(), spawner.clone(), layout, templates.into(), routes);
        match factory.program().agent() {
            Some(_) => agents.push(factory),
            None => _ = pools.insert(factory.name.clone(), Arc::new(AnyPool::new(factory, &volumes, budget.clone()))),
        }
    }
    let validation = Validation::new(&services.deployment, services.machine.validator());
    let dispatcher = Arc::new(Dispatcher { services: services.clone(), pools, loader, volumes, validation });
    let roster = Roster::new(services.clone(), &gateway);
    let agents = Agents::new(dispatcher.clone(), agents, &budget).into();
    let reception = Reception { services, dispatcher, agents, roster, described, challenges: Arc::default() };
    Ok(Booted { reception: reception.into(), gateway, spawner })
}

fn uplink(services: &Services) -> Uplink {
    let machine = services.machine.clone();
    let connect = move |upstream: String, host: Option<String>| {
        let machine = machine.clone();
        let dialling = async move {
            match host {
                Some(host) => machine.dial_host(&upstream, &host).await,
                None => machine.request(&GuestRequest::Upstream(upstream)).await,
            }
        };
        dialling.boxed()
    };
    Uplink { connect: Arc::new(connect), clock: services.clock.clone() }
}

/// Keeps secrets out of core dumps and debuggers, and makes room for many sandboxes' descriptors.
fn harden() {
    let _ = rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

async fn fetch_deployment(settings: BootSettings, machine: &dyn Machine) -> Result<(Deployment, Blob), Failure> {
    let mut bytes = Vec::new();
    let stream = machine.request(&GuestRequest::Deployment).await.map_err(host_failed)?;
    stream.take(deployment::MAX_BYTES as u64 + 1).read_to_end(&mut bytes).await.map_err(host_failed)?;
    let (expected, actual) = (settings.deployment, Digest::of(&bytes));
    if actual != expected {
        let message = format!(
            "the host served a deployment with digest {actual}, and the measured command line names {expected}; \
             launch the build's folder unchanged"
        );
        return Err(Failure::refused(Check::DeploymentDigest, message));
    }
    Ok((Deployment::parse(&bytes).map_err(|error| Failure::usage(Check::Deployment, error))?, bytes.into()))
}
