//! Hosted agents: HTTP servers in sandboxes, the requests that reach them, and the calls that they make.

mod endpoint;
mod exchange;
mod family;
mod heads;
mod process;
mod receipts;
mod request;
mod residence;
mod residents;

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::dispatch::Dispatcher;
use crate::factory::InstanceFactory;
pub(crate) use receipts::Receipts;
pub(crate) use request::{Asker, Upward};
use residents::Residents;

pub(crate) struct Agents {
    dispatcher: Arc<Dispatcher>,
    /// By the agent's name.
    hosted: BTreeMap<String, Arc<Residents>>,
    pub(crate) receipts: Receipts,
}

impl Agents {
    pub(crate) fn new(dispatcher: Arc<Dispatcher>, factories: Vec<InstanceFactory>, budget: &Arc<Semaphore>) -> Self {
        let host = |factory: InstanceFactory| (factory.name.clone(), Residents::new(factory, budget.clone()).into());
        Self { dispatcher, hosted: factories.into_iter().map(host).collect(), receipts: Receipts::default() }
    }

    /// Keeps sandboxes ready.
    pub(crate) async fn maintain(self: Arc<Self>) {
        let pools = futures_util::future::join_all(self.hosted.values().map(|agent| agent.pool.maintain()));
        tokio::join!(pools, self.receipts.expire());
    }

    pub(crate) fn forget_retired(&self) {
        self.hosted.values().for_each(|agent| agent.pool.forget_retired());
    }

    /// Ends a caller's sandbox of one agent, and the requests in it.
    pub(crate) fn end_sandbox(&self, agent: &str, caller: &str) {
        self.hosted.get(agent).inspect(|agent| agent.end(caller));
    }

    pub(crate) fn forget(&self, caller: &str) {
        self.hosted.keys().for_each(|agent| self.end_sandbox(agent, caller));
        self.receipts.forget(caller);
    }
}
