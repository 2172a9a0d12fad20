//! Ties the output that a caller is shown, by `call --json` or over MCP, to the bytes that its receipt signs.
//!
//! Those bytes can mostly be rebuilt from what is shown. Where they cannot, a copy goes beside it.

mod blocks;
mod key_order;

use rmcp::model::{CallToolResult, ProtocolVersion};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strongroom_protocol::Blob;
use strongroom_protocol::call::OutputFormat;

pub(crate) use self::key_order::KeyOrder;
pub(crate) use blocks::{as_lines, fit_to};

/// What the names of the bridge's own members of `_meta` begin with.
pub(crate) const META_PREFIX: &str = "strongroom/";
pub(crate) const META_RECEIPT: &str = "strongroom/receipt";
pub(crate) const META_OUTPUT: &str = "strongroom/output";
pub(crate) const META_MASKED: &str = "strongroom/masked";
/// On a question: the server that asks it.
pub(crate) const META_SERVER: &str = "strongroom/server";

/// The value of [`META_OUTPUT`].
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Place {
    /// How many blocks of `content` are the output. The bridge's own notes stand around them.
    pub(crate) blocks: usize,
    #[serde(default, skip_serializing_if = "KeyOrder::is_empty")]
    pub(crate) key_order: KeyOrder,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) base64: Option<Blob>,
}

/// A program that saves JSON may write `1.0` as `1`, and round a large integer.
pub(crate) fn survives_saving(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.as_i64().is_some_and(|number| number.unsigned_abs() < 1 << 53),
        Value::Array(items) => items.iter().all(survives_saving),
        Value::Object(members) => members.values().all(survives_saving),
        _ => true,
    }
}

/// Equal, but for how a number that is no integer on both sides is written.
fn same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Number(one), Value::Number(other)) if one.is_f64() || other.is_f64() => {
            // The JSON parser may be out by one in the last place.
            let (one, other) = (one.as_f64().unwrap_or_default(), other.as_f64().unwrap_or_default());
            one.to_bits().abs_diff(other.to_bits()) <= 2
        }
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| same(one, other))
        }
        (Value::Object(one), Value::Object(other)) => {
            one.keys().eq(other.keys()) && one.values().zip(other.values()).all(|(one, other)| same(one, other))
        }
        _ => one == other,
    }
}

/// What `call` prints, and a server's whole result.
pub(crate) fn for_terminal(output: &[u8], format: OutputFormat) -> (Vec<u8>, Option<Value>) {
    let result = (format == OutputFormat::Mcp).then(|| serde_json::from_slice(output).ok()).flatten();
    (result.as_ref().map_or_else(|| output.into(), |whole| as_lines(whole).into()), result)
}

/// The bytes that the members of `call --json` stand for.
pub(crate) fn from_call(call: &Value) -> Option<Vec<u8>> {
    match (&call["output_base64"], &call["result"]) {
        (Value::Null, Value::Null) => Some(call["output"].as_str()?.into()),
        (Value::Null, result) => Some(KeyOrder::deserialize(&call["key_order"]).unwrap_or_default().spell(result)),
        (copy, _) => Some(Blob::deserialize(copy).ok()?.0),
    }
}

/// Whether `output` and `result` are what `call --json` makes of these bytes.
pub(crate) fn call_shows(call: &Value, output: &[u8], format: OutputFormat) -> bool {
    let (printed, result) = for_terminal(output, format);
    call["output"] == *String::from_utf8_lossy(&printed) && same(&call["result"], &result.unwrap_or_default())
}

/// The ways to spell the result of a server that `saved` may stand for. Clients add and drop members that hold their
/// default.
pub(crate) fn from_server_result(saved: &Value, place: &Place) -> impl Iterator<Item = Vec<u8>> {
    let mut result = saved.as_object().cloned().unwrap_or_default();
    if let Some(Value::Array(content)) = result.get_mut("content") {
        content.truncate(place.blocks);
    }
    if let Some(Value::Object(meta)) = result.get_mut("_meta") {
        meta.retain(|name, _| !name.starts_with(META_PREFIX));
    }
    let defaults = [("isError", json!(false)), ("resultType", json!("complete"))];
    result.retain(|name, value| !(name == "_meta" && *value == json!({})));
    result.retain(|name, value| !defaults.iter().any(|default| default.0 == name && default.1 == *value));
    [0..1, 0..0, 0..2, 1..2].into_iter().map(move |added| {
        let mut result = result.clone();
        for (name, value) in &defaults[added] {
            result.entry(*name).or_insert(value.clone());
        }
        place.key_order.spell(&Value::Object(result))
    })
}

/// The bytes that the result of `resources/read` or `prompts/get` stands for.
pub(crate) fn from_other_result(saved: &Value, place: &Place) -> Vec<u8> {
    let members = ["contents", "description", "messages"].into_iter();
    place.key_order.spell(&Value::from_iter(members.filter_map(|name| Some((name, saved.get(name)?.clone())))))
}

/// Whether the first blocks of `saved`, its structured content and its `isError` are those of this result of a server.
pub(crate) fn server_result_shows(saved: &Value, blocks: usize, output: &[u8]) -> bool {
    let (Ok(saved), Ok(signed)) =
        (CallToolResult::deserialize(saved), serde_json::from_slice::<CallToolResult>(output))
    else {
        return false;
    };
    let shows = |(saved, signed): (_, &rmcp::model::ContentBlock)| {
        let mut oldest = signed.clone();
        fit_to(&ProtocolVersion::V_2024_11_05, &mut oldest);
        same(&json!(saved), &json!(signed)) || same(&json!(saved), &json!(oldest))
    };
    signed.content.len() == blocks
        && saved.content.len() >= blocks
        && saved.content.iter().zip(&signed.content).all(shows)
        && saved.is_error.unwrap_or(false) == signed.is_error.unwrap_or(false)
        && same(&json!(saved.structured_content), &json!(signed.structured_content))
}

/// The bytes in the block that holds a command's output.
pub(crate) fn from_block(block: &Value) -> Option<Vec<u8>> {
    match block["type"].as_str()? {
        "text" => Some(block["text"].as_str()?.into()),
        "image" => Some(Blob::deserialize(&block["data"]).ok()?.0),
        _ => Some(Blob::deserialize(&block["resource"]["blob"]).ok()?.0),
    }
}

/// Whether a command's structured content, if it has any, is its output.
pub(crate) fn structure_shows(saved: &Value, output: &[u8]) -> bool {
    let structured = &saved["structuredContent"];
    structured.is_null() || serde_json::from_slice(output).is_ok_and(|output| same(structured, &output))
}

/// One line for each secret that was masked.
pub(crate) fn describe_masked(masked: &std::collections::BTreeMap<String, u64>) -> impl Iterator<Item = String> {
    masked.iter().map(|(name, count)| {
        let places = if *count == 1 { "1 place".into() } else { format!("{count} places") };
        format!("masked: the value of secret `{name}` was replaced in {places}, so the data differs from its source")
    })
}
