//! The schemas of a server's tools, as servers really write them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use strongroom_protocol::listing::Definition;

/// Calls could not be checked against such a schema, and many clients reject a whole list over one.
#[derive(Serialize, Deserialize)]
pub(super) enum Fault {
    Input(String),
    Output(String),
}

/// By tool.
pub(super) fn faults(tools: &BTreeMap<String, Definition>) -> BTreeMap<String, Fault> {
    tools.iter().filter_map(|(tool, definition)| Some((tool.clone(), fault(definition)?))).collect()
}

fn fault(definition: &Definition) -> Option<Fault> {
    let unusable = |schema| jsonschema::validator_for(schema).err().map(|error| format!("{:.300}", error.to_string()));
    let Some(input) = definition.get("inputSchema").filter(|schema| schema.is_object()) else {
        return Some(Fault::Input("it has no inputSchema".into()));
    };
    if input.get("type").is_some_and(|kind| kind != "object") {
        return Some(Fault::Input("its inputSchema does not describe an object".into()));
    }
    if let Some(why) = unusable(input) {
        return Some(Fault::Input(format!("its inputSchema is not usable ({why})")));
    }
    match definition.get("outputSchema")? {
        output @ Value::Object(_) => unusable(output).map(Fault::Output),
        _ => Some(Fault::Output("it is not an object".into())),
    }
}

/// Makes each property that has a default optional. Zod lists such a one as required, and its servers do without it.
pub(super) fn relax(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    let properties = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
    let with_default = properties.filter(|(_, property)| property.get("default").is_some());
    let optional = BTreeSet::from_iter(with_default.map(|(name, _)| name.clone()));
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("required", Value::Array(names)) => {
                names.retain(|name| name.as_str().is_none_or(|name| !optional.contains(name)));
            }
            ("properties" | "$defs" | "definitions", Value::Object(schemas)) => schemas.values_mut().for_each(relax),
            ("anyOf" | "allOf", Value::Array(schemas)) => schemas.iter_mut().for_each(relax),
            ("items", items) => relax(items),
            _ => {}
        }
    }
}
