//! The broker's time. The host sets the guest's own wall clock, so that one decides nothing.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rustls::pki_types::UnixTime;
use rustls::time_provider::TimeProvider;

#[derive(Debug)]
pub(crate) struct Clock {
    booted: Instant,
    /// When the runtime started, by the broker's clock. Zero until the first lease.
    booted_ms: AtomicU64,
}

impl Clock {
    pub(crate) fn new() -> Self {
        Self { booted: Instant::now(), booted_ms: 0.into() }
    }

    pub(crate) fn set(&self, now_ms: u64) {
        self.booted_ms.store(now_ms.saturating_sub(self.uptime_ms()), Ordering::Relaxed);
    }

    pub(crate) fn now_ms(&self) -> u64 {
        self.booted_ms.load(Ordering::Relaxed) + self.uptime_ms()
    }

    fn uptime_ms(&self) -> u64 {
        self.booted.elapsed().as_millis() as u64
    }
}

impl TimeProvider for Clock {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(Duration::from_millis(self.now_ms())))
    }
}
