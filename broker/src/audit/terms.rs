//! What an entry can be found by. The store's index, its answers and questions to files all read entries through this.

use std::collections::BTreeSet;
use std::time::UNIX_EPOCH;

use serde::Deserialize;
use serde_json::Value;
use strongroom_protocol::owner::log::{Filter, Outcome};
use strongroom_protocol::{Check, Failure};

use super::kinds;
use crate::grants::as_logged;

/// Members that hold encoded bytes, in which a short text would be found by chance.
const ENCODED: [&str; 6] = ["previous", "signed", "proof", "token", "input", "output"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Term<'a> {
    pub(crate) field: &'static str,
    pub(crate) name: &'a str,
}

impl<'a> Term<'a> {
    pub(crate) const FAILED: Self = Self { field: "outcome", name: "failed" };
    const OK: Self = Self { field: "outcome", name: "ok" };

    fn each(field: &'static str, names: &'a BTreeSet<String>) -> Vec<Self> {
        names.iter().map(|name| Self { field, name }).collect()
    }

    /// An entry needs one term of each list.
    pub(crate) fn wanted_by(filter: &'a Filter) -> Vec<Vec<Self>> {
        let outcome = filter.outcome.map(|outcome| if outcome == Outcome::Ok { Self::OK } else { Self::FAILED });
        let lists = [
            Self::each("deployment", &filter.deployments),
            Self::each("caller", &filter.callers),
            Self::each("tool", &filter.tools),
            Self::each("secret", &filter.secrets),
            Self::each("enclave", &filter.enclaves),
            Self::each("kind", &filter.kinds),
            Vec::from_iter(outcome),
        ];
        lists.into_iter().filter(|list| !list.is_empty()).collect()
    }

    pub(crate) fn unwanted_by(filter: &'a Filter) -> Vec<Self> {
        Self::each("kind", &filter.except_kinds)
    }
}

/// The members that matter here, of any kind of entry. One of another type than expected counts as absent.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Summary {
    time: String,
    kind: String,
    deployment: Value,
    enclave: Value,
    caller: Value,
    tool: Value,
    secret: Value,
    secrets: Value,
    other_secrets: Value,
    changed_secrets: Value,
    subject: Value,
    receipt: Option<Call>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Call {
    caller: Value,
    tool: Value,
    failure: Value,
    activity: Activity,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Activity {
    secrets: Value,
}

/// A name, or a list of them.
fn names(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Value::as_str)
}

/// Reads a time as the log writes it.
pub fn time_ms(text: &str) -> Option<u64> {
    let since_1970 = humantime::parse_rfc3339(text).ok()?.duration_since(UNIX_EPOCH).ok()?;
    since_1970.as_millis().try_into().ok()
}

impl Summary {
    /// A line that is no entry has no terms. Finding that it is damaged is the verifier's job.
    pub(crate) fn of(line: &str) -> Self {
        serde_json::from_str(line).unwrap_or_default()
    }

    pub(crate) fn time_ms(&self) -> u64 {
        time_ms(&self.time).unwrap_or(0)
    }

    pub(crate) fn terms(&self) -> Vec<Term<'_>> {
        let mut members = vec![("deployment", &self.deployment)];
        for (field, own) in [("enclave", &self.enclave), ("caller", &self.caller), ("tool", &self.tool)] {
            members.extend([(field, own), (field, &self.subject[field])]);
        }
        members.extend(["caller", "tool"].map(|field| (field, &self.subject["grant"][field])));
        let secrets = [&self.secret, &self.secrets, &self.other_secrets, &self.changed_secrets];
        members.extend(secrets.into_iter().chain([&self.subject["secret"]]).map(|value| ("secret", value)));
        let mut terms = vec![Term { field: "kind", name: &self.kind }];
        if let Some(Call { caller, tool, failure, activity }) = &self.receipt {
            members.extend([("caller", caller), ("tool", tool), ("secret", &activity.secrets)]);
            terms.push(if failure.is_null() { Term::OK } else { Term::FAILED });
        }
        for (field, value) in members {
            terms.extend(names(value).map(|name| Term { field, name }));
        }
        terms
    }

    /// The secrets that a call sent or was shown, each after its deployment.
    pub(crate) fn uses(&self) -> Vec<(&str, &str)> {
        let used = match &self.receipt {
            Some(call) => vec![&call.activity.secrets],
            None if self.kind == "write" => vec![&self.secret, &self.other_secrets],
            None => Vec::new(),
        };
        let Some(deployment) = self.deployment.as_str() else { return Vec::new() };
        used.into_iter().flat_map(names).map(|secret| (deployment, secret)).collect()
    }
}

/// Spells people's names as the log does. A misspelt kind is refused, as its empty answer would read as "none".
pub fn as_asked(filter: Filter) -> Result<Filter, Failure> {
    if let Some(kind) = filter.kinds.iter().find(|kind| !kinds::all().contains(&kind.as_str())) {
        let message = format!("no entry has the kind {kind:?}; the kinds are {}", kinds::all().join(", "));
        return Err(Failure::usage(Check::Usage, message));
    }
    Ok(Filter { callers: filter.callers.iter().map(|caller| as_logged(caller)).collect(), ..filter })
}

/// A filter, ready to be put to many lines.
pub struct Matcher<'a> {
    filter: &'a Filter,
    wanted: Vec<Vec<Term<'a>>>,
    text: Option<String>,
}

impl<'a> Matcher<'a> {
    pub fn new(filter: &'a Filter) -> Self {
        Self { filter, wanted: Term::wanted_by(filter), text: filter.text.as_deref().map(str::to_lowercase) }
    }

    pub fn matches(&self, line: &str) -> bool {
        let (summary, filter) = (Summary::of(line), self.filter);
        let (time, terms) = (summary.time_ms(), summary.terms());
        let has_text = |text: &String| serde_json::from_str(line).is_ok_and(|entry| holds(&entry, text));
        filter.since_ms.is_none_or(|since| since <= time)
            && filter.until_ms.is_none_or(|until| time < until)
            && !filter.except_kinds.contains(&summary.kind)
            && self.wanted.iter().all(|list| list.iter().any(|term| terms.contains(term)))
            && self.text.as_ref().is_none_or(has_text)
    }
}

/// `text` is in lower case.
fn holds(value: &Value, text: &str) -> bool {
    // A receipt's `deployment` is a digest, like several other members.
    let is_digest = |own: &str| own.len() >= 64 && own.bytes().all(|byte| byte.is_ascii_hexdigit());
    match value {
        Value::String(own) if is_digest(own) => own == text,
        Value::String(own) => own.to_lowercase().contains(text),
        Value::Array(items) => items.iter().any(|item| holds(item, text)),
        Value::Object(members) => {
            members.iter().any(|(name, member)| !ENCODED.contains(&name.as_str()) && holds(member, text))
        }
        _ => false,
    }
}
