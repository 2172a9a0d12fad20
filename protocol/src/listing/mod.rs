//! What of a server's listing is pinned. The owner's build and the enclave must reduce it in the same way.

mod names;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Digest;
pub use names::{may_be_made_to_fit, offered_name};

/// Also of prompts, and of templates.
pub const MAX_TOOLS: usize = 1024;
pub const MAX_INSTRUCTIONS_BYTES: usize = 64 << 10;

/// MCP's description of one tool, prompt or template.
pub type Definition = Map<String, Value>;

/// All that a server says it offers.
#[derive(Default, Serialize, Deserialize)]
pub struct Offer {
    pub tools: Vec<Definition>,
    pub extras: Extras,
    /// What it declared and then did not list, and why.
    pub warnings: Vec<String>,
}

/// What a server offers beside its tools. Its list of resources is data, which changes, and so is not here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Extras {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub prompts: Vec<Definition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub templates: Vec<Definition>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub resources: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub subscriptions: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub completion: bool,
}

/// One of a server's lists.
pub struct List {
    pub method: &'static str,
    /// The member of a page that holds its items.
    pub member: &'static str,
    pub noun: &'static str,
    /// The member that tells items apart.
    key: &'static str,
    /// All that the agent is shown of an item, and nothing that it is not.
    pinned: &'static [&'static str],
}

pub const TOOLS: List = List {
    method: "tools/list",
    member: "tools",
    noun: "tool",
    key: "name",
    pinned: &["name", "title", "description", "inputSchema", "outputSchema", "annotations"],
};

pub const PROMPTS: List = List {
    method: "prompts/list",
    member: "prompts",
    noun: "prompt",
    key: "name",
    pinned: &["name", "title", "description", "arguments"],
};

pub const TEMPLATES: List = List {
    method: "resources/templates/list",
    member: "resourceTemplates",
    noun: "resource template",
    key: "uriTemplate",
    pinned: &["uriTemplate", "name", "title", "description", "mimeType", "annotations"],
};

impl List {
    /// The pinned members of each item.
    pub fn by_name(&self, items: Vec<Definition>) -> Result<BTreeMap<String, Definition>, String> {
        let Self { noun, key, pinned, .. } = self;
        if items.len() > MAX_TOOLS {
            return Err(format!("the server lists more {noun}s than the limit of {MAX_TOOLS}"));
        }
        let mut named = BTreeMap::new();
        for mut item in items {
            item.retain(|key, value| pinned.contains(&key.as_str()) && !value.is_null());
            let name = self.name_of(&item).ok_or_else(|| format!("the server lists a {noun} without a {key}"))?;
            let name = name.to_owned();
            if named.insert(name.clone(), item).is_some() {
                return Err(format!("the server lists `{name:.128}` twice"));
            }
        }
        Ok(named)
    }

    pub fn name_of<'a>(&self, item: &'a Definition) -> Option<&'a str> {
        item.get(self.key)?.as_str()
    }
}

/// The order of an object's members does not count. Nor does that of a list, which servers often make from a set,
/// unless the list describes a tuple.
pub fn digest(definition: &Definition) -> Digest {
    of_object(definition)
}

/// Whether `pinned` is this definition's digest, in the form that a deployment holds it.
pub fn has_digest(definition: &Definition, pinned: &Digest) -> bool {
    // Deployments of release 0.1 hold the digest of the text.
    digest(definition) == *pinned || Digest::of(Value::from(definition.clone()).to_string().as_bytes()) == *pinned
}

fn of_object(members: &Definition) -> Digest {
    let member = |(key, value): (&String, &Value)| {
        let is_tuple = matches!(key.as_str(), "items" | "prefixItems");
        format!("{}{}", Value::from(key.as_str()), of_value(value, is_tuple))
    };
    of_parts('{', members.iter().map(member).collect(), false)
}

fn of_value(value: &Value, is_ordered: bool) -> Digest {
    match value {
        Value::Object(members) => of_object(members),
        Value::Array(items) => {
            of_parts('[', items.iter().map(|item| of_value(item, false).to_string()).collect(), is_ordered)
        }
        plain => Digest::of(plain.to_string().as_bytes()),
    }
}

fn of_parts(kind: char, mut parts: Vec<String>, is_ordered: bool) -> Digest {
    if !is_ordered {
        parts.sort_unstable();
    }
    Digest::of(format!("{kind}{}", parts.concat()).as_bytes())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn of(schema: Value) -> Digest {
        digest(json!({ "name": "a", "inputSchema": schema }).as_object().unwrap())
    }

    #[test]
    fn order_counts_only_in_a_tuple() {
        assert_eq!(of(json!({ "enum": ["a", "b", [1, 2]] })), of(json!({ "enum": [[2, 1], "b", "a"] })));
        assert_ne!(of(json!({ "prefixItems": [true, false] })), of(json!({ "prefixItems": [false, true] })));
        assert_ne!(of(json!({ "enum": ["a", "b"] })), of(json!({ "enum": ["a", "b", "b"] })));
        assert_ne!(of(json!({ "a": 1, "b": 2 })), of(json!({ "a": 2, "b": 1 })));
        assert_ne!(of(json!({ "a": [] })), of(json!({ "a": {} })));
    }
}
