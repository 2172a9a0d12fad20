//! The memory that large inputs may take, for all callers together and for each.

use std::sync::Arc;

use strongroom_protocol::{Check, Failure};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

/// A caller's `concurrency` bounds what these add up to, and large inputs cannot crowd them out.
const SMALL_BYTES: usize = 64 << 10;
const TOTAL: Size = Size { bytes: 128 << 20, readers: 4 };
const FOR_EACH_CALLER: Size = Size { bytes: 96 << 20, readers: 2 };

struct Size {
    /// Of the inputs of running calls.
    bytes: usize,
    /// Of messages that are still arriving.
    readers: usize,
}

struct Account {
    bytes: Arc<Semaphore>,
    readers: Semaphore,
}

impl From<Size> for Account {
    fn from(size: Size) -> Self {
        Self { bytes: Semaphore::new(size.bytes).into(), readers: Semaphore::new(size.readers) }
    }
}

pub(crate) struct Budget(Arc<Account>);

/// One caller's part of the budget.
pub(crate) struct Share {
    own: Account,
    total: Arc<Account>,
}

impl Budget {
    pub(crate) fn new() -> Self {
        Self(Arc::new(TOTAL.into()))
    }

    pub(crate) fn share(&self) -> Share {
        Share { own: FOR_EACH_CALLER.into(), total: self.0.clone() }
    }
}

impl Share {
    /// Waits until a message of this size may be read. It cannot be refused unread, as the call's id is inside.
    pub(crate) async fn turn_to_read(&self, size: usize) -> Option<[SemaphorePermit<'_>; 2]> {
        if size <= SMALL_BYTES {
            return None;
        }
        Some([self.own.readers.acquire().await.ok()?, self.total.readers.acquire().await.ok()?])
    }

    pub(crate) fn hold(&self, bytes: usize) -> Result<[OwnedSemaphorePermit; 2], Failure> {
        let size = if bytes <= SMALL_BYTES { 0 } else { u32::try_from(bytes).unwrap_or(u32::MAX) };
        let take = |account: &Account, whose, limit: Size| {
            account.bytes.clone().try_acquire_many_owned(size).map_err(|_| {
                let limit = limit.bytes >> 20;
                let message =
                    format!("the inputs of {whose} running calls would pass {limit} MiB; wait for one to end");
                Failure::unavailable(Check::InputBudget, message)
            })
        };
        Ok([take(&self.own, "this caller's", FOR_EACH_CALLER)?, take(&self.total, "the enclave's", TOTAL)?])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_caller_leaves_room_for_another_and_small_inputs_always_pass() {
        let (budget, input) = (Budget::new(), 16 << 20);
        let (greedy, other) = (budget.share(), budget.share());
        let mut held = Vec::from_iter(std::iter::from_fn(|| greedy.hold(input).ok()));
        assert_eq!(held.len(), 6);
        held.extend(std::iter::from_fn(|| other.hold(input).ok()));
        assert_eq!((held.len(), other.hold(input).unwrap_err().check.name()), (8, "input_budget"));
        assert!(greedy.hold(SMALL_BYTES).is_ok());
        drop(held.remove(0));
        assert!(other.hold(input).is_ok());
    }
}
