//! The headers in which revision 2026-07-28 repeats parts of a request, for whatever routes it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use serde_json::value::RawValue;

use super::message::{Outgoing, member, text};

/// Each costs a pass over the arguments.
const MAX_PASSES: usize = 64;

/// `schema_of` gives the input schema that is pinned for a tool.
pub(super) fn headers<'a>(message: &Outgoing, schema_of: impl Fn(&str) -> Option<&'a Value>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert("mcp-method", encoded(&message.method));
    let key = match message.method.as_str() {
        "tools/call" | "prompts/get" => "name",
        "resources/read" => "uri",
        _ => return headers,
    };
    let Some((params, name)) = message.params().and_then(|params| Some((params, text(params, key)?))) else {
        return headers;
    };
    headers.insert("mcp-name", encoded(&name));
    if message.method == "tools/call"
        && let Some((schema, arguments)) = schema_of(&name).zip(member(params, "arguments"))
    {
        add_marked(&mut headers, schema, arguments, &mut { MAX_PASSES });
    }
    headers
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

fn has_mark(schema: &Value) -> bool {
    schema["x-mcp-header"].is_string() || properties(schema).any(|(_, inner)| has_mark(inner))
}

fn add_marked(headers: &mut HeaderMap, schema: &Value, object: &RawValue, passes: &mut usize) {
    for (key, property) in properties(schema).filter(|(_, property)| has_mark(property)) {
        let Some(left) = passes.checked_sub(1) else { return };
        *passes = left;
        let Some(value) = member(object, key) else { continue };
        match property["x-mcp-header"].as_str() {
            Some(mark) => headers.extend(HeaderName::try_from(format!("mcp-param-{mark}")).ok().zip(scalar(value))),
            None => add_marked(headers, property, value, passes),
        }
    }
}

fn scalar(value: &RawValue) -> Option<HeaderValue> {
    match value.get().bytes().next()? {
        b'"' => Some(encoded(&serde_json::from_str::<String>(value.get()).ok()?)),
        b'{' | b'[' | b'n' => None,
        _ => Some(encoded(value.get())),
    }
}

fn encoded(text: &str) -> HeaderValue {
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text;
    let looks_encoded = text.starts_with("=?base64?") && text.ends_with("?=");
    let value = if is_plain && !looks_encoded { text.into() } else { format!("=?base64?{}?=", STANDARD.encode(text)) };
    value.try_into().expect("it is printable ASCII")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn marked_arguments_are_repeated_and_stay_text() {
        let mark = |name: &str| json!({ "x-mcp-header": name });
        let inner = json!({ "properties": { "n": mark("N"), "none": mark("None"), "bad": mark("a b") } });
        let schema = json!({ "properties": { "a": mark("A"), "in": inner, "absent": mark("Absent") } });
        let arguments = json!({ "a": "x\r\nevil: 1", "in": { "n": 7, "none": null, "bad": true }, "other": 1 });
        let call =
            json!({ "id": 1, "method": "tools/call", "params": { "name": "=?base64??=", "arguments": arguments } });
        let headers = headers(&Outgoing::read(call.to_string().into()).unwrap(), |_| Some(&schema));
        let mut written =
            Vec::from_iter(headers.iter().map(|(name, value)| format!("{name}: {}", value.to_str().unwrap())));
        written.sort();
        let expected = [
            "mcp-method: tools/call",
            "mcp-name: =?base64?PT9iYXNlNjQ/Pz0=?=",
            "mcp-param-a: =?base64?eA0KZXZpbDogMQ==?=",
            "mcp-param-n: 7",
        ];
        assert_eq!(written, expected);
    }
}
