//! The receipts of requests to agents, kept for a while. A response's head leaves before its receipt exists.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use strongroom_client::Bundle;
use strongroom_protocol::call::Credentials;
use strongroom_protocol::receipt::Branch;
use strongroom_protocol::{Check, Failure};
use tokio::sync::SetOnce;

use crate::web::tools::bundle;

const KEEPING_TIME: Duration = Duration::from_mins(10);
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);
const BYTES_FOR_EACH_CALLER: usize = 4 << 20;
const TOTAL_BYTES: usize = 128 << 20;
/// What keeping one takes beside its signed bytes.
const OVERHEAD_BYTES: usize = 384;

type Slot = Arc<SetOnce<(Branch, Arc<Credentials>)>>;

#[derive(Default)]
pub(crate) struct Receipts(Mutex<State>);

#[derive(Default)]
struct State {
    /// By the call's number.
    entries: BTreeMap<u64, Entry>,
    /// Of those that have been issued.
    by_caller: HashMap<String, (BTreeSet<u64>, usize)>,
    bytes: usize,
}

struct Entry {
    caller: String,
    slot: Slot,
    /// When it was issued, and its size.
    issued: Option<(Instant, usize)>,
}

fn size(branch: &Branch) -> usize {
    OVERHEAD_BYTES + branch.signed.len() + branch.children.iter().map(size).sum::<usize>()
}

impl State {
    fn remove(&mut self, number: u64) {
        let Some(Entry { caller, issued: Some((_, size)), .. }) = self.entries.remove(&number) else { return };
        self.bytes -= size;
        let (numbers, bytes) = self.by_caller.get_mut(&caller).expect("an issued receipt is counted");
        numbers.remove(&number);
        *bytes -= size;
        if numbers.is_empty() {
            self.by_caller.remove(&caller);
        }
    }

    /// The next that must go to make room for `newest`, which stays.
    fn surplus(&self, caller: &str, newest: u64) -> Option<u64> {
        let (own, bytes) = &self.by_caller[caller];
        let own = own.iter().filter(|_| *bytes > BYTES_FOR_EACH_CALLER).take(2);
        let issued = self.entries.iter().take_while(|_| self.bytes > TOTAL_BYTES).filter(|(_, it)| it.issued.is_some());
        own.chain(issued.map(|(number, _)| number)).copied().find(|number| *number != newest)
    }
}

impl Receipts {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no panic holds the receipts")
    }

    pub(super) fn expect(&self, caller: &str, number: u64) {
        self.state().entries.insert(number, Entry { caller: caller.into(), slot: Slot::default(), issued: None });
    }

    pub(super) fn keep(&self, number: u64, branch: Branch, credentials: Arc<Credentials>) {
        let (state, size) = (&mut *self.state(), size(&branch));
        let Some(entry) = state.entries.get_mut(&number) else { return };
        let _ = entry.slot.set((branch, credentials));
        entry.issued = Some((Instant::now(), size));
        let caller = entry.caller.clone();
        let (numbers, bytes) = state.by_caller.entry(caller.clone()).or_default();
        numbers.insert(number);
        (*bytes, state.bytes) = (*bytes + size, state.bytes + size);
        while let Some(oldest) = state.surplus(&caller, number) {
            state.remove(oldest);
        }
    }

    /// Waits until the request has ended. One answer whether it is another's or none.
    pub(crate) async fn fetch(&self, caller: &str, number: &str) -> Result<Bundle, Failure> {
        let own = |number| Some(self.state().entries.get(&number).filter(|it| it.caller == caller)?.slot.clone());
        let slot = number.parse().ok().and_then(own).ok_or_else(|| {
            Failure::usage(Check::NoReceipt, "this enclave keeps no such receipt of yours; fetch one within 10 minutes")
        })?;
        let (branch, credentials) = slot.wait().await;
        Ok(bundle(branch.clone(), credentials))
    }

    pub(super) fn forget(&self, caller: &str) {
        let mut state = self.state();
        let own = state.by_caller.get(caller).map(|(numbers, _)| numbers.clone());
        own.into_iter().flatten().for_each(|number| state.remove(number));
    }

    pub(super) async fn expire(&self) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            let mut state = self.state();
            let is_old = |entry: &Entry| entry.issued.is_some_and(|(at, _)| at.elapsed() > KEEPING_TIME);
            let old = Vec::from_iter(state.entries.iter().filter(|(_, it)| is_old(it)).map(|(number, _)| *number));
            old.into_iter().for_each(|number| state.remove(number));
        }
    }
}
