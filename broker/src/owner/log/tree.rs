//! Gathering one call from the log: its receipt, the calls under it, and the other entries of each.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Deserialize;
use strongroom_protocol::owner::log::{CallDetail, CallTree, Filter, LoggedCall};
use strongroom_protocol::{Check, Failure};

use crate::audit::time_ms;
use crate::store::{Order, Search, Store, StoreError};

/// For the difference between the enclave's clock and those of the brokers.
const SLACK_MS: u64 = 5000;
const MAX_BYTES: usize = 16 << 20;
const MAX_TIME: Duration = Duration::from_secs(10);

/// The members that matter here, of any kind of entry.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    kind: String,
    time: String,
    id: String,
    tool: String,
    call: Option<u64>,
    shared_with: Vec<u64>,
}

#[derive(Default)]
struct Gathering {
    calls: Vec<CallDetail>,
    /// Where each call is in `calls`, by its number.
    places: BTreeMap<u64, usize>,
    /// The calls that a receipt lists and whose own has not been found, each with its parent's place.
    listed: BTreeMap<u64, usize>,
    /// The place of each approval's call, by the approval's id.
    approvals: BTreeMap<String, usize>,
    /// By place and the entry's number.
    entries: BTreeMap<(usize, u64), String>,
    bytes: usize,
}

/// `scope` names the deployments that the owner may read.
pub(super) async fn of(store: &Store, scope: Filter, entry: u64, newest: u64) -> Result<CallTree, Failure> {
    let root = receipt(store, scope, entry, newest).await?;
    let around = Filter {
        since_ms: Some(root.receipt.started_ms.saturating_sub(SLACK_MS)),
        deployments: [root.deployment.clone()].into(),
        enclaves: [root.enclave.clone()].into(),
        ..Filter::default()
    };
    let own = Filter { callers: [root.receipt.caller.clone()].into(), ..around.clone() };
    // A request that waits is withdrawn at about the time that its call ends, and that entry names no caller.
    let until_ms = time_ms(&root.time).map(|time| time + SLACK_MS);
    let settlements = Filter { until_ms, kinds: ["approval_settled".into()].into(), ..around };

    let mut gathering = Gathering::default();
    gathering.add(root, None);
    // Backwards, each receipt comes before its children's and before the other entries of its call.
    let mut is_whole = gathering.read(store, Search::new(own, 1..=entry - 1, Order::NewestFirst)).await?;
    if !gathering.approvals.is_empty() {
        is_whole &= gathering.read(store, Search::new(settlements, 1..=newest, Order::NewestFirst)).await?;
    }
    let Gathering { mut calls, listed, entries, .. } = gathering;
    for ((place, _), line) in entries {
        calls[place].entries.push(line);
    }
    Ok(CallTree { calls, is_partial: !is_whole || !listed.is_empty() })
}

async fn receipt(store: &Store, scope: Filter, entry: u64, newest: u64) -> Result<LoggedCall, Failure> {
    let filter = Filter { kinds: ["receipt".into()].into(), ..scope };
    let mut search = Search::new(filter, entry..=entry.min(newest), Order::OldestFirst);
    let found = search.next_entries(store).await?.pop().and_then(|(_, line)| serde_json::from_str(&line).ok());
    found.filter(|call: &LoggedCall| call.sequence == entry).ok_or_else(|| match search.archived {
        Some(_) => {
            Failure::usage(Check::Archive, format!("entry {entry} is archived; `audit export --archives` reads it"))
        }
        None => Failure::usage(Check::Unknown, format!("entry {entry} is not the receipt of a call that you may see")),
    })
}

impl Gathering {
    fn add(&mut self, call: LoggedCall, parent: Option<usize>) {
        let place = self.calls.len();
        self.places.extend(call.receipt.call.map(|number| (number, place)));
        let children = call.receipt.activity.children.iter().filter(|child| !self.places.contains_key(&child.call));
        self.listed.extend(children.map(|child| (child.call, place)));
        self.calls.push(CallDetail { call, parent, entries: Vec::new() });
    }

    /// Says whether it saw every entry that the search could have found.
    async fn read(&mut self, store: &Store, mut search: Search) -> Result<bool, StoreError> {
        let started = Instant::now();
        while !search.is_done() && self.bytes < MAX_BYTES && started.elapsed() < MAX_TIME {
            search.next_entries(store).await?.into_iter().for_each(|(sequence, line)| self.take(sequence, line));
        }
        Ok(search.is_done() && search.archived.is_none())
    }

    fn take(&mut self, sequence: u64, line: String) {
        let entry: Fields = serde_json::from_str(&line).unwrap_or_default();
        let places = match entry.kind.as_str() {
            "receipt" => return self.take_receipt(&line),
            "approval_requested" => {
                let place = self.asking(&entry);
                self.approvals.extend(place.map(|place| (entry.id, place)));
                Vec::from_iter(place)
            }
            "approval_settled" => Vec::from_iter(self.approvals.get(&entry.id).copied()),
            _ => {
                entry.call.iter().chain(&entry.shared_with).filter_map(|call| self.places.get(call)).copied().collect()
            }
        };
        for place in places {
            self.bytes += line.len();
            self.entries.insert((place, sequence), line.clone());
        }
    }

    fn take_receipt(&mut self, line: &str) {
        if !self.listed.is_empty()
            && let Ok(call) = serde_json::from_str::<LoggedCall>(line)
            && let Some(parent) = call.receipt.call.and_then(|number| self.listed.remove(&number))
        {
            self.bytes += line.len();
            self.add(call, Some(parent));
        }
    }

    /// A request for approval has no call's number. It goes to a call of its tool that was running then.
    fn asking(&self, entry: &Fields) -> Option<usize> {
        let time = time_ms(&entry.time)?;
        self.calls.iter().rposition(|it| it.call.receipt.tool == entry.tool && it.call.receipt.started_ms <= time)
    }
}
