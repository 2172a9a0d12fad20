//! Tools as an MCP server over Streamable HTTP. It keeps no MCP session, and answers each request with plain JSON.

mod result;

use http::{Request, StatusCode};
use hyper::body::Incoming;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use strongroom_protocol::Check;
use strongroom_protocol::deployment::Role;
use strongroom_protocol::listing::offered_name;

use super::tools::{Requester, own_name, read_text};
use super::{Reply, empty, json};
use crate::listings;

/// The newest first. A client of a later revision falls back to these.
const REVISIONS: [&str; 3] = ["2025-11-25", "2025-06-18", "2025-03-26"];
const PARSE_ERROR: i32 = -32700;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;

/// Arguments stay text, so that none can cost more memory than its length.
#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<Params<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params<'a> {
    protocol_version: Option<String>,
    name: Option<String>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

#[derive(Serialize)]
struct Answer<'a, T> {
    jsonrpc: &'static str,
    id: Option<&'a RawValue>,
    #[serde(flatten)]
    outcome: Outcome<T>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome<T> {
    Result(T),
    Error { code: i32, message: String },
}

fn answer<T: Serialize>(id: Option<&RawValue>, outcome: Outcome<T>, held: impl Send + 'static) -> Reply {
    Ok(json(&Answer { jsonrpc: "2.0", id, outcome }, held))
}

fn error(id: Option<&RawValue>, code: i32, message: impl ToString) -> Reply {
    answer(id, Outcome::<()>::Error { code, message: message.to_string() }, ())
}

pub(crate) async fn serve(requester: &impl Requester, request: Request<Incoming>) -> Reply {
    let text = read_text(requester, request).await?;
    let message = serde_json::from_str::<Message>(&text).ok().filter(|_| text.trim_start().starts_with('{'));
    let Some(Message { id, method, params }) = message else {
        let mut response = error(None, PARSE_ERROR, "the body is not one JSON-RPC message")?;
        *response.status_mut() = StatusCode::BAD_REQUEST;
        return Ok(response);
    };
    let (Some(_), Some(method), params) = (id, method, params.unwrap_or_default()) else {
        return Ok(empty(StatusCode::ACCEPTED));
    };
    let result = match (method.as_str(), params.name) {
        ("initialize", _) => greeting(requester, params.protocol_version.as_deref()),
        ("ping", _) => json!({}),
        ("tools/list", _) => json!({ "tools": definitions(requester, offered_name) }),
        ("tools/call", Some(name)) => return call(requester, id, name, params.arguments).await,
        ("tools/call", None) => return error(id, INVALID_PARAMS, "the tool's `name` is missing"),
        _ => return error(id, METHOD_NOT_FOUND, "this server has only tools"),
    };
    answer(id, Outcome::Result(result), ())
}

fn greeting(requester: &impl Requester, asked: Option<&str>) -> Value {
    let (_, servers) = listings::of(requester.deployment(), requester.tools());
    let said = servers.iter().filter_map(|(name, it)| Some(format!("About `{name}`:\n{}", it.instructions.as_ref()?)));
    json!({
        "protocolVersion": asked.filter(|asked| REVISIONS.contains(asked)).unwrap_or(REVISIONS[0]),
        "capabilities": { "tools": {} },
        "serverInfo": { "name": "strongroom", "version": env!("CARGO_PKG_VERSION") },
        "instructions": Vec::from_iter(said).join("\n\n"),
    })
}

/// MCP's definitions of the requester's tools, each under the name that `rename` gives it.
pub(crate) fn definitions(requester: &impl Requester, rename: fn(&str) -> String) -> Vec<Value> {
    let tools = requester.tools().iter().map(|name| (name, &requester.deployment().tools[name]));
    let define = |(name, tool): (&String, &strongroom_protocol::deployment::Tool)| {
        let mut definition = tool.definition.clone();
        definition.insert("name".into(), rename(name).into());
        Value::Object(definition)
    };
    tools.filter(|(_, tool)| tool.role == Role::Tool).map(define).collect()
}

async fn call(requester: &impl Requester, id: Option<&RawValue>, name: String, arguments: Option<&RawValue>) -> Reply {
    let name = own_name(requester.tools(), name);
    let tool = requester.deployment().tools.get(&name).filter(|_| requester.tools().contains(&name));
    if tool.is_some_and(|tool| tool.role != Role::Tool) {
        return error(id, INVALID_PARAMS, "that is no tool");
    }
    match requester.call(name, arguments.map_or("{}", RawValue::get).into()).await {
        // The model can read a result, and could not read an HTTP status.
        Err(failure) => answer(id, Outcome::Result(result::of_failure(&failure)), ()),
        Ok(called) => match (tool, &called.result.failure) {
            (None, Some(failure)) if failure.check == Check::Tool => error(id, INVALID_PARAMS, failure),
            _ => {
                let is_structured = tool.is_some_and(|tool| tool.definition.contains_key("outputSchema"));
                let result = result::of_call(&called.result, called.receipt.as_ref(), is_structured);
                answer(id, Outcome::Result(result), called.place)
            }
        },
    }
}
