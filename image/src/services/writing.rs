//! Writes TOML as a person would: keys in the order of the manual, and a line for each rule.

use strongroom_protocol::labels::Labels;
use toml::{Table, Value};

const COLUMNS: usize = 120;
/// Other keys come between these, in alphabetical order.
const FIRST: [&str; 10] =
    ["type", "request", "name", "resource", "token_url", "authorize_url", "client_id", "auth", "lifetime", "labels"];
const LAST: &str = "secret";

/// `key = value` and a line break. A list of several rules has a line for each.
pub(crate) fn entry(key: &str, value: &Value) -> String {
    match value {
        Value::Array(items) if items.len() > 1 && key != "labels" => {
            format!("{key} = [\n{}]\n", String::from_iter(items.iter().map(|item| format!("  {},\n", inline(item)))))
        }
        _ => format!("{key} = {}\n", inline(value)),
    }
}

/// For a table's keys. No labels need no key.
pub(crate) fn labels_entry(labels: impl Into<Labels>) -> Option<(String, Value)> {
    let names = Vec::from_iter(labels.into().iter().map(|label| label.name()));
    (!names.is_empty()).then(|| ("labels".into(), names.into()))
}

pub(crate) fn entries(table: &Table) -> String {
    in_order(table).map(|(key, value)| entry(key, value)).collect()
}

pub(crate) fn inline(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(inline)).join(", ")),
        Value::Table(table) => {
            let members = in_order(table).map(|(key, value)| format!("{} = {}", bare_or_quoted(key), inline(value)));
            format!("{{ {} }}", Vec::from_iter(members).join(", "))
        }
        other => other.to_string(),
    }
}

fn bare_or_quoted(key: &str) -> String {
    let is_bare = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    // JSON's strings are TOML's, and never span lines.
    if is_bare { key.into() } else { serde_json::Value::from(key).to_string() }
}

fn in_order(table: &Table) -> impl Iterator<Item = (&String, &Value)> {
    let rank = |key: &str| (key == LAST, FIRST.iter().position(|first| *first == key).unwrap_or(FIRST.len()));
    let mut members = Vec::from_iter(table);
    members.sort_by_key(|(key, _)| rank(key));
    members.into_iter()
}

pub(super) fn comment(text: &str) -> String {
    let mut lines = vec![String::from("#")];
    for word in text.split_whitespace() {
        match lines.last_mut().filter(|line| line.len() + word.len() < COLUMNS) {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(format!("# {word}")),
        }
    }
    lines.join("\n") + "\n"
}
