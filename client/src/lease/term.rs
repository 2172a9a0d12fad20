use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep_until};

/// How soon the end of a lease is noticed after the machine has slept through it.
const WAKE_UP_TIME: Duration = Duration::from_secs(1);

/// When a lease ends.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    ends: Instant,
    /// The steady clock stands still while a machine sleeps. A host can set this one, which only shortens a lease.
    ends_by_wall_clock: SystemTime,
}

impl Term {
    pub fn until(ends: Instant) -> Self {
        Self { ends, ends_by_wall_clock: SystemTime::now() + ends.saturating_duration_since(Instant::now()) }
    }

    pub fn has_ended(&self) -> bool {
        self.ends <= Instant::now() || self.ends_by_wall_clock <= SystemTime::now()
    }

    pub(super) fn time_left(&self) -> Duration {
        self.ends.saturating_duration_since(Instant::now())
    }

    pub(super) async fn ended(self) {
        while !self.has_ended() {
            sleep_until(self.ends.min(Instant::now() + WAKE_UP_TIME)).await;
        }
    }
}
