//! A server's answer to a call, checked without building a tree of it, which could take 80 times its size.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use strongroom_protocol::deployment::Role;
use strongroom_protocol::{Check, Failure};

use super::client::malformed;
use crate::json;

/// An MCP `CallToolResult`, with only the members that MCP gives one.
pub(crate) struct ToolResult {
    pub(crate) json: Vec<u8>,
    pub(crate) is_error: bool,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Members<'a> {
    #[serde(borrow, rename = "_meta", skip_serializing_if = "Option::is_none")]
    meta: Option<&'a RawValue>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    content: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    is_error: Option<bool>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    structured_content: Option<&'a RawValue>,
    #[serde(skip_serializing)]
    result_type: Option<String>,
}

/// A content block that has a `type`. It takes no memory.
#[derive(Deserialize)]
#[serde(try_from = "&RawValue")]
struct Block;

impl TryFrom<&RawValue> for Block {
    type Error = serde_json::Error;

    fn try_from(block: &RawValue) -> Result<Self, Self::Error> {
        #[derive(Deserialize)]
        struct Typed<'a> {
            #[serde(borrow, rename = "type")]
            _kind: Cow<'a, str>,
        }

        object::<Typed>(block).map(|_| Self)
    }
}

/// Serde would also read a struct from an array.
fn object<'a, T: Deserialize<'a>>(value: &'a RawValue) -> serde_json::Result<T> {
    if !value.get().starts_with('{') {
        return Err(serde::de::Error::custom("expected an object"));
    }
    serde_json::from_str(value.get())
}

impl ToolResult {
    pub(crate) fn parse(result: &RawValue) -> Result<Self, Failure> {
        let malformed = || malformed("a tool's result");
        let members: Members = object(result).map_err(|_| malformed())?;
        if members.result_type.as_ref().is_some_and(|kind| kind != "complete") {
            let message = "the result is of a kind, such as a task, that cannot be passed to the agent";
            return Err(Failure::tool(Check::Server, message));
        }
        let is_well_formed = match members.content {
            Some(content) => serde_json::from_str::<Vec<Block>>(content.get()).is_ok(),
            None => members.structured_content.is_some(),
        };
        if !is_well_formed {
            return Err(malformed());
        }
        Ok(Self { json: rewritten(&members).map_err(|_| malformed())?, is_error: members.is_error == Some(true) })
    }
}

/// The result of a request that is not for a tool, with only the members that MCP gives such results.
pub(super) fn of_role(role: Role, result: &RawValue) -> Result<Vec<u8>, Failure> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Any<'a> {
        #[serde(borrow)]
        description: Option<&'a RawValue>,
        messages: Option<&'a RawValue>,
        resources: Option<&'a RawValue>,
        next_cursor: Option<&'a RawValue>,
        contents: Option<&'a RawValue>,
        completion: Option<&'a RawValue>,
    }

    let malformed = || malformed(&format!("a result of {}", role.method()));
    let any: Any = object(result).map_err(|_| malformed())?;
    let (required, optional) = match role {
        Role::Prompt => (("messages", any.messages), ("description", any.description)),
        Role::List => (("resources", any.resources), ("nextCursor", any.next_cursor)),
        Role::Complete => (("completion", any.completion), ("", None)),
        _ => (("contents", any.contents), ("", None)),
    };
    required.1.ok_or_else(malformed)?;
    let members = [required, optional].into_iter().filter_map(|(name, value)| Some((name, value?)));
    rewritten(&BTreeMap::from_iter(members)).map_err(|_| malformed())
}

/// The scrubber knows one way of escaping a secret in JSON, so the server's own way is not kept.
fn rewritten(members: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut json = Vec::new();
    json::rewrite(&serde_json::to_vec(members)?, &mut json).map(|()| json)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Option<String> {
        let result = ToolResult::parse(serde_json::from_str(text).unwrap()).ok()?;
        String::from_utf8(result.json).ok()
    }

    #[test]
    fn keeps_only_mcps_members_and_writes_their_text_in_one_way() {
        let parsed = parse(r#"{"other": 1, "isError": null, "content": [{"type": "text", "text": "\u0061\/"}]}"#);
        assert_eq!(parsed.as_deref(), Some(r#"{"content":[{"type":"text","text":"a/"}]}"#));
    }

    #[test]
    fn refuses_other_shapes() {
        for text in ["{}", "[null, []]", r#"{"content": [["text"]]}"#, r#"{"content": [{"type": 1}]}"#] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
