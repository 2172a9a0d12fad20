//! Files that are on their way to the spawner, as those who wait for them see them.

use strongroom_protocol::Failure;
use strongroom_sandbox::BlueprintId;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

/// One program's files.
pub(crate) type Layout = Arrival<BlueprintId>;

pub(crate) struct Arrival<T> {
    outcome: SetOnce<Result<T, Failure>>,
    needed: CancellationToken,
}

impl<T> Default for Arrival<T> {
    fn default() -> Self {
        Self { outcome: SetOnce::new(), needed: CancellationToken::new() }
    }
}

impl<T: Clone> Arrival<T> {
    /// Waits until the files have had their turn.
    pub(crate) async fn ready(&self) -> Result<T, Failure> {
        self.outcome.wait().await.clone()
    }

    /// For a call: the files do not wait for their turn.
    pub(crate) async fn hurry(&self) -> Result<T, Failure> {
        self.needed.cancel();
        self.ready().await
    }

    pub(crate) fn is_loading(&self) -> bool {
        !self.outcome.initialized()
    }

    /// Returns once a call waits.
    pub(crate) async fn needed(&self) {
        self.needed.cancelled().await;
    }

    pub(crate) fn settle(&self, outcome: Result<T, Failure>) {
        let _ = self.outcome.set(outcome);
    }
}
