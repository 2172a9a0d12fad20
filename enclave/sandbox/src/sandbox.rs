//! One sandbox, as the runtime holds it.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use strongroom_protocol::deployment::Limits;
use strongroom_protocol::descriptors::AsyncPackets;
use strongroom_protocol::{Check, Failure, Secret, wire};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::watch;
use zeroize::Zeroizing;

use crate::census::Window;
use crate::cgroup::Cgroup;
use crate::ending::Ending;
use crate::messages::{Descriptors, Role, Start};
use crate::monitor::{Monitor, Shared};
use crate::sys;
use crate::volume::Volume;

/// Taking an empty sandbox down, and making the next, wait this long after a call, so that its result leaves first.
pub const RESULT_TIME: Duration = Duration::from_millis(1);
/// Hears of what happens in a sandbox, for the record.
pub trait Observer: Send + Sync {
    fn blocked(&self, system_call: &'static str);
    fn drifted(&self, what: &str);
}

/// A sandbox whose program waits to be started, or runs. Dropping it kills all that is in it.
pub struct Sandbox {
    shared: Arc<Shared>,
    unstarted: Option<(pipe::Sender, Stdio)>,
    role: Role,
    limits: Limits,
    pub(crate) network: OwnedFd,
}

/// The program's standard streams.
pub struct Stdio {
    pub stdin: pipe::Sender,
    pub stdout: pipe::Receiver,
    pub stderr: pipe::Receiver,
}

/// Sockets in the sandbox's network namespace, for the gateway to serve.
pub struct Sockets {
    pub names: UdpSocket,
    /// In the blueprint's order.
    pub listeners: Vec<TcpListener>,
}

impl Sandbox {
    pub(crate) fn new(
        role: Role,
        control: AsyncPackets,
        passed: Vec<OwnedFd>,
        cgroup: Option<Cgroup>,
        limits: Limits,
        observer: Arc<dyn Observer>,
        volumes: &[&Volume],
    ) -> io::Result<(Self, Sockets)> {
        let passed = Descriptors::from_list(passed)?;
        let nonblocking = |descriptor: OwnedFd| rustix::io::ioctl_fionbio(&descriptor, true).map(|()| descriptor);
        let held_calls = sys::watch_readable(passed.held_calls)?;
        let shared = Arc::new(Shared {
            init: passed.init,
            window: Window { proc: passed.proc, mountinfo: passed.mountinfo, scratch: passed.scratch },
            busy: watch::Sender::new(false),
            ending: watch::Sender::new(None),
            cpu_spent_before: 0.into(),
            captured: None.into(),
        });
        let start = pipe::Sender::from_owned_fd_unchecked(nonblocking(passed.start)?)?;
        let stdio = Stdio {
            stdin: pipe::Sender::from_owned_fd_unchecked(nonblocking(passed.stdin)?)?,
            stdout: pipe::Receiver::from_owned_fd_unchecked(nonblocking(passed.stdout)?)?,
            stderr: pipe::Receiver::from_owned_fd_unchecked(nonblocking(passed.stderr)?)?,
        };
        let names = UdpSocket::from_std(nonblocking(passed.names)?.into())?;
        let listen = |socket| TcpListener::from_std(nonblocking(socket)?.into());
        let listeners = passed.listeners.into_iter().map(listen).collect::<io::Result<_>>()?;
        // A volume's cgroup is free for another sandbox once nothing else holds it.
        let kept = cgroup.clone().filter(|_| !volumes.is_empty());
        tokio::spawn(Monitor { shared: shared.clone(), control, held_calls, cgroup, limits, observer }.run());
        let this = Self { shared, unstarted: Some((start, stdio)), role, limits, network: passed.network };
        volumes.iter().for_each(|volume| volume.let_in(&this.shared));
        if kept.is_some() {
            this.keep_until_gone(kept)?;
        }
        Ok((this, Sockets { names, listeners }))
    }

    /// Drops `value` once the last process of the sandbox has gone, which is a moment after it has ended.
    pub fn keep_until_gone(&self, value: impl Send + 'static) -> io::Result<()> {
        let init = sys::watch_readable(self.shared.init.try_clone()?)?;
        tokio::spawn(async move {
            let _ = init.readable().await;
            drop(value);
        });
        Ok(())
    }

    /// Executes the program, with `revealed` added to its environment. A sandbox starts once.
    pub async fn start(&mut self, revealed: Vec<(String, Secret)>) -> Result<Stdio, Failure> {
        self.start_as(None, revealed).await
    }

    /// As [`Self::start`], with `argv` in place of the blueprint's.
    pub async fn start_as(
        &mut self,
        argv: Option<Vec<String>>,
        revealed: Vec<(String, Secret)>,
    ) -> Result<Stdio, Failure> {
        assert!(revealed.is_empty() || !self.role.has_image(), "a copy has its template's variables");
        let (mut start, mut stdio) = self.unstarted.take().expect("a sandbox is started once");
        self.shared.busy.send_replace(true);
        let is_told = start.write_all(&Zeroizing::new(wire::encode(&Start { argv, revealed }))).await.is_ok();
        drop(start);
        let first_byte =
            if is_told && self.role.has_image() { stdio.stdout.read_u8().await.ok() } else { is_told.then_some(0) };
        match first_byte {
            Some(0) => Ok(stdio),
            Some(_) => Err(Failure::tool(Check::Command, "it writes to standard output when it is forked")),
            None => Err(self.failure().await),
        }
    }

    /// A template's image, or why it has none. `None` if it ended before it was ready.
    pub(crate) async fn captured(&self) -> Option<Result<OwnedFd, String>> {
        self.ended().await;
        self.shared.captured.lock().expect("no panic holds an image").take()
    }

    /// A file in its `/tmp`, which may be anything that the program has put there.
    pub(crate) fn read_scratch(&self, name: &str, limit: u64) -> Option<Vec<u8>> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::openat(&self.shared.window.scratch, name, flags, Mode::empty()).ok()?);
        let size = file.metadata().ok().filter(|facts| facts.is_file() && facts.len() <= limit)?.len();
        let mut bytes = vec![0; size as usize];
        file.read_exact_at(&mut bytes, 0).ok().map(|()| bytes)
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
        let early = || Failure::tool(Check::ExitStatus, "the tool exited before it answered");
        self.ended().await.failure(&self.limits).unwrap_or_else(early)
    }

    pub fn has_ended(&self) -> bool {
        self.shared.ending.borrow().is_some()
    }

    /// Kills all that is in the sandbox. `ending` stands unless it had ended already.
    pub fn end(&self, ending: Ending) {
        self.shared.end(ending);
    }

    /// A running program that waits for a call is looked at less often, and starts that call with a full CPU budget.
    /// Returns the memory that it holds.
    pub fn rest(&self) -> u64 {
        self.shared.busy.send_replace(false);
        let Some(census) = self.unstarted.is_none().then(|| self.shared.window.census().ok()).flatten() else {
            return 0;
        };
        self.shared.cpu_spent_before.store(census.cpu.as_millis() as u64, Ordering::Relaxed);
        census.resident
    }

    pub fn wake(&self) {
        self.shared.busy.send_replace(true);
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.end(Ending::Killed);
    }
}
