//! The trust that pushes have taken away, so that a manifest from before then does not give it back unnoticed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strongroom_attestation::Policy;
use strongroom_protocol::deployment::as_grantee;
use strongroom_protocol::owner::{Build, People, Workload};
use strongroom_protocol::{Check, Failure};

use super::scopes::{Scope, Scopes};
use crate::clock::rfc3339;

const REMEMBERED: usize = 1024;
/// A table whose claims can be met in more ways is remembered only as a whole.
const MAX_GROUPS: usize = 64;
const NAMED_IN_A_REFUSAL: usize = 8;
/// The lists that say which VMs are a workload, beside its PCRs.
const PINS: [&str; 5] = ["measurements", "id_keys", "author_keys", "host_data", "chips"];
const LEVELS: [&str; 5] = ["fmc", "bootloader", "tee", "snp", "microcode"];

/// A workload's name, or `None` for the manifest's `[policy]`.
type Place = Option<String>;

/// Oldest first, each with the time of the push that took it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Removals(Vec<(Leave, u64)>);

/// One thing that a push may allow.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Leave {
    CallerKey(String),
    Listed { place: Place, list: String, value: String },
    Below { floor: Floor, level: u64 },
    Scope(Scope),
    People(People),
    AgentTool { agent: String, tool: String },
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Floor {
    place: Place,
    product: Option<String>,
    cpuid: Option<String>,
    part: String,
}

/// What one push allows.
#[derive(Default)]
pub(super) struct Allowed {
    /// Names, by key.
    callers: BTreeMap<String, String>,
    people: BTreeMap<String, People>,
    /// The tools of each agent, by its name as a grantee.
    agents: BTreeMap<String, BTreeSet<String>>,
    tools: BTreeSet<String>,
    listed: BTreeSet<Leave>,
    floors: BTreeMap<Floor, u64>,
    /// Each policy, with the products in its table of floors if it has one. It refuses any other product.
    products: BTreeMap<Place, Option<BTreeSet<String>>>,
    scopes: Scopes,
}

impl Removals {
    /// Takes in a push whose manifest was last edited at `edited_ms`, and says what it gives back.
    pub(super) fn follow(
        &mut self,
        before: &Allowed,
        after: &Allowed,
        edited_ms: u64,
        now_ms: u64,
    ) -> Result<BTreeSet<String>, Failure> {
        let returning = Vec::from_iter(self.0.iter().filter(|(leave, _)| after.has(leave)));
        let stale = Vec::from_iter(returning.iter().filter(|(_, removed_ms)| edited_ms < *removed_ms));
        if !stale.is_empty() {
            let line = |(leave, at): &&&(Leave, u64)| format!("\n  {}, removed at {}", after.name(leave), rfc3339(*at));
            let mut named = String::from_iter(stale.iter().take(NAMED_IN_A_REFUSAL).map(line));
            if stale.len() > NAMED_IN_A_REFUSAL {
                named += &format!("\n  and {} more", stale.len() - NAMED_IN_A_REFUSAL);
            }
            let message = format!(
                "this manifest would give back what a push has removed since its last edit:{named}\n\
                 Bring it up to date, or push with --give-back if you mean that"
            );
            return Err(Failure::refused(Check::StalePush, message));
        }
        let given_back = returning.iter().map(|(leave, _)| after.name(leave)).collect();
        self.0.retain(|(leave, _)| !after.has(leave));
        self.0.extend(before.lost_in(after).map(|leave| (leave, now_ms)));
        self.0.drain(..self.0.len().saturating_sub(REMEMBERED));
        Ok(given_back)
    }
}

/// By their names as grantees.
pub(super) fn agents(build: &Build) -> impl Iterator<Item = &String> {
    build.granted.keys().filter(|name| !build.callers.contains_key(*name) && !build.people.contains_key(*name))
}

/// One for each way to meet the claims, so that a manifest which gives back only a part of them is noticed too.
fn groups(people: &People) -> Vec<People> {
    let mut groups = vec![people.clone()];
    for (claim, values) in &people.claims {
        if groups.len() * values.len() > MAX_GROUPS {
            break;
        }
        let narrowed = |(group, value): (&People, &String)| {
            let mut group = group.clone();
            group.claims.insert(claim.clone(), [value.clone()].into());
            group
        };
        groups = groups.iter().flat_map(|group| std::iter::repeat(group).zip(values)).map(narrowed).collect();
    }
    groups
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn members(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    table.as_object().into_iter().flatten()
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(String::from)
}

impl Allowed {
    pub(super) fn by(
        build: Option<&Build>,
        policy: Option<&Policy>,
        workloads: &BTreeMap<String, Arc<Workload>>,
        scopes: Scopes,
    ) -> Self {
        let callers = build.iter().flat_map(|build| &build.callers).map(|(name, key)| (key.to_string(), name.clone()));
        let mut allowed = Self { callers: callers.collect(), scopes, ..Self::default() };
        if let Some(build) = build {
            (allowed.people, allowed.tools) = (build.people.clone(), build.tools.clone());
            allowed.agents = agents(build).map(|agent| (agent.clone(), build.tools_of(agent).clone())).collect();
        }
        allowed.add_policy(None, &json!(policy));
        for (name, workload) in workloads {
            allowed.add_policy(Some(name.clone()), &json!(workload.policy));
        }
        allowed
    }

    /// Reads the policy by the keys of its published schema.
    fn add_policy(&mut self, place: Place, policy: &Value) {
        let mut lists = vec![("waive".to_string(), &policy["waive"])];
        // The pins of `[policy]` follow the enclave's build, and going back to an earlier build is allowed.
        if place.is_some() {
            lists.extend(PINS.map(|list| (list.into(), &policy[list])));
            for (bank, pcrs) in members(&policy["pcrs"]) {
                lists.extend(members(pcrs).map(|(index, values)| (format!("pcrs.{bank}.{index}"), values)));
            }
        }
        for (list, values) in lists {
            let leave = |value| Leave::Listed { place: place.clone(), list: list.clone(), value };
            self.listed.extend(items(values).filter_map(text).map(leave));
        }

        let mut raise = |cpu: &Value, part: String, level: Option<u64>| {
            let floor =
                Floor { place: place.clone(), product: text(&cpu["product"]), cpuid: text(&cpu["cpuid"]), part };
            let highest = self.floors.entry(floor).or_default();
            *highest = level.unwrap_or(0).max(*highest);
        };
        raise(&Value::Null, "min_guest_svn".into(), policy["min_guest_svn"].as_u64());
        let cpus = &policy["tcb_floors"]["cpus"];
        for cpu in items(cpus) {
            LEVELS.iter().for_each(|part| raise(cpu, part.to_string(), cpu[part].as_u64()));
            items(&cpu["mitigation_bits"]).for_each(|bit| raise(cpu, format!("mitigation_bits.{bit}"), Some(1)));
            raise(cpu, "alias_check".into(), cpu["alias_check"].as_bool().map(u64::from));
        }
        let products = cpus.is_array().then(|| items(cpus).filter_map(|cpu| text(&cpu["product"])).collect());
        self.products.insert(place, products);
    }

    fn has(&self, leave: &Leave) -> bool {
        match leave {
            Leave::CallerKey(key) => self.callers.contains_key(key),
            Leave::People(people) => self.table_with(people).is_some(),
            Leave::AgentTool { agent, tool } => self.agents.get(agent).is_some_and(|tools| tools.contains(tool)),
            Leave::Listed { .. } => self.listed.contains(leave),
            Leave::Scope(scope) => self.scopes.has(scope),
            // A workload must pass `[policy]` too.
            Leave::Below { floor, level } => [&floor.place, &None].iter().all(|at| self.is_below(at, floor, *level)),
        }
    }

    fn table_with(&self, people: &People) -> Option<&String> {
        self.people.iter().find_map(|(table, own)| own.include(people).then_some(table))
    }

    /// An agent or a tool that is dropped altogether goes with its build, and a rollback is allowed.
    fn agents_tools<'a>(&'a self, after: &'a Self) -> impl Iterator<Item = Leave> + 'a {
        let agents = self.agents.iter().filter(|(agent, _)| after.agents.contains_key(*agent));
        let pairs = agents.flat_map(|(agent, tools)| std::iter::repeat(agent).zip(tools.intersection(&after.tools)));
        pairs.map(|(agent, tool)| Leave::AgentTool { agent: agent.clone(), tool: tool.clone() })
    }

    fn is_below(&self, place: &Place, floor: &Floor, level: u64) -> bool {
        let Some(products) = self.products.get(place) else { return false };
        let is_admitted = products.as_ref().zip(floor.product.as_ref()).is_none_or(|(all, one)| all.contains(one));
        let own =
            |cpuid| self.floors.get(&Floor { place: place.clone(), cpuid, ..floor.clone() }).map_or(0, |own| *own);
        is_admitted && own(floor.cpuid.clone()).max(own(None)) < level
    }

    fn lost_in<'a>(&'a self, after: &'a Self) -> impl Iterator<Item = Leave> + 'a {
        let callers = self.callers.keys().cloned().map(Leave::CallerKey);
        let raised = after.floors.iter().map(|(floor, level)| Leave::Below { floor: floor.clone(), level: *level });
        let people = BTreeSet::from_iter(self.people.values().flat_map(groups)).into_iter().map(Leave::People);
        let had =
            self.listed.iter().cloned().chain(raised).chain(callers).chain(people).chain(self.agents_tools(after));
        let scopes = self.scopes.lost_in(&after.scopes).into_iter().map(Leave::Scope);
        had.filter(|leave| self.has(leave) && !after.has(leave)).chain(scopes)
    }

    /// `leave` is one that it has.
    fn name(&self, leave: &Leave) -> String {
        let table = |place: &Place| place.as_ref().map_or("[policy]".into(), |name| format!("workload `{name}`"));
        match leave {
            Leave::CallerKey(key) => format!("the key of caller `{}`", self.callers[key]),
            Leave::Listed { place, list, value } => format!("`{value}` in `{list}` of {}", table(place)),
            Leave::People(people) => {
                let claim = |(claim, values): (_, &BTreeSet<String>)| {
                    format!(" with `{claim}` {}", Vec::from_iter(values.iter().cloned()).join(" or "))
                };
                let claims = Vec::from_iter(people.claims.iter().map(claim)).join(" and");
                let table = self.table_with(people).map_or("", String::as_str);
                format!("the people of {}{claims}, in caller `{table}`", people.issuer)
            }
            Leave::AgentTool { agent, tool } => {
                format!("tool `{tool}` in [agents.{}]", agent.strip_prefix(&as_grantee("")).unwrap_or(agent))
            }
            Leave::Scope(scope) => scope.to_string(),
            Leave::Below { floor: Floor { place, product, cpuid, part }, level } => {
                let cpu = String::from_iter(product.iter().chain(cpuid).map(|word| format!("{word} ")));
                format!("{cpu}`{part}` below {level} in {}", table(place))
            }
        }
    }
}
