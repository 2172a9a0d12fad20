//! The tasks of one connection, which must end with it.

use tokio_util::sync::{CancellationToken, DropGuard};

#[derive(Clone, Default)]
pub(super) struct Tasks(CancellationToken);

impl Tasks {
    /// Dropping it ends all the tasks.
    pub(super) fn guard(&self) -> DropGuard {
        self.0.clone().drop_guard()
    }

    pub(super) fn end(&self) {
        self.0.cancel();
    }

    pub(super) fn have_ended(&self) -> bool {
        self.0.is_cancelled()
    }
}

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, task: F) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(task));
    }
}
