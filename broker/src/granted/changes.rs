//! How two descriptions differ.

use std::collections::BTreeSet;

use strongroom_protocol::owner::{Change, Granted, Section};

use super::rows::label;

/// In the order of sections and names, and what is taken before what is added.
pub(crate) fn between(before: &[Granted], after: &[Granted]) -> Vec<Change> {
    let (before, after) = (lines(before), lines(after));
    let added = after.difference(&before).map(|line| Change { added: true, ..line.clone() });
    let mut changes = Vec::from_iter(before.difference(&after).cloned().chain(added));
    changes.sort();
    changes
}

fn lines(entries: &[Granted]) -> BTreeSet<Change> {
    let mut lines = BTreeSet::new();
    for Granted { section, name, summary, facts } in entries {
        let line = |label: Option<&String>, value: &String| Change {
            section: *section,
            name: name.clone(),
            label: label.cloned(),
            added: false,
            value: value.clone(),
        };
        lines.insert(line(None, summary));
        lines.extend(facts.iter().flat_map(|fact| fact.values.iter().map(|value| line(Some(&fact.label), value))));
    }
    lines
}

/// In words, whatever may let the build `to` do more with a secret or a volume than `from` can. An enclave holds itself
/// to these, so a broker cannot withhold them.
///
/// Rules are compared as text, so a narrower rule counts too.
pub(crate) fn widenings(from: &[Granted], to: &[Granted]) -> BTreeSet<String> {
    let entries = |all: &[Granted]| BTreeSet::from_iter(all.iter().map(|entry| (entry.section, entry.name.clone())));
    let in_both = &entries(from) & &entries(to);
    let words = |Change { section, name, label, added, value }: Change| {
        let is_in_both = in_both.contains(&(section, name.clone()));
        let entry = if name.is_empty() { section.noun().into() } else { format!("{} `{name}`", section.noun()) };
        match (label, added) {
            (None, true) if matches!(section, Section::Host | Section::Secret | Section::Volume) => {
                // A volume's size is in its summary.
                (section != Section::Volume || !is_in_both).then(|| format!("{entry}: {value}"))
            }
            (Some(label), true) if is_in_both && permits(section, &label) => Some(format!("{entry}: {label} {value}")),
            (Some(label), false) if is_in_both && [label::ON_APPROVAL, label::LABELS].contains(&&*label) => {
                Some(format!("{entry} without: {label} {value}"))
            }
            _ => None,
        }
    };
    between(from, to).into_iter().filter_map(words).collect()
}

fn permits(section: Section, row: &str) -> bool {
    match section {
        Section::Broker => true,
        Section::Host | Section::Volume => ![label::LABELS, label::BEGINS_AS].contains(&row),
        Section::Secret => row != label::NOT_REVEALED,
        Section::Program => row == label::MAY_ASK,
        _ => false,
    }
}
