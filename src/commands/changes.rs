//! What `push`, `rollback` and `secret set` say of their effect.

use std::collections::BTreeSet;

use strongroom_client::owner::{Change, Forecast, WouldRefuse};
use strongroom_local::{note, visible_line};
use strongroom_protocol::admission::Subject;

/// `--json` has them all.
const LINES_SHOWN: usize = 400;
const REFUSALS_SHOWN: usize = 20;

/// A line for each entry that changes, and one for each of its rows. `+` adds, `-` takes away and `~` alters.
pub(super) fn describe(changes: &[Change], uncompared: bool) -> String {
    let mut lines = Vec::new();
    for of_entry in changes.chunk_by(|one, other| (one.section, &one.name) == (other.section, &other.name)) {
        let Change { section, name, .. } = &of_entry[0];
        let entry = if name.is_empty() { section.noun().into() } else { format!("{} `{name}`", section.noun()) };
        let (summaries, rows) = of_entry.split_at(of_entry.partition_point(|change| change.label.is_none()));
        match summaries {
            [] => lines.push((2, format!("~ {entry}"))),
            [only] => lines.push((2, format!("{} {entry}: {}", sign(only), only.value))),
            [before, after, ..] => lines.push((2, format!("~ {entry}: {} (was {})", after.value, before.value))),
        }
        let row = |row: &Change| format!("{} {} {}", sign(row), row.label.as_deref().unwrap_or_default(), row.value);
        if !matches!(summaries, [Change { added: false, .. }]) {
            lines.extend(rows.iter().map(|change| (6, row(change))));
        }
    }
    if lines.is_empty() {
        return "\nwhat is granted stays as it is\n".into();
    }
    let mut text = String::from(match uncompared {
        true => "\nthe broker CANNOT COMPARE the two builds; this is all that it knows to be granted\n",
        false => "\nchanges in what is granted\n",
    });
    for (indent, line) in lines.iter().take(LINES_SHOWN) {
        text += &format!("{:indent$}{}\n", "", visible_line(line.as_bytes()));
    }
    if lines.len() > LINES_SHOWN {
        text += &format!("  and {} more lines, which --json shows\n", lines.len() - LINES_SHOWN);
    }
    text
}

fn sign(change: &Change) -> char {
    if change.added { '+' } else { '-' }
}

pub(super) fn describe_forecast(Forecast { admitted, refused, unjudged }: &Forecast) -> String {
    let all = admitted + refused.len() + unjudged.len();
    let mut text = format!("\nof {all} enclaves and workloads with a lease, {} would be refused\n", refused.len());
    for WouldRefuse { enclave, workload, check, message } in refused.iter().take(REFUSALS_SHOWN) {
        let workload = workload.as_ref().map(|name| format!(" (workload `{name}`)")).unwrap_or_default();
        text += &format!("  {enclave}{workload}, by check `{check}`\n");
        text.extend(message.lines().map(|line| format!("    {line}\n")));
    }
    if refused.len() > REFUSALS_SHOWN {
        text += &format!("  and {} more, which --json shows\n", refused.len() - REFUSALS_SHOWN);
    }
    if let Some(first) = unjudged.first() {
        text +=
            &format!("  {} could NOT BE JUDGED, such as {first}; try again after their next renewal\n", unjudged.len());
    }
    text
}

pub(super) fn warn(restored: bool, revoked: &BTreeSet<Subject>, behind: &[String]) {
    if restored {
        note("warning: the broker's store was restored; nothing is released until you run `strongroom resume`");
    }
    for subject in revoked {
        let remedy = match subject {
            Subject::Secret(name) => {
                format!("if it takes a value, give it a new one with `strongroom secret set {name}`")
            }
            _ => "`strongroom revoke --undo` lifts that".into(),
        };
        note(format_args!("warning: {subject} stays revoked; {remedy}"));
    }
    if let Some(first) = behind.first() {
        let count = behind.len();
        note(format_args!(
            "warning: {count} enclave(s), such as {first}, have not taken this change yet; see `strongroom status`"
        ));
    }
}
