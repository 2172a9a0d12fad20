//! Reading from a log which enclaves still owe it something. Only those are kept in memory.

use std::collections::BTreeMap;

use serde::Deserialize;
use strongroom_protocol::owner::Unfinished;

use super::calls::Calls;

/// Enclaves that are followed at once. A broker holds 10,000 by default.
const MAX_ENCLAVES: usize = 100_000;

/// What the log lacks.
#[derive(Debug)]
pub struct Omissions {
    pub unfinished: Vec<Unfinished>,
    /// Entries of enclaves that were not followed, as too many others were open.
    pub unexamined_entries: u64,
}

/// The fields that matter here, of any kind of entry.
#[derive(Deserialize)]
struct Fields {
    enclave: String,
    deployment: String,
    call: Option<u64>,
    #[serde(default)]
    shared_with: Vec<u64>,
    #[serde(default)]
    caller: String,
    #[serde(default)]
    tool: String,
    #[serde(default)]
    calls: u64,
    lease_end: Option<String>,
    renewable_until: Option<String>,
    receipt: Option<ReceiptFields>,
    receipts: Option<HeadFields>,
}

#[derive(Deserialize)]
struct ReceiptFields {
    call: Option<u64>,
}

#[derive(Deserialize)]
struct HeadFields {
    sequence: u64,
}

struct Followed {
    deployment: String,
    calls: Calls,
    /// Its first entry was seen, so a number that is skipped is a call without a receipt.
    from_start: bool,
    is_connected: bool,
    lease_end: Option<String>,
}

#[derive(Default)]
pub(super) struct Completeness {
    enclaves: BTreeMap<String, Followed>,
    unexamined_entries: u64,
}

impl Completeness {
    pub(super) fn take(&mut self, kind: &str, line: &str) {
        let Ok(entry) = serde_json::from_str::<Fields>(line) else { return };
        // Workloads and earlier releases write none of these, so they are never followed.
        let shows_calls = matches!(kind, "write" | "sandbox_started" | "call_started") && entry.call.is_some();
        let is_shown = shows_calls || matches!(kind, "attestation" | "enclave_resumed" | "enclave_cut_off");
        let is_new = is_shown && !self.enclaves.contains_key(&entry.enclave);
        if is_new && self.enclaves.len() == MAX_ENCLAVES {
            self.unexamined_entries += 1;
        } else if is_new {
            let mut calls = Calls::default();
            calls.skip_to(entry.calls.saturating_add(1));
            let followed = Followed {
                deployment: entry.deployment.clone(),
                calls,
                from_start: matches!(kind, "attestation" | "enclave_resumed"),
                is_connected: true,
                lease_end: None,
            };
            self.enclaves.insert(entry.enclave.clone(), followed);
        }
        let Some(followed) = self.enclaves.get_mut(&entry.enclave) else { return };
        followed.take(kind, &entry);
        if followed.calls.is_whole() {
            self.enclaves.remove(&entry.enclave);
        }
    }

    /// `time` is when the log's end was signed. Times in the log sort as text.
    pub(super) fn omissions(self, time: &str) -> Omissions {
        let unfinished = self.enclaves.into_iter().filter_map(|(enclave, followed)| {
            let Followed { deployment, calls, is_connected, lease_end, .. } = followed;
            let has_lease = lease_end.as_deref().is_none_or(|end| end > time);
            let ending = calls.ending(is_connected, has_lease)?;
            let (lease_end, calls_without_receipt) = (lease_end.unwrap_or_default(), calls.without_receipt());
            Some(Unfinished { enclave, deployment, ending, lease_end, calls_without_receipt })
        });
        Omissions { unfinished: unfinished.collect(), unexamined_entries: self.unexamined_entries }
    }
}

impl Followed {
    fn take(&mut self, kind: &str, entry: &Fields) {
        let Fields { caller, tool, .. } = entry;
        let call = entry.receipt.as_ref().map_or(entry.call, |receipt| receipt.call);
        if !self.from_start {
            self.calls.skip_to(call.unwrap_or(0));
        } else if let Some(head) = &entry.receipts {
            self.calls.reach(head.sequence);
        }
        if let Some(end) = entry.renewable_until.as_ref().or(entry.lease_end.as_ref()) {
            self.lease_end = Some(end.clone());
        }
        match (kind, call) {
            ("write", Some(call)) => {
                [call].iter().chain(&entry.shared_with).for_each(|call| self.calls.wrote(*call, caller, tool));
            }
            ("sandbox_started" | "call_started", Some(call)) => self.calls.began(call, caller, tool),
            ("receipt", _) => self.calls.ended(call),
            ("admission", _) => self.is_connected = true,
            ("enclave_resumed", _) => self.calls.set_finished(false),
            ("enclave_finished", _) => self.calls.set_finished(true),
            ("enclave_cut_off", _) => self.is_connected = false,
            _ => {}
        }
    }
}
