//! One caller's share of the enclave, across all its connections. Past it, a call is refused at once and never queued.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use strongroom_protocol::deployment::Caller;
use strongroom_protocol::{Check, Failure};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MAX_CONNECTIONS: usize = 128;

pub(crate) struct Quota {
    connections: Arc<Semaphore>,
    calls: Arc<Semaphore>,
    concurrency: u32,
    calls_per_second: u32,
    /// When the calls so far would all have been made at exactly the allowed rate.
    paid_until: Mutex<Instant>,
}

impl Quota {
    pub(crate) fn new(caller: &Caller) -> Self {
        Self {
            connections: Semaphore::new(MAX_CONNECTIONS).into(),
            calls: Semaphore::new(caller.concurrency as usize).into(),
            concurrency: caller.concurrency,
            calls_per_second: caller.calls_per_second,
            paid_until: Instant::now().into(),
        }
    }

    pub(crate) fn connect(&self) -> Result<OwnedSemaphorePermit, Failure> {
        let message = format!("this caller has {MAX_CONNECTIONS} connections open already; close one");
        self.connections
            .clone()
            .try_acquire_owned()
            .map_err(|_| Failure::unavailable(Check::CallerConnections, message))
    }

    /// Waits until no call runs, and lets none begin for as long as the result is kept.
    pub(crate) async fn drain(&self) -> OwnedSemaphorePermit {
        self.calls.clone().acquire_many_owned(self.concurrency).await.expect("a quota is never closed")
    }

    pub(crate) fn call(&self) -> Result<OwnedSemaphorePermit, Failure> {
        let place = self.calls.clone().try_acquire_owned().map_err(|_| {
            let message =
                format!("this caller has {} calls running; wait for one, or raise its `concurrency`", self.concurrency);
            Failure::unavailable(Check::Concurrency, message)
        })?;
        self.pace().map(|()| place)
    }

    /// A second's worth of calls may come at once.
    pub(crate) fn pace(&self) -> Result<(), Failure> {
        let (second, now) = (Duration::from_secs(1), Instant::now());
        let mut paid_until = self.paid_until.lock().expect("no panic holds a quota");
        match second.checked_div(self.calls_per_second).map(|price| now.max(*paid_until) + price) {
            Some(until) if until <= now + second => *paid_until = until,
            _ => {
                let message = format!(
                    "this caller may make {} calls a second; slow down, or raise its `rate`",
                    self.calls_per_second
                );
                return Err(Failure::unavailable(Check::Rate, message));
            }
        }
        Ok(())
    }
}
