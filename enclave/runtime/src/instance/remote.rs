//! What stands in for the sandbox of a server that runs elsewhere.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use strongroom_protocol::deployment::Limits;
use strongroom_protocol::{Check, Failure};
use strongroom_sandbox::Ending;
use tokio::sync::SetOnce;

use crate::peer::Peer;

pub(super) struct Remote {
    limits: Limits,
    ending: HangUp,
}

/// Ends a remote server's instance.
#[derive(Clone, Default)]
pub(crate) struct HangUp(Arc<SetOnce<Failure>>);

impl HangUp {
    /// The failure stands unless the instance had ended already.
    pub(crate) fn with(&self, failure: Failure) {
        let _ = self.0.set(failure);
    }

    /// Waits for the instance's end, whoever brings it about.
    pub(crate) async fn ended(&self) -> Failure {
        self.0.wait().await.clone()
    }
}

impl Remote {
    pub(super) fn new(limits: Limits) -> Self {
        Self { limits, ending: HangUp::default() }
    }

    pub(super) fn hang_up(&self) -> HangUp {
        self.ending.clone()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ending.0.initialized()
    }
}

impl Peer for Remote {
    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn end(&self, ending: Ending) {
        self.ending.with(match ending {
            Ending::Limit(limit) => limit.failure(&self.limits),
            _ => Failure::tool(Check::Server, "the session with the remote server has ended"),
        });
    }

    fn failure(&self) -> BoxFuture<'_, Failure> {
        Box::pin(self.ending.ended())
    }
}
