//! What of a server's tool listing is pinned. The owner's build and the enclave must reduce it in the same way.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::Digest;

pub const MAX_TOOLS: usize = 1024;
/// All that the agent is shown of a tool, and nothing that it is not.
const PINNED: [&str; 6] = ["name", "title", "description", "inputSchema", "outputSchema", "annotations"];

/// MCP's description of one tool.
pub type Definition = Map<String, Value>;

/// All that a server says it offers.
pub struct Offer {
    pub tools: Vec<Definition>,
}

/// The pinned members of each tool.
pub fn by_name(tools: Vec<Definition>) -> Result<BTreeMap<String, Definition>, String> {
    if tools.len() > MAX_TOOLS {
        return Err(format!("the server lists more tools than the limit of {MAX_TOOLS}"));
    }
    let mut named = BTreeMap::new();
    for mut tool in tools {
        tool.retain(|key, value| PINNED.contains(&key.as_str()) && !value.is_null());
        let name = tool.get("name").and_then(Value::as_str).ok_or("the server lists a tool without a name")?.to_owned();
        if named.insert(name.clone(), tool).is_some() {
            return Err(format!("the server lists `{name:.128}` twice"));
        }
    }
    Ok(named)
}

/// The order of an object's members does not count.
pub fn digest(definition: &Definition) -> Digest {
    let mut definition = Value::from(definition.clone());
    definition.sort_all_objects();
    Digest::of(definition.to_string().as_bytes())
}
