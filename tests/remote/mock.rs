//! A small server over streamable HTTP, for the answers that no SDK gives.

use serde_json::{Value, json};
use strongroom_test_support::Project;
use strongroom_test_support::api::{Api, Response, Seen, respond};

use crate::lab;

pub(crate) const JSON: (&str, &str) = ("content-type", "application/json");
pub(crate) const EVENTS: (&str, &str) = ("content-type", "text/event-stream");

pub(crate) fn body(request: &Seen) -> Value {
    serde_json::from_slice(&request.body).unwrap_or_default()
}

/// What a call of its one tool, `act`, is told to do.
pub(crate) fn order(request: &Seen) -> String {
    body(request)["params"]["arguments"]["order"].as_str().unwrap_or_default().into()
}

pub(crate) fn times_sent(api: &Api, wanted: &str) -> usize {
    api.seen("").iter().filter(|request| order(request) == wanted).count()
}

pub(crate) fn answer(request: &Seen, result: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": body(request)["id"], "result": result })
}

pub(crate) fn text(request: &Seen, text: &str) -> Value {
    answer(request, json!({ "content": [{ "type": "text", "text": text }] }))
}

pub(crate) fn listing(request: &Seen, description: &str) -> Response {
    let tool = json!({ "name": "act", "description": description, "inputSchema": { "type": "object" } });
    respond(200, &[JSON], answer(request, json!({ "tools": [tool] })).to_string())
}

/// `act` answers with the request's target and its `Authorization`.
pub(crate) fn usual(request: &Seen) -> Response {
    match body(request)["method"].as_str() {
        Some("initialize") => {
            let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": { "tools": {} } });
            respond(200, &[JSON, ("mcp-session-id", "s1")], answer(request, hello).to_string())
        }
        Some("tools/list") => listing(request, "Acts"),
        Some("tools/call") => {
            let said = format!("{} {}", request.target, request.header("authorization"));
            respond(200, &[JSON], text(request, said.trim()).to_string())
        }
        _ => respond(if request.method == "POST" { 202 } else { 405 }, &[], ""),
    }
}

/// `routes` answers in place of [`usual`] where it wants to.
pub(crate) fn start(routes: impl Fn(&Seen) -> Option<Response> + Send + Sync + 'static) -> (Api, Project) {
    let hosts = ["mcp.test", "login.test", "other.test"];
    let api = Api::with_routes(&hosts, move |request| routes(request).unwrap_or_else(|| usual(request)));
    let project = lab::project();
    project.write("server.pem", &api.ca);
    (api, project)
}
