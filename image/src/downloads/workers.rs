//! Work on threads of its own.

use std::sync::atomic::{AtomicUsize, Ordering};

use strongroom_protocol::Failure;

/// A blocking HTTP client cannot live on a thread of an async runtime, and a build may be started from one.
pub(crate) fn apart<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().expect("a worker does not panic"))
}

/// The results, in the items' order. After a failure no other item is begun.
pub(crate) fn side_by_side<T: Sync, R: Send>(
    items: &[T],
    workers: usize,
    work: impl Fn(&T) -> Result<R, Failure> + Sync,
) -> Result<Vec<R>, Failure> {
    let next = AtomicUsize::new(0);
    let take = || {
        let index = next.fetch_add(1, Ordering::Relaxed);
        Some((index, work(items.get(index)?).inspect_err(|_| next.store(items.len(), Ordering::Relaxed))))
    };
    let mut results: Vec<_> = std::thread::scope(|scope| {
        let start = |_| scope.spawn(|| Vec::from_iter(std::iter::from_fn(take)));
        let workers = Vec::from_iter((0..workers.min(items.len())).map(start));
        workers.into_iter().flat_map(|worker| worker.join().expect("a worker does not panic")).collect()
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
