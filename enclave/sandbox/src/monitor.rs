//! Watches one sandbox until it ends: its reports, its blocked system calls, its limits and its drift.

use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::process::Signal;
use strongroom_protocol::deployment::Limits;
use strongroom_protocol::descriptors::AsyncPackets;
use tokio::io::unix::AsyncFd;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::census::Window;
use crate::cgroup::Cgroup;
use crate::ending::{Ending, Limit};
use crate::messages::Report;
use crate::sandbox::{Observer, RESULT_TIME};
use crate::{sys, syscalls};

/// Without cgroups this bounds how far a tool can overshoot its memory. Most calls end before the first look.
const BUSY_WITHOUT_CGROUPS: Duration = Duration::from_millis(15);
const BUSY: Duration = Duration::from_millis(100);
/// A look at many processes that share pages, as a browser's do, is slow. The next waits this many times as long.
const REST_PER_LOOK: u32 = 10;
const IDLE: Duration = Duration::from_secs(1);

/// What a sandbox's handle and its monitor share.
pub(crate) struct Shared {
    pub(crate) init: OwnedFd,
    pub(crate) window: Window,
    pub(crate) busy: watch::Sender<bool>,
    pub(crate) ending: watch::Sender<Option<Ending>>,
    /// Processor time, in milliseconds, that does not count against the present call.
    pub(crate) cpu_spent_before: AtomicU64,
    pub(crate) captured: Mutex<Option<Result<OwnedFd, String>>>,
}

impl Shared {
    /// The first ending stands, and whoever gave it kills the sandbox.
    pub(crate) fn end(&self, ending: Ending) {
        if self.record(ending) {
            self.kill();
        }
    }

    fn record(&self, ending: Ending) -> bool {
        self.ending.send_if_modified(|slot| slot.is_none() && slot.replace(ending).is_none())
    }

    /// Killing a PID namespace's first process kills all of it.
    fn kill(&self) {
        let _ = rustix::process::pidfd_send_signal(&self.init, Signal::KILL);
    }
}

pub(crate) struct Monitor {
    pub(crate) shared: Arc<Shared>,
    pub(crate) control: AsyncPackets,
    pub(crate) held_calls: AsyncFd<OwnedFd>,
    pub(crate) cgroup: Option<Cgroup>,
    pub(crate) limits: Limits,
    pub(crate) observer: Arc<dyn Observer>,
}

impl Monitor {
    pub(crate) async fn run(self) {
        let mut busy = self.shared.busy.subscribe();
        let mut next_look = Instant::now() + self.interval(*busy.borrow_and_update());
        let mut is_empty = false;
        let ending = loop {
            tokio::select! {
                report = self.control.receive() => {
                    is_empty = matches!(report, Ok((Report::Exited { stragglers: false, .. }, _)));
                    break self.conclude(report.ok());
                }
                name = self.next_blocked_call() => self.observer.blocked(name),
                _ = busy.changed() => next_look = next_look.min(Instant::now() + self.interval(*busy.borrow())),
                () = tokio::time::sleep_until(next_look) => {
                    let began = Instant::now();
                    if let Some(ending) = self.inspect(0) {
                        break ending;
                    }
                    let rest = BUSY.min(began.elapsed() * REST_PER_LOOK);
                    next_look = Instant::now() + rest.max(self.interval(*busy.borrow()));
                }
            }
        };
        if let Ending::Drift(what) = &ending {
            self.observer.drifted(what);
        }
        self.shared.record(ending);
        if is_empty {
            tokio::time::sleep(RESULT_TIME).await;
        }
        self.shared.kill();
    }

    fn interval(&self, busy: bool) -> Duration {
        match (busy, &self.cgroup) {
            (true, None) => BUSY_WITHOUT_CGROUPS,
            (true, Some(_)) => BUSY,
            (false, _) => IDLE,
        }
    }

    fn conclude(&self, report: Option<(Report, Vec<OwnedFd>)>) -> Ending {
        match report {
            Some((Report::Exited { status, stragglers }, _)) => {
                // The tool itself has gone, and counted while it ran.
                let overrun = if stragglers { self.inspect(1) } else { self.limit_recorded() };
                overrun.unwrap_or(Ending::Exited(ExitStatus::from_raw(status)))
            }
            Some((Report::NotExecutable(cause), _)) => Ending::NotExecutable(cause),
            Some((Report::Captured(done), mut passed)) => {
                let image = done.and_then(|()| passed.pop().ok_or("the runtime is out of file descriptors".into()));
                *self.shared.captured.lock().expect("no panic holds an image") = Some(image);
                Ending::Killed
            }
            _ => self.limit_recorded().unwrap_or(Ending::Killed),
        }
    }

    /// The limits whose passing leaves a mark.
    fn limit_recorded(&self) -> Option<Ending> {
        let scratch = self.shared.window.scratch_is_full().then_some(Limit::Scratch);
        scratch.or_else(|| self.cgroup.as_ref()?.limit_hit()).map(Ending::Limit)
    }

    fn inspect(&self, uncounted_tasks: u32) -> Option<Ending> {
        if let Some(ending) = self.limit_recorded() {
            return Some(ending);
        }
        let Shared { window, cpu_spent_before, .. } = &*self.shared;
        let census = window.census().ok()?;
        if let Some(what) = &census.drift {
            return Some(Ending::Drift(what.clone()));
        }
        let Limits { memory, processes, time_ms, cpu_millis, .. } = self.limits;
        let is_too_large = || census.resident > memory && window.exact_memory(&census) > memory;
        if let Some(cgroup) = &self.cgroup {
            return (cgroup.is_roomy && is_too_large()).then_some(Ending::Limit(Limit::Memory));
        }
        let cpu = (census.cpu.as_millis() as u64).saturating_sub(cpu_spent_before.load(Ordering::Relaxed));
        let limit = if census.tasks + uncounted_tasks > processes {
            Limit::Processes
        } else if is_too_large() {
            Limit::Memory
        } else if cpu > time_ms.saturating_mul(cpu_millis.into()) / 1000 + BUSY.as_millis() as u64 {
            // Nothing can slow a tool down here, so it gets what its rate would add up to in its time.
            Limit::Cpu
        } else {
            return None;
        };
        Some(Ending::Limit(limit))
    }

    async fn next_blocked_call(&self) -> &'static str {
        while let Ok(mut ready) = self.held_calls.readable().await {
            let mut listener = [PollFd::new(self.held_calls.get_ref(), PollFlags::IN)];
            let _ = rustix::event::poll(&mut listener, Some(&Default::default()));
            if listener[0].revents().contains(PollFlags::IN) {
                if let Ok(number) = sys::refuse_held_call(self.held_calls.get_ref()) {
                    return syscalls::name(number);
                }
            } else if ready.ready().is_read_closed() {
                break;
            } else {
                ready.clear_ready();
            }
        }
        std::future::pending().await
    }
}
