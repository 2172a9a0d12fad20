//! Which of an enclave's calls have no receipt. The store and the log's verifier both keep count with this.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strongroom_protocol::owner::{Ending, LostCalls};

/// Past this, calls are known only by their numbers.
const MAX_DESCRIBED: usize = 1024;
/// Past this, two runs are joined, so that a call may be named wrongly and none is hidden.
const MAX_RUNS: usize = 4096;

/// An enclave numbers its calls from 1, and owes a receipt for each.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Calls {
    highest: u64,
    /// Runs of numbers that have no receipt, from first to last.
    open: BTreeMap<u64, u64>,
    described: BTreeMap<u64, Description>,
    /// The enclave has said that it stopped, and has had no lease since.
    finished: bool,
    /// The enclave runs a release that neither numbers its calls nor says when it stops.
    unnumbered: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Description {
    caller: String,
    tool: String,
    writes: u64,
}

impl Calls {
    /// The call has begun, and so have all with lower numbers.
    pub(crate) fn began(&mut self, call: u64, caller: &str, tool: &str) {
        self.reach(call);
        if self.run_with(call).is_some() && self.described.len() < MAX_DESCRIBED {
            let description = || Description { caller: caller.into(), tool: tool.into(), writes: 0 };
            self.described.entry(call).or_insert_with(description);
        }
    }

    pub(crate) fn wrote(&mut self, call: u64, caller: &str, tool: &str) {
        self.began(call, caller, tool);
        if let Some(description) = self.described.get_mut(&call) {
            description.writes += 1;
        }
    }

    /// `call` is the number in a receipt.
    pub(crate) fn ended(&mut self, call: Option<u64>) {
        let Some(call) = call else {
            self.unnumbered = true;
            return;
        };
        self.reach(call);
        self.described.remove(&call);
        let Some((first, last)) = self.run_with(call) else { return };
        self.open.remove(&first);
        if first < call {
            self.add_run(first, call - 1);
        }
        if call < last {
            self.add_run(call + 1, last);
        }
    }

    /// At least this many calls have begun.
    pub(crate) fn reach(&mut self, call: u64) {
        if call > self.highest {
            self.add_run(self.highest + 1, call);
            self.highest = call;
        }
    }

    /// For a part of a log. The receipts of the calls before this one may be in an earlier part.
    pub(super) fn skip_to(&mut self, call: u64) {
        self.highest = self.highest.max(call.saturating_sub(1));
    }

    pub(crate) fn highest(&self) -> u64 {
        self.highest
    }

    pub(crate) fn set_finished(&mut self, finished: bool) {
        self.finished = finished;
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.finished
    }

    /// Whether nothing more is owed.
    pub(crate) fn is_whole(&self) -> bool {
        self.unnumbered || (self.finished && self.open.is_empty())
    }

    /// `None` for an enclave that owes nothing, or that still runs.
    pub(crate) fn ending(&self, is_connected: bool, has_lease: bool) -> Option<Ending> {
        match (is_connected, has_lease) {
            _ if self.is_whole() => None,
            _ if self.finished => Some(Ending::Finished),
            (_, false) => Some(Ending::Unclean),
            (false, true) => Some(Ending::CutOff),
            (true, true) => None,
        }
    }

    pub(crate) fn without_receipt(&self) -> Vec<LostCalls> {
        let unknown = |call, last_call| LostCalls { call, last_call, ..LostCalls::default() };
        let mut lost = Vec::new();
        for (&first, &last) in &self.open {
            let mut next = Some(first);
            for (&call, description) in self.described.range(first..=last) {
                lost.extend(next.filter(|next| *next < call).map(|next| unknown(next, call - 1)));
                let Description { caller, tool, writes } = description.clone();
                lost.push(LostCalls {
                    caller: Some(caller),
                    tool: Some(tool),
                    writes: Some(writes),
                    ..unknown(call, call)
                });
                next = call.checked_add(1);
            }
            lost.extend(next.filter(|next| *next <= last).map(|next| unknown(next, last)));
        }
        lost
    }

    fn run_with(&self, call: u64) -> Option<(u64, u64)> {
        let (&first, &last) = self.open.range(..=call).next_back()?;
        (call <= last).then_some((first, last))
    }

    fn add_run(&mut self, first: u64, last: u64) {
        let adjoining = self.run_with(first - 1).map(|(earlier, _)| earlier);
        self.open.insert(adjoining.unwrap_or(first), last);
        if self.open.len() > MAX_RUNS
            && let (Some((first, _)), Some((_, last))) = (self.open.pop_first(), self.open.pop_first())
        {
            self.open.insert(first, last);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn any_number_of_lost_calls_takes_bounded_room() {
        let mut calls = Calls::default();
        for call in 1..=20_000 {
            calls.began(2 * call - 1, "agent", "pay");
            calls.ended(Some(2 * call));
        }
        calls.began(u64::MAX, "agent", "pay");
        assert!(calls.open.len() <= MAX_RUNS && calls.described.len() <= MAX_DESCRIBED);
        assert!((1..=20_000).all(|call| calls.run_with(2 * call - 1).is_some()));
        assert_eq!(calls.without_receipt().last().unwrap().last_call, u64::MAX);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..Default::default() })]

        #[test]
        fn exactly_the_calls_without_a_receipt_are_named(steps in prop::collection::vec((1..40u64, any::<bool>()), 1..80)) {
            let mut calls = Calls::default();
            for &(call, is_receipt) in &steps {
                if is_receipt { calls.ended(Some(call)) } else { calls.wrote(call, "agent", "pay") }
            }
            let receipted = BTreeSet::from_iter(steps.iter().filter(|step| step.1).map(|step| step.0));
            let highest = steps.iter().map(|step| step.0).max().unwrap();
            let lost = calls.without_receipt();
            let named = Vec::from_iter(lost.iter().flat_map(|lost| lost.call..=lost.last_call));
            prop_assert_eq!(named, Vec::from_iter((1..=highest).filter(|call| !receipted.contains(call))));
            for lost in lost {
                let writes = steps.iter().filter(|step| step.0 == lost.call).count() as u64;
                prop_assert_eq!(lost.writes.unwrap_or(0), writes);
            }
        }
    }
}
