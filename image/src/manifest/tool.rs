//! `[tools]`: programs that offer one tool each.

use serde_json::{Map, Value, json};
use strongroom_protocol::deployment::{Lifetime, Limits};

use super::Runs;
use super::builtin;
use super::node::{Node, Read, Table};
use super::program::{self, Declared, Program};
use crate::disk;

/// A tool has exactly one of these keys, which says what kind it is.
const KINDS: &[&str] = &["command", "builtin", "wasm"];
const KEYS: &[&str] = &["description", "input_schema", "output_schema", "args", "ask", "result"];
const MAX_SCHEMA_BYTES: u64 = 1 << 20;

pub(super) fn read(name: &str, node: &Node, declared: &Declared) -> Read<Program> {
    let table = node.table(&[KINDS, KEYS, builtin::KEYS, program::KEYS].concat())?;
    let (kind, value) =
        if program::runs_entry_point(&table, KINDS)? { ("image", node) } else { table.one_of(KINDS)? };
    if kind != "builtin" {
        table.without(builtin::KEYS, "this key belongs to a `builtin` tool")?;
    }
    if !matches!(kind, "wasm" | "image") {
        table.without(&["args"], "`args` belongs to a `wasm` tool, or to an image's entry point")?;
    }
    if !matches!(kind, "command" | "image") {
        table.without(&["result"], "`result` belongs to a `command` tool")?;
    }
    let blocks = table.optional("result", |node| node.among("result", ["bytes", "mcp"]))?.is_some_and(|it| it == "mcp");
    let definition = definition(name, &table)?;
    let runs = match kind {
        "builtin" => builtin::read(value, &table, definition, declared)?,
        "wasm" => Runs::Wasm { path: value.path()?, args: table.list("args", program::argument)?, definition },
        "image" => Runs::Command { argv: Vec::new(), blocks, definition },
        _ => Runs::Command { argv: program::command(value)?, blocks, definition },
    };
    let is_notebook = matches!(runs, Runs::Python { lifetime: Lifetime::Session, .. });
    let limits = if is_notebook { builtin::NOTEBOOK_LIMITS } else { Limits::default() };
    let ask = table.optional("ask", Node::deserialize)?.unwrap_or(false);
    Ok(Program { ask, ..program::read(name, &table, runs, limits, declared)? })
}

fn definition(name: &str, table: &Table) -> Read<Map<String, Value>> {
    let input_schema = table.optional("input_schema", |node| {
        let mut schema = schema(node)?;
        if *schema.entry("type").or_insert(json!("object")) != "object" {
            return Err(node.error("a tool's arguments are a JSON object, so `type` must be \"object\""));
        }
        Ok(schema.into())
    })?;
    let members = [
        ("name", Some(name.into())),
        ("description", table.optional("description", Node::string)?.map(Value::from)),
        ("inputSchema", input_schema.or(Some(json!({ "type": "object" })))),
        ("outputSchema", table.optional("output_schema", schema)?.map(Value::from)),
    ];
    Ok(members.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect())
}

/// A JSON Schema, written in place or in the JSON file at a path.
fn schema(node: &Node) -> Read<Map<String, Value>> {
    let schema: Map<String, Value> = if node.is_table() {
        node.deserialize()?
    } else {
        let path = node.path()?;
        serde_json::from_slice(disk::without_bom(&node.file_bytes(MAX_SCHEMA_BYTES)?))
            .map_err(|error| node.error(disk::unreadable(&path, error)))?
    };
    match jsonschema::validator_for(&schema.clone().into()) {
        Ok(_) => Ok(schema),
        Err(error) => Err(node.error(format!("not a usable JSON Schema, at `#{}`: {error}", error.instance_path()))),
    }
}
