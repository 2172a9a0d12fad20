//! One entry of `allow`, `ask` or `startup`.

use std::collections::BTreeMap;

use serde_json::Value;
use strongroom_protocol::rules::{Conditions, Rule};

use crate::manifest::node::{Node, Read};

const MAX_FIELDS: usize = 16;
const MAX_VALUES: usize = 1024;
const MAX_TEXT_BYTES: usize = 512;

pub(super) fn read(node: &Node, encoded_slashes: bool) -> Read<Rule> {
    let rule = if node.is_table() { with_conditions(node)? } else { node.parse::<Rule>()? };
    if rule.has_encoded_slash() && !encoded_slashes {
        return Err(
            node.error("the path has an encoded slash, which the gateway refuses without `encoded_slashes = true`")
        );
    }
    Ok(rule)
}

fn with_conditions(node: &Node) -> Read<Rule> {
    let table = node.table(&["request", "query", "json", "graphql", "action"])?;
    let pointer = |key: &str| key.starts_with('/').then_some(()).ok_or("write a JSON pointer, such as \"/channel\"");
    let conditions = Conditions {
        query: table.optional("query", |node| fields(node, |_| Ok(()), |value| value.string()))?.unwrap_or_default(),
        json: table.optional("json", |node| fields(node, pointer, scalar))?.unwrap_or_default(),
        graphql: table.optional("graphql", Node::deserialize)?,
        action: table.optional("action", |node| values(node, action))?,
    };
    Ok(table.required("request")?.parse::<Rule>()?.with(conditions))
}

fn fields<T>(
    node: &Node,
    check_key: impl Fn(&str) -> Result<(), &'static str>,
    value: fn(&Node) -> Read<T>,
) -> Read<BTreeMap<String, Vec<T>>> {
    let members = node.members()?;
    if !(1..=MAX_FIELDS).contains(&members.len()) {
        return Err(node.error(format!("name from 1 to {MAX_FIELDS} fields")));
    }
    let field = |(key, node): &(&str, Node)| {
        check_key(key).map_err(|fault| node.error(fault))?;
        Ok((key.to_string(), values(node, value)?))
    };
    members.iter().map(field).collect()
}

fn values<T>(node: &Node, value: fn(&Node) -> Read<T>) -> Read<Vec<T>> {
    match node.each(value)? {
        values if values.len() <= MAX_VALUES => Ok(values),
        _ => Err(node.error(format!("there are more values than the limit of {MAX_VALUES}"))),
    }
}

fn scalar(node: &Node) -> Read<Value> {
    match node.deserialize()? {
        Value::String(text) if text.len() > MAX_TEXT_BYTES => {
            Err(node.error(format!("a value has at most {MAX_TEXT_BYTES} bytes")))
        }
        Value::Array(_) | Value::Object(_) | Value::Null => Err(node.error("expected text, a number, true or false")),
        value => Ok(value),
    }
}

fn action(node: &Node) -> Read<String> {
    let text = node.text()?;
    let name = text.strip_suffix('*').unwrap_or(text);
    if !text.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
        return Ok(text.into());
    }
    Err(node.error("write an action as requests name it, such as \"DynamoDB_20120810.GetItem\" or \"Describe*\", without IAM's prefix"))
}
