//! Single-use sandboxes: seven namespaces, a read-only root, no capabilities, seccomp, Landlock and limits.

mod blueprint;
mod census;
mod cgroup;
mod ending;
mod inside;
mod messages;
mod monitor;
mod spawner;
mod sys;
mod syscalls;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use strongroom_protocol::deployment::Limits;
use strongroom_protocol::descriptors::AsyncPackets;
use strongroom_protocol::{Failure, Secret, wire};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::watch;
use zeroize::Zeroizing;

pub(crate) use blueprint::Network;
use census::Window;
use cgroup::Cgroup;
pub use ending::{Ending, Limit};
pub(crate) use inside::run as run_spawner;
pub(crate) use messages::Blueprint;
use messages::Start;
use monitor::{Monitor, Shared};
pub(crate) use spawner::{BlueprintId, Spawner};

/// Taking an empty sandbox down, and making the next, wait this long after a call, so that its result leaves first.
pub(crate) const RESULT_TIME: Duration = Duration::from_millis(1);
pub(crate) const SPAWNER_ARGUMENT: &str = "__spawner";
const HOSTNAME: &str = "strongroom";

/// Hears of what happens in a sandbox, for the record.
pub(crate) trait Observer: Send + Sync {
    fn blocked(&self, system_call: &'static str);
    fn drifted(&self, what: &str);
}

/// A sandbox whose program waits to be started, or runs. Dropping it kills all that is in it.
pub struct Sandbox {
    shared: Arc<Shared>,
    unstarted: Option<(pipe::Sender, Stdio)>,
    limits: Limits,
}

/// The program's standard streams.
pub struct Stdio {
    pub stdin: pipe::Sender,
    pub stdout: pipe::Receiver,
    pub stderr: pipe::Receiver,
}

/// Sockets in the sandbox's network namespace, for the gateway to serve.
pub(crate) struct Sockets {
    pub(crate) names: UdpSocket,
    /// In the blueprint's order.
    pub(crate) listeners: Vec<TcpListener>,
}

impl Sandbox {
    fn new(
        control: AsyncPackets,
        passed: Vec<OwnedFd>,
        cgroup: Option<Cgroup>,
        limits: Limits,
        observer: Arc<dyn Observer>,
    ) -> io::Result<(Self, Sockets)> {
        let mut passed = passed.into_iter();
        let mut next = || passed.next().ok_or_else(|| io::Error::other("the runtime is out of file descriptors"));
        let nonblocking = |descriptor: OwnedFd| rustix::io::ioctl_fionbio(&descriptor, true).map(|()| descriptor);
        let held_calls = sys::watch_readable(next()?)?;
        let shared = Arc::new(Shared {
            init: next()?,
            window: Window { proc: next()?, mountinfo: next()?, scratch: next()? },
            busy: watch::Sender::new(false),
            ending: watch::Sender::new(None),
            cpu_spent_before: 0.into(),
        });
        let start = pipe::Sender::from_owned_fd_unchecked(nonblocking(next()?)?)?;
        let stdio = Stdio {
            stdin: pipe::Sender::from_owned_fd_unchecked(nonblocking(next()?)?)?,
            stdout: pipe::Receiver::from_owned_fd_unchecked(nonblocking(next()?)?)?,
            stderr: pipe::Receiver::from_owned_fd_unchecked(nonblocking(next()?)?)?,
        };
        let names = UdpSocket::from_std(nonblocking(next()?)?.into())?;
        let listeners =
            passed.map(|socket| TcpListener::from_std(nonblocking(socket)?.into())).collect::<io::Result<_>>()?;
        tokio::spawn(Monitor { shared: shared.clone(), control, held_calls, cgroup, limits, observer }.run());
        Ok((Self { shared, unstarted: Some((start, stdio)), limits }, Sockets { names, listeners }))
    }

    /// Executes the program, with `revealed` added to its environment. A sandbox starts once.
    pub(crate) async fn start(&mut self, revealed: Vec<(String, Secret)>) -> Result<Stdio, Failure> {
        let (mut start, stdio) = self.unstarted.take().expect("a sandbox is started once");
        self.shared.busy.send_replace(true);
        match start.write_all(&Zeroizing::new(wire::encode(&Start { revealed }))).await {
            Ok(()) => Ok(stdio),
            Err(_) => Err(self.failure().await),
        }
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub async fn ended(&self) -> Ending {
        let mut ending = self.shared.ending.subscribe();
        let ended = ending.wait_for(Option::is_some).await;
        ended.ok().and_then(|ending| ending.clone()).unwrap_or(Ending::Killed)
    }

    /// Waits for the end of a program that should have gone on running, and says what became of it.
    pub async fn failure(&self) -> Failure {
        let early = || Failure::tool("exit_status", "the tool exited before it answered");
        self.ended().await.failure(&self.limits).unwrap_or_else(early)
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.shared.ending.borrow().is_some()
    }

    /// Kills all that is in the sandbox. `ending` stands unless it had ended already.
    pub fn end(&self, ending: Ending) {
        self.shared.end(ending);
    }

    /// A running program that waits for a call is looked at less often, and starts that call with a full CPU budget.
    /// Returns the memory that it holds.
    pub(crate) fn rest(&self) -> u64 {
        self.shared.busy.send_replace(false);
        let Some(census) = self.unstarted.is_none().then(|| self.shared.window.census().ok()).flatten() else {
            return 0;
        };
        self.shared.cpu_spent_before.store(census.cpu.as_millis() as u64, Ordering::Relaxed);
        census.resident
    }

    pub(crate) fn wake(&self) {
        self.shared.busy.send_replace(true);
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.end(Ending::Killed);
    }
}
