//! What a run changed in the lock, in words for the owner to review.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use strongroom_protocol::listing::{PROMPTS, TEMPLATES, TOOLS, offered_name};

use super::{Listing, Pin, Stored};

pub(super) fn between(before: &Stored, now: &Stored) -> Vec<String> {
    let mut lines = Vec::new();
    for (request, before, now) in changed(&before.packages, &now.packages) {
        match (before, now) {
            (Some(before), Some(now)) => lines.extend(packages(request, before, now)),
            (None, Some(now)) => lines.push(format!("pinned {} packages for {request}", now.len())),
            (_, None) => lines.push(format!("dropped {request}")),
        }
    }
    lines.extend(changed(&before.images, &now.images).map(|(name, _, now)| match now {
        Some(digest) => format!("pinned {name} at {digest}"),
        None => format!("dropped {name}"),
    }));
    for (server, before, now) in changed(&before.servers, &now.servers) {
        lines.extend(changed(&items(server, before), &items(server, now)).map(|((kind, name), before, now)| {
            let offered = offered_name(name);
            match (before, now) {
                (Some(_), Some(_)) if *kind == "tool" => format!("changed the description or schema of {name}"),
                (Some(_), Some(_)) => format!("changed {kind} {name}"),
                (None, _) if ["tool", "prompt"].contains(kind) && offered != *name => {
                    format!("pinned {kind} {name}, which agents are offered as {offered}")
                }
                (None, _) => format!("pinned {kind} {name}"),
                (_, None) => format!("dropped {kind} {name}"),
            }
        }));
    }
    lines
}

fn packages(request: &str, before: &[Pin], now: &[Pin]) -> Vec<String> {
    let by_name = |pins: &[Pin]| {
        let mut versions = BTreeMap::<_, BTreeSet<_>>::new();
        pins.iter().for_each(|pin| _ = versions.entry(pin.name.clone()).or_default().insert(pin.version.clone()));
        versions
    };
    let written = |versions: Option<&BTreeSet<String>>| {
        versions.map_or("none".into(), |versions| Vec::from_iter(versions.iter().cloned()).join(", "))
    };
    let (before, now) = (by_name(before), by_name(now));
    let lines =
        changed(&before, &now).map(|(name, old, new)| format!("\n  {name}: {} -> {}", written(old), written(new)));
    vec![format!("updated {request}{}", lines.collect::<String>())]
}

/// All that is pinned of a server, by its kind and its name.
fn items(server: &str, listing: Option<&Listing>) -> BTreeMap<(&'static str, String), Value> {
    let Some(Listing { tools, extras, .. }) = listing else { return BTreeMap::new() };
    let extras = extras.clone().unwrap_or_default();
    let mut items = BTreeMap::new();
    let lists = [(&TOOLS, tools, "__"), (&PROMPTS, &extras.prompts, "__"), (&TEMPLATES, &extras.templates, ": ")];
    for (list, listed, joint) in lists {
        let key = |item| (list.noun, format!("{server}{joint}{}", list.name_of(item).unwrap_or_default()));
        items.extend(listed.iter().map(|item| (key(item), Value::from(item.clone()))));
    }
    let others = [
        ("the instructions of", extras.instructions.map(Value::from)),
        ("the offer of resources by", extras.resources.then_some(extras.subscriptions.into())),
        ("the offer of completion by", extras.completion.then_some(Value::Null)),
    ];
    items.extend(others.into_iter().filter_map(|(kind, value)| Some(((kind, server.into()), value?))));
    items
}

fn changed<'a, K: Ord, T: PartialEq>(
    before: &'a BTreeMap<K, T>,
    now: &'a BTreeMap<K, T>,
) -> impl Iterator<Item = (&'a K, Option<&'a T>, Option<&'a T>)> {
    let keys: BTreeSet<_> = before.keys().chain(now.keys()).collect();
    keys.into_iter().map(|key| (key, before.get(key), now.get(key))).filter(|(_, before, now)| before != now)
}
