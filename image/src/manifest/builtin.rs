//! `builtin`: the tools that come with Strongroom, and what the agent is told of them.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use strongroom_protocol::deployment::{Database, Kind, Lifetime, Limits, Service};
use strongroom_protocol::listing::Definition;

use super::Runs;
use super::node::{Node, Read, Table};
use super::preload::module_name;
use super::program::{self, Declared, short_set};

pub(super) const KEYS: &[&str] = &["deny_imports", "lifetime", "max_rows"];
/// A notebook holds its data from call to call, and its results carry figures.
pub(super) const NOTEBOOK_LIMITS: Limits = Limits {
    time_ms: 120_000,
    cpu_millis: 2000,
    memory: 1 << 30,
    processes: 256,
    open_files: 1024,
    scratch: 256 << 20,
    output: 16 << 20,
};
const DEFAULT_ROWS: u32 = 1000;
const MAX_ROWS: u32 = 1_000_000;
/// The protocol counts them in 16 bits.
const MAX_PARAMETERS: u16 = u16::MAX;

pub(super) fn read(which: &Node, table: &Table, definition: Definition, declared: &Declared) -> Read<Runs> {
    table.without(&["input_schema"], "a built-in tool brings its own")?;
    let uses = table.optional("uses", |node| program::uses(node, declared))?.unwrap_or_default();
    match which.among("built-in tool", ["python", "postgres"])?.as_str() {
        "python" => python(table, definition, &uses, declared),
        _ => postgres(table, definition, &uses, declared),
    }
}

fn python(table: &Table, definition: Definition, uses: &BTreeSet<String>, declared: &Declared) -> Read<Runs> {
    table.without(&["max_rows"], "`max_rows` belongs to builtin = \"postgres\"")?;
    let packages = short_set(table, "packages", program::requirement)?;
    let deny_imports = short_set(table, "deny_imports", module_name)?;
    let lifetime = table.optional("lifetime", Node::deserialize)?.unwrap_or_default();
    let reachable: BTreeSet<_> = uses.iter().map(|name| declared.upstreams[name].origin.to_string()).collect();
    let mut description = String::from(if lifetime == Lifetime::Session {
        table.without(&["output_schema"], "a notebook's result is text and figures, which fit no schema")?;
        "Runs Python code as a notebook's cell. Variables, imports and /tmp are kept from one call to the next. \
         Returns what it prints, the value of its last expression, and matplotlib's figures as images."
    } else {
        "Runs Python code in a fresh interpreter. Returns what it prints, and matplotlib's figures as images. \
         Variables and /tmp are not kept from one call to the next."
    });
    let lists = [("Installed packages", &packages), ("Do not import", &deny_imports), ("Reachable hosts", &reachable)];
    for (heading, items) in lists.into_iter().filter(|(_, items)| !items.is_empty()) {
        description += &format!(" {heading}: {}.", Vec::from_iter(items.iter().cloned()).join(", "));
    }
    if reachable.is_empty() {
        description += " There is no network.";
    }
    let properties = json!({ "code": { "type": "string", "description": "The program. Use print() to see a value." } });
    let definition = complete(definition, description, properties, "code");
    Ok(Runs::Python { lifetime, deny_imports, definition })
}

fn postgres(table: &Table, definition: Definition, uses: &BTreeSet<String>, declared: &Declared) -> Read<Runs> {
    table.without(&["deny_imports", "lifetime"], "this key belongs to builtin = \"python\"")?;
    let only = uses.first().filter(|_| uses.len() == 1).map(|name| &declared.upstreams[name]);
    let Some((origin, Service::Postgres(Database { user, database, .. }))) =
        only.map(|only| (&only.origin, &only.service))
    else {
        let at = table.get("uses").unwrap_or(&table.node);
        return Err(at.error("`uses` must name one upstream, whose `url` begins with postgres://"));
    };
    let max_rows = table.optional("max_rows", |node| node.integer(1..=MAX_ROWS))?.unwrap_or(DEFAULT_ROWS);
    let description = format!(
        "Runs one SQL statement in the PostgreSQL database `{database}`, as `{user}`, in a transaction of its own. \
         Returns JSON with `columns`, at most {max_rows} `rows`, and `truncated` if there were more."
    );
    let properties = json!({
        "sql": { "type": "string", "description": "One statement. Write $1, $2 and so on for values." },
        "params": { "type": "array", "items": {}, "maxItems": MAX_PARAMETERS, "description": "The values, in order." },
    });
    Ok(Runs::Postgres {
        kind: Kind::Postgres { origin: origin.clone(), user: user.clone(), database: database.clone(), max_rows },
        definition: complete(definition, description, properties, "sql"),
    })
}

/// The owner's own description stands.
fn complete(mut definition: Definition, description: String, properties: Value, required: &str) -> Definition {
    definition.entry("description").or_insert(description.into());
    let schema =
        json!({ "type": "object", "properties": properties, "required": [required], "additionalProperties": false });
    definition.insert("inputSchema".into(), schema);
    definition
}
