//! Stopping without failing a call: decline new ones, let the others end, and let their callers have the results.

use std::time::Duration;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// How long connections stay open after the last call. A request that is on its way is then declined and not cut off,
/// and a caller can still fetch its agent's receipt and labels.
pub(crate) const LINGER: Duration = Duration::from_secs(2);

pub(crate) struct Drain {
    /// Callers' new calls are declined. An agent that serves a request can still make its own.
    pub(crate) begun: CancellationToken,
    /// No call is left, and callers are told to send nothing more.
    pub(crate) closing: CancellationToken,
    /// Each connection closes once it has written what it owes.
    pub(crate) closed: CancellationToken,
    pub(crate) calls: TaskTracker,
    pub(crate) connections: TaskTracker,
}

/// One whose `wait` returns whenever it is empty.
pub(crate) fn counter() -> TaskTracker {
    let tracker = TaskTracker::new();
    tracker.close();
    tracker
}

impl Drain {
    pub(crate) fn new() -> Self {
        let (begun, closing, closed) = Default::default();
        Self { begun, closing, closed, calls: counter(), connections: counter() }
    }

    /// The host decides how long this may take.
    pub(crate) async fn run(&self) {
        self.begun.cancel();
        self.calls.wait().await;
        self.closing.cancel();
        let _ = timeout(LINGER, self.connections.wait()).await;
        self.closed.cancel();
        self.connections.wait().await;
        // A request whose body was still coming in may have begun meanwhile.
        self.calls.wait().await;
    }
}
