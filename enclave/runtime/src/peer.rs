//! Whatever is at the other end of a server's messages.

use futures_util::future::BoxFuture;
use strongroom_protocol::Failure;
use strongroom_protocol::deployment::Limits;
use strongroom_sandbox::{Ending, Sandbox};

pub(crate) trait Peer: Send + Sync {
    fn limits(&self) -> &Limits;

    fn end(&self, ending: Ending);

    /// Waits for its end, and says what became of it.
    fn failure(&self) -> BoxFuture<'_, Failure>;
}

impl Peer for Sandbox {
    fn limits(&self) -> &Limits {
        self.limits()
    }

    fn end(&self, ending: Ending) {
        self.end(ending);
    }

    fn failure(&self) -> BoxFuture<'_, Failure> {
        Box::pin(self.failure())
    }
}
