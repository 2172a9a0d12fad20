//! The memory that all volumes together may take.
//!
//! A volume that something can write to counts as full, since nothing could stop it in time. Any other counts as what it
//! holds, so many callers can each keep a little.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};
use tokio::time::timeout;

/// How long a call waits for other calls to give room back.
const WAITING_TIME: Duration = Duration::from_secs(10);
/// How often it asks meanwhile for an idle volume to be closed.
const ASKING_PERIOD: Duration = Duration::from_millis(250);

pub(super) struct Room {
    pub(super) total: u64,
    free: watch::Sender<u64>,
    /// Told while a volume waits for room.
    pub(super) wanted: Notify,
}

impl Room {
    /// Half of what tools' archives leave: those that are in memory, and `coming` bytes more.
    pub(super) fn of_this_machine(coming: u64) -> Arc<Self> {
        let memory = rustix::system::sysinfo();
        let unused = memory.totalram.saturating_sub(memory.sharedram) * u64::from(memory.mem_unit);
        Self::new(unused.saturating_sub(coming) / 2)
    }

    fn new(total: u64) -> Arc<Self> {
        Self { total, free: watch::Sender::new(total), wanted: Notify::new() }.into()
    }
}

/// One volume's part of the room.
pub(super) struct Share {
    pub(super) room: Arc<Room>,
    /// What the volume takes when it is full.
    pub(super) most: u64,
    state: Mutex<State>,
}

struct State {
    writers: usize,
    taken: u64,
    last_used: Instant,
}

impl Share {
    pub(super) fn new(room: &Arc<Room>, most: u64) -> Self {
        Self { room: room.clone(), most, state: State { writers: 0, taken: 0, last_used: Instant::now() }.into() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic holds a volume's share")
    }

    /// False if no room came in time.
    pub(super) async fn add_writer(&self) -> bool {
        let mut free = self.room.free.subscribe();
        let added = async {
            while !self.try_to_add_writer() {
                self.room.wanted.notify_waiters();
                let _ = timeout(ASKING_PERIOD, free.changed()).await;
            }
        };
        self.most <= self.room.total && timeout(WAITING_TIME, added).await.is_ok()
    }

    fn try_to_add_writer(&self) -> bool {
        let mut state = self.state();
        let wanted = self.most - state.taken;
        let take = |free: &mut u64| free.checked_sub(wanted).map(|left| *free = left).is_some();
        let fits = wanted == 0 || self.room.free.send_if_modified(take);
        if fits {
            (state.writers, state.taken) = (state.writers + 1, self.most);
        }
        fits
    }

    pub(super) fn remove_writer(&self) {
        let mut state = self.state();
        (state.writers, state.last_used) = (state.writers - 1, Instant::now());
    }

    pub(super) fn last_used(&self) -> Instant {
        self.state().last_used
    }

    /// Gives back what the volume does not hold, unless it has a writer.
    pub(super) fn shrink(&self, held: impl FnOnce() -> u64) {
        let mut state = self.state();
        if state.writers == 0 {
            let spare = state.taken.saturating_sub(held());
            state.taken -= spare;
            self.room.free.send_modify(|free| *free += spare);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let taken = self.state().taken;
        self.room.free.send_modify(|free| *free += taken);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_counts_in_full_while_it_has_a_writer_and_then_as_what_it_holds() {
        let room = Room::new(100);
        let [first, second, third] = [60; 3].map(|most| Share::new(&room, most));
        assert!(first.try_to_add_writer() && first.try_to_add_writer() && !second.try_to_add_writer());
        first.remove_writer();
        first.shrink(|| 30);
        assert!(!second.try_to_add_writer(), "one writer is left");
        first.remove_writer();
        first.shrink(|| 30);
        assert!(second.try_to_add_writer());
        second.remove_writer();
        second.shrink(|| 11);
        assert!(!third.try_to_add_writer());
        drop(second);
        assert!(third.try_to_add_writer());
    }
}
