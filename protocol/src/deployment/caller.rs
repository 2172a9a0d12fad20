//! Who may call: the holder of a key, or each person that an issuer vouches for.

use std::collections::{BTreeMap, BTreeSet};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Deployment, Kind};
use crate::PublicKey;

/// Joins a table's name to a person's `sub`. No name in a manifest has it.
const JOINT: char = '/';
/// What is encoded of a `sub`, so that a caller's name is fit for any header, log or terminal.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'@');

/// One table of `[callers]`. It has either a `key` or an `oidc`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Caller {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<PublicKey>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oidc: Option<Issuer>,
    /// With its agents.
    pub tools: BTreeSet<String>,
    /// Calls in flight. Each person has this many, as of `calls_per_second`.
    pub concurrency: u32,
    pub calls_per_second: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Issuer {
    /// Exactly a token's `iss`.
    pub url: String,
    pub audience: String,
    /// A token must have each of these claims, with one of its values or a list that holds one.
    pub claims: BTreeMap<String, Vec<Value>>,
    /// The upstream that serves its keys. No program uses it.
    pub upstream: String,
    /// The path of its keys there. Unset, its discovery document says.
    pub keys: Option<String>,
}

/// The caller's name of the person with this `sub`.
pub fn person(table: &str, subject: &str) -> String {
    format!("{table}{JOINT}{}", utf8_percent_encode(subject, ENCODED))
}

/// A person's table and encoded `sub`. `None` for the name of a table.
pub fn split_person(caller: &str) -> Option<(&str, &str)> {
    caller.split_once(JOINT)
}

/// The table of `[callers]` that a caller belongs to.
pub fn table_of(caller: &str) -> &str {
    split_person(caller).map_or(caller, |(table, _)| table)
}

/// Whether what is said of `named`, such as a revocation, holds for this caller.
pub fn stands_for(named: &str, caller: &str) -> bool {
    named == caller || named == table_of(caller)
}

impl Deployment {
    /// For a caller that has been authenticated.
    pub fn caller(&self, name: &str) -> &Caller {
        &self.callers[table_of(name)]
    }

    /// The tools and agents that work for a caller: its own, and those that its agents may call.
    pub fn reach_of<'a>(&'a self, caller: &'a Caller) -> BTreeSet<&'a str> {
        let (mut reached, mut next) = (BTreeSet::new(), Vec::from_iter(&caller.tools));
        while let Some(tool) = next.pop() {
            if reached.insert(tool.as_str())
                && let Kind::Agent(agent) = &self.programs[&self.tools[tool].program].kind
            {
                next.extend(&agent.tools);
            }
        }
        reached
    }
}
