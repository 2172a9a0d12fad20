//! The runtime's handle on the spawner.

mod archives;
mod template;
mod volumes;

use std::fs::File;
use std::io::{self, Seek, Write};
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::fs::MemfdFlags;
use strongroom_protocol::deployment::Limits;
use strongroom_protocol::descriptors::{self, AsyncPackets};
use strongroom_protocol::{Check, Failure, wire};
use tokio::net::{TcpSocket, TcpStream};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use crate::blueprint::Blueprint;
use crate::cgroup::Cgroup;
use crate::messages::{Done, Order, Report, Role, SPAWNER_ARGUMENT};
use crate::sandbox::{Observer, Sandbox, Sockets};
use crate::volume::Volume;
pub use template::Template;
pub use volumes::{FILE_OVERHEAD_BYTES, memory_of};

pub struct Spawner {
    orders: AsyncPackets,
    process: Mutex<Child>,
    cgroups: Option<PathBuf>,
    blueprints: AtomicUsize,
}

#[derive(Clone, Copy)]
pub struct BlueprintId {
    number: usize,
    limits: Limits,
}

fn unavailable(cause: impl ToString) -> Failure {
    let message = format!("sandboxes cannot be made: {}; `strongroom doctor` shows the fix", cause.to_string());
    Failure::unavailable(Check::Sandbox, message)
}

impl Spawner {
    /// Runs this same executable afresh, with an empty environment. Sandboxes' cgroups are made under `cgroups`.
    pub async fn start(cgroups: Option<PathBuf>) -> Result<Self, Failure> {
        let (ours, theirs) = descriptors::packet_pair().map_err(unavailable)?;
        let process = Command::new("/proc/self/exe")
            .arg0("strongroom")
            .arg(SPAWNER_ARGUMENT)
            .env_clear()
            .current_dir("/")
            .stdin(theirs)
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .map_err(unavailable)?;
        let orders = AsyncPackets::new(ours).map_err(unavailable)?;
        let spawner = Self { orders, process: process.into(), cgroups, blueprints: 0.into() };
        spawner.carry_out(Order::Begin { cgroups: spawner.cgroups.is_some() }, None).await?;
        Ok(spawner)
    }

    pub async fn exited(&self) -> Failure {
        let _ = self.process.lock().await.wait().await;
        Failure::unavailable(Check::Sandbox, "the sandbox spawner has died")
    }

    /// Ends the spawner and, with it, every sandbox, and waits until they have gone.
    pub async fn stop(&self) {
        self.orders.close();
        self.exited().await;
    }

    /// The blueprint's archives must have been unpacked.
    pub async fn define(&self, blueprint: &Blueprint) -> Result<BlueprintId, Failure> {
        let mut file = memory_file().map_err(unavailable)?;
        file.write_all(&wire::encode(blueprint)).and_then(|()| file.rewind()).map_err(unavailable)?;
        let number = self.blueprints.fetch_add(1, Ordering::Relaxed);
        self.carry_out(Order::Define(number), Some(file.as_fd())).await?;
        Ok(BlueprintId { number, limits: blueprint.limits })
    }

    /// For a blueprint with no mount point.
    pub async fn spawn(&self, id: BlueprintId, observer: Arc<dyn Observer>) -> Result<(Sandbox, Sockets), Failure> {
        self.spawn_with(id, observer, &[], None).await
    }

    /// `volumes` are in the order of the blueprint's mount points. The program is a copy of `template`, if there is one.
    pub async fn spawn_with(
        &self,
        id: BlueprintId,
        observer: Arc<dyn Observer>,
        volumes: &[&Volume],
        template: Option<&Template>,
    ) -> Result<(Sandbox, Sockets), Failure> {
        let role = if template.is_some() { Role::Copy } else { Role::Program };
        self.spawn_as(id, role, observer, volumes, template).await
    }

    async fn spawn_as(
        &self,
        id: BlueprintId,
        role: Role,
        observer: Arc<dyn Observer>,
        volumes: &[&Volume],
        template: Option<&Template>,
    ) -> Result<(Sandbox, Sockets), Failure> {
        let limits = id.limits;
        let spawned = async {
            let cgroup = self.cgroups.as_deref().map(|parent| cgroup(parent, id, limits, volumes)).transpose()?;
            let entrance = cgroup.as_ref().map(Cgroup::entrance).transpose()?;
            let mut attached = Vec::from_iter(template.map(Template::image));
            attached.extend(volumes.iter().map(|volume| volume.namespace.as_fd()));
            attached.extend(entrance.iter().map(File::as_fd));
            let control = self.order(Order::Spawn { blueprint: id.number, role }, attached).await?;
            match control.receive().await? {
                (Report::Ready, passed) => Sandbox::new(role, control, passed, cgroup, limits, observer, volumes),
                (Report::Unavailable(cause), _) => Err(io::Error::other(cause)),
                _ => Err(io::Error::other("a sandbox ended while it was being made")),
            }
        };
        spawned.await.map_err(unavailable)
    }

    /// Connects to a port that the sandbox's program listens on.
    pub async fn connect(&self, sandbox: &Sandbox, port: u16) -> io::Result<TcpStream> {
        let answer = self.order(Order::Socket, Some(sandbox.network.as_fd())).await?;
        let (done, mut passed) = answer.receive::<Done>().await?;
        done.map_err(io::Error::other)?;
        let socket = passed.pop().ok_or_else(|| io::Error::other("the runtime is out of file descriptors"))?;
        TcpSocket::from_std_stream(socket.into()).connect((Ipv4Addr::LOCALHOST, port).into()).await
    }

    async fn order<'a>(
        &self,
        order: Order,
        files: impl IntoIterator<Item = BorrowedFd<'a>>,
    ) -> io::Result<AsyncPackets> {
        let (ours, theirs) = descriptors::packet_pair()?;
        let mut attached = vec![theirs.as_fd()];
        for file in files {
            attached.push(file);
        }
        self.orders.send(&order, &attached).await?;
        AsyncPackets::new(ours)
    }

    async fn carry_out(&self, order: Order, file: Option<BorrowedFd<'_>>) -> Result<(), Failure> {
        let answer = self.order(order, file).await.map_err(unavailable)?;
        answer.receive::<Done>().await.map_err(unavailable)?.0.map_err(unavailable)
    }
}

fn cgroup(parent: &Path, id: BlueprintId, limits: Limits, volumes: &[&Volume]) -> io::Result<Cgroup> {
    let new = || Cgroup::with_room(parent, &limits, volumes.iter().map(|volume| volume.memory).sum());
    volumes.first().map_or_else(new, |volume| volume.cgroup(id.number, new))
}

fn memory_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("strongroom", MemfdFlags::CLOEXEC)?.into())
}
