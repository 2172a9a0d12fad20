//! The callers, and callers' tools, that a newer push takes from an earlier build.

use std::collections::BTreeSet;

use strongroom_protocol::admission::Subject;
use strongroom_protocol::owner::{Build, People};

use super::removals::agents;

/// What `earlier` allows its callers and agents, and `newest` no longer allows them.
///
/// A tool or an agent that `newest` lacks altogether stays for the overlap, or none could be renamed without an outage.
pub(super) fn withdrawn(earlier: &Build, newest: Option<&Build>) -> Vec<Subject> {
    let mut subjects = Vec::new();
    for (caller, new_name) in new_names(earlier, newest) {
        let Some((newest, new_name)) = newest.zip(new_name) else {
            subjects.push(Subject::Caller(caller.clone()));
            continue;
        };
        let lost = earlier.tools_of(caller).difference(newest.tools_of(new_name));
        let lost = lost.filter(|tool| newest.tools.contains(*tool));
        subjects.extend(lost.map(|tool| Subject::Grant { caller: caller.clone(), tool: tool.clone() }));
    }
    subjects
}

/// As [`withdrawn`], with what pushes before `newest` took, `so_far`, unless `newest` allows it again.
pub(super) fn still_withdrawn(
    earlier: &Build,
    so_far: &BTreeSet<Subject>,
    newest: Option<&Build>,
) -> BTreeSet<Subject> {
    let mut still = so_far.clone();
    for (caller, new_name) in new_names(earlier, newest) {
        let Some((newest, new_name)) = newest.zip(new_name) else { continue };
        let grant = |tool: &String| Subject::Grant { caller: caller.clone(), tool: tool.clone() };
        // A caller that comes back has only the tools that it is given anew.
        if still.remove(&Subject::Caller(caller.clone())) {
            still.extend(earlier.tools_of(caller).iter().map(grant));
        }
        for tool in newest.tools_of(new_name) {
            still.remove(&grant(tool));
        }
    }
    still.extend(withdrawn(earlier, newest));
    still
}

/// Each caller of `earlier`, with its name in `newest` if it has one, and each agent that both have.
fn new_names<'a>(
    earlier: &'a Build,
    newest: Option<&'a Build>,
) -> impl Iterator<Item = (&'a String, Option<&'a String>)> {
    let keys = earlier.callers.iter().map(move |(name, key)| (name, newest.and_then(|it| it.caller_with(key))));
    let tables =
        earlier.people.iter().map(move |(name, people)| (name, newest.and_then(|it| table_for(it, name, people))));
    let agents = agents(earlier).filter(move |agent| newest.is_some_and(|it| it.granted.contains_key(*agent)));
    keys.chain(tables).chain(agents.map(|agent| (agent, Some(agent))))
}

/// The table that lets in all of these people. An enclave cannot be told which of them a narrower one would.
pub(super) fn table_for<'a>(build: &'a Build, name: &str, people: &People) -> Option<&'a String> {
    let mut tables = build.people.get_key_value(name).into_iter().chain(&build.people);
    tables.find_map(|(table, own)| own.include(people).then_some(table))
}
