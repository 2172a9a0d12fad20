//! One request to an agent and the calls that are made for it: how many more there may be, and their receipts.

use std::sync::{Arc, Mutex, MutexGuard};

use strongroom_protocol::deployment::Agent;
use strongroom_protocol::receipt::{Branch, Child};
use strongroom_protocol::{Check, Digest, Failure};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

/// A request makes no more calls once its tree's receipts take this much.
const MAX_TREE_BYTES: usize = 4 << 20;

/// What is left to one request and all below it.
struct Allowance(Mutex<Left>);

struct Left {
    calls: u32,
    bytes: usize,
}

impl Allowance {
    fn left(&self) -> MutexGuard<'_, Left> {
        self.0.lock().expect("no panic holds an allowance")
    }

    fn has_room(&self) -> bool {
        let left = self.left();
        left.calls > 0 && left.bytes > 0
    }

    fn charge(&self) -> bool {
        let mut left = self.left();
        let had_room = left.calls > 0;
        left.calls -= u32::from(had_room);
        had_room
    }
}

pub(super) struct Family {
    /// Its own, and then those of the requests above it.
    allowances: Vec<Arc<Allowance>>,
    /// How many agents may follow this one in a chain.
    depth_left: u32,
    over: CancellationToken,
    running: TaskTracker,
    children: Mutex<Vec<(Child, Branch)>>,
}

impl Family {
    pub(super) fn new(agent: &Agent, over: CancellationToken, parents: Option<&Parents>) -> Arc<Self> {
        let own = Arc::new(Allowance(Left { calls: agent.max_calls, bytes: MAX_TREE_BYTES }.into()));
        let above = || parents.into_iter().flat_map(Parents::families);
        let allowances = [own].into_iter().chain(above().flat_map(|parent| parent.allowances.clone())).collect();
        let depth = above().map(|parent| parent.depth_left).fold(agent.max_depth, u32::min);
        let (running, children) = Default::default();
        Arc::new(Self { allowances, depth_left: depth.saturating_sub(1), over, running, children })
    }

    /// Waits for the calls that are still running. No more can begin.
    pub(super) async fn children(&self) -> (Vec<Child>, Vec<Branch>) {
        self.running.close();
        self.running.wait().await;
        std::mem::take(&mut *self.children.lock().expect("no panic holds a family")).into_iter().unzip()
    }
}

/// The requests that one call may be for. Their receipts wait for it.
pub(crate) struct Parents(Vec<(Arc<Family>, TaskTrackerToken)>);

impl Parents {
    /// Charges a call to each of a sandbox's running requests. It may be for any, so all must have room.
    pub(super) fn among(running: &[Arc<Family>], is_agent: bool) -> Result<Self, Failure> {
        let running = Vec::from_iter(running.iter().filter(|family| !family.over.is_cancelled()));
        if running.is_empty() {
            return Err(no_request());
        }
        if is_agent && running.iter().any(|family| family.depth_left == 0) {
            return Err(Failure::refused(Check::AgentDepth, "another agent would pass `max_depth`; raise that"));
        }
        let allowances = || running.iter().flat_map(|family| &family.allowances);
        if !allowances().all(|allowance| allowance.has_room()) || !allowances().all(|allowance| allowance.charge()) {
            let message = "a running request has made all the calls that `max_calls` allows, or 4 MiB of receipts";
            return Err(Failure::refused(Check::AgentCalls, message));
        }
        Ok(Self(running.into_iter().map(|family| (family.clone(), family.running.token())).collect()))
    }

    fn families(&self) -> impl Iterator<Item = &Arc<Family>> {
        self.0.iter().map(|(family, _)| family)
    }

    /// Returns once nobody waits for the call.
    pub(super) fn gone(&self) -> impl Future<Output = ()> + use<> {
        let ends = Vec::from_iter(self.families().map(|family| family.over.clone().cancelled_owned()));
        async { drop(futures_util::future::join_all(ends).await) }
    }

    pub(super) fn adopt(self, call: u64, tool: &str, branch: &Branch) {
        let child = Child { call, tool: tool.into(), digest: Digest::of(&branch.signed) };
        for family in self.families() {
            for allowance in &family.allowances {
                let mut left = allowance.left();
                left.bytes = left.bytes.saturating_sub(branch.signed.len());
            }
            family.children.lock().expect("no panic holds a family").push((child.clone(), branch.clone()));
        }
    }
}

pub(super) fn no_request() -> Failure {
    Failure::refused(Check::NoCall, "an agent may make calls only while it serves a request")
}
