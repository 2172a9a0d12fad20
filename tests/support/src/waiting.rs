//! Waits that give up by how much work could have been done, so that a busy machine only makes a test slower.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

/// Long enough for a guest to boot without KVM.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(400);
const POLL: Duration = Duration::from_millis(20);

/// Counts only the time that a running thread has had on a processor.
struct Progress {
    left: Duration,
    looked: Instant,
    processors: u32,
}

impl Progress {
    fn up_to(limit: Duration) -> Self {
        let processors = std::thread::available_parallelism().unwrap().get() as u32;
        Self { left: limit, looked: Instant::now(), processors }
    }

    fn has_run_out(&mut self) -> bool {
        // The fourth field is the threads that are ready to run, over all that exist.
        let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
        let ready = load.split([' ', '/']).nth(3).and_then(|count| count.parse().ok()).unwrap_or(0);
        let passed = std::mem::replace(&mut self.looked, Instant::now()).elapsed();
        self.left = self.left.saturating_sub(passed * self.processors / self.processors.max(ready));
        self.left.is_zero()
    }
}

/// Polls until `condition` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, condition: impl FnMut() -> Option<T>) -> T {
    wait_up_to(WAIT_TIMEOUT / 4, || what.into(), condition)
}

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// As [`wait_for`], with `what` asked only on giving up.
#[track_caller]
pub fn wait_up_to<T>(limit: Duration, what: impl Fn() -> String, mut condition: impl FnMut() -> Option<T>) -> T {
    let mut progress = Progress::up_to(limit);
    loop {
        if let Some(value) = condition() {
            return value;
        }
        assert!(!progress.has_run_out(), "timed out waiting for {}", what());
        std::thread::sleep(POLL);
    }
}

/// `None` if the sender has gone, or nothing came.
pub fn receive<T>(channel: &Receiver<T>, limit: Duration) -> Option<T> {
    let mut progress = Progress::up_to(limit);
    loop {
        match channel.recv_timeout(10 * POLL) {
            Err(RecvTimeoutError::Timeout) if !progress.has_run_out() => {}
            received => return received.ok(),
        }
    }
}
