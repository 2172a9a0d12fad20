//! What callers can ask of a booted enclave, whichever way they came in.

use std::sync::Arc;

use strongroom_protocol::call::Credentials;
use strongroom_protocol::personal::{Answer, Request};
use strongroom_protocol::{Blob, Check, Failure};
use tokio::sync::broadcast::error::RecvError;

use crate::agents::Agents;
use crate::dispatch::Dispatcher;
use crate::personal;
use crate::roster::{Known, Roster};
use crate::services::Services;

pub(crate) struct Reception {
    pub(crate) services: Arc<Services>,
    pub(crate) dispatcher: Arc<Dispatcher>,
    pub(crate) agents: Arc<Agents>,
    pub(crate) roster: Roster,
    /// The deployment's very bytes.
    pub(crate) described: Blob,
    /// Held while evidence is made for a caller.
    pub(crate) challenges: Arc<tokio::sync::Mutex<()>>,
}

impl Reception {
    pub(crate) fn credentials(&self) -> Result<Arc<Credentials>, Failure> {
        let standing = self.services.lease.standing().borrow().clone();
        standing.unwrap_or_else(|| Err(Failure::unavailable(Check::Lease, "the enclave has not been admitted yet")))
    }

    pub(crate) async fn personal(&self, known: &Known, request: Request) -> Result<Answer, Failure> {
        // One who is revoked may still have their data deleted.
        if matches!(request, Request::Forget) {
            known.quota.pace()?;
            let _drained = self.clear_out(known).await;
            return personal::serve(&self.services, &known.name, request).await;
        }
        if !matches!(request, Request::Unset { .. }) {
            self.services.lease.check_caller(&known.name)?;
        }
        let _place = (!matches!(request, Request::List)).then(|| known.quota.call()).transpose()?;
        personal::serve(&self.services, &known.name, request).await
    }

    /// For the callers who ask another enclave to forget them.
    pub(crate) async fn follow_deletions(self: Arc<Self>) {
        let mut forgotten = self.services.lease.forgotten();
        loop {
            let caller = match forgotten.recv().await {
                Ok(caller) => caller,
                Err(RecvError::Lagged(_)) => continue,
                Err(RecvError::Closed) => return,
            };
            let this = self.clone();
            tokio::spawn(async move {
                match this.roster.find(&caller) {
                    Some(known) => drop(this.clear_out(&known).await),
                    None => this.delete_idle(&caller).await,
                }
            });
        }
    }

    /// Ends all that a caller has in this enclave. No call of theirs begins for as long as the result is kept.
    async fn clear_out(&self, known: &Known) -> impl Send + use<> {
        let mut draining = std::pin::pin!(known.quota.drain());
        // It takes the free places first, so that no call begins behind those that are ended.
        let drained = futures_util::FutureExt::now_or_never(&mut draining);
        known.end_conversations();
        let drained = match drained {
            Some(drained) => drained,
            None => draining.await,
        };
        self.delete_idle(&known.name).await;
        drained
    }

    async fn delete_idle(&self, caller: &str) {
        self.agents.forget(caller);
        self.dispatcher.volumes.close_all_of(caller).await;
    }
}
