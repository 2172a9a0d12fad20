//! Stands in for every host that a server calls.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use strongroom_test_support::api::{Api, Response, Seen, respond};
use strongroom_test_support::contains;

use crate::case::{AWS_KEY_ID, Case};

fn place(request: &Seen) -> String {
    request.header("host") + request.path()
}

pub(crate) fn start(case: &Case) -> Api {
    let mut answers = case.answers.clone();
    answers.extend(case.unsigned.clone());
    let hosts = Vec::from_iter(answers.keys().map(|place| place.split('/').next().unwrap().to_owned()));
    Api::with_routes(&Vec::from_iter(hosts.iter().map(String::as_str)), move |request| {
        match answers.get(&place(request)).map(String::as_str) {
            Some("MCP") => remote_server(request),
            Some(page) if page.starts_with('<') => respond(200, &[("content-type", "text/html")], page.to_owned()),
            Some(json) => respond(200, &[("content-type", "application/json")], json.to_owned()),
            None => respond(404, &[("content-type", "application/json")], "{}"),
        }
    })
}

fn remote_server(request: &Seen) -> Response {
    let Ok(message) = serde_json::from_slice::<Value>(&request.body) else { return respond(405, &[], "") };
    let result = match message["method"].as_str() {
        _ if message["id"].is_null() => return respond(202, &[], ""),
        Some("initialize") => json!({
            "protocolVersion": message["params"]["protocolVersion"],
            "capabilities": { "tools": {} },
            "serverInfo": { "name": "mock", "version": "1" },
        }),
        Some("tools/list") => json!({ "tools": [{ "name": "look", "inputSchema": { "type": "object" } }] }),
        _ => json!({ "content": [{ "type": "text", "text": "canned" }] }),
    };
    let answer = json!({ "jsonrpc": "2.0", "id": message["id"], "result": result });
    respond(200, &[("content-type", "application/json")], answer.to_string())
}

/// Asserts that each answer was asked for, always with the real credential in its place.
pub(crate) fn check(api: &Api, case: &Case) {
    let seen = api.seen("");
    let asked = Vec::from_iter(seen.iter().map(place));
    for wanted in case.answers.keys() {
        assert!(asked.contains(wanted), "{wanted} is not among {asked:?}");
    }
    for request in seen.iter().filter(|request| case.answers.contains_key(&place(request))) {
        for sent in &case.sent {
            assert!(has(request, sent), "`{sent}` is not in {request:?}");
        }
    }
    for request in seen.iter().filter(|request| case.unsigned.contains_key(&place(request))) {
        assert!(!case.sent.iter().any(|sent| has(request, sent)), "{request:?}");
    }
}

fn has(request: &Seen, sent: &str) -> bool {
    let authorization = request.header("authorization");
    match sent.split_once(' ').unwrap() {
        ("basic", login) => authorization == format!("Basic {}", STANDARD.encode(login)),
        ("query", pair) => request.target.split(['?', '&']).any(|given| given == pair),
        ("body", text) => contains(&request.body, text),
        ("sigv4", scope) => {
            authorization.contains(&format!("Credential={AWS_KEY_ID}/")) && authorization.contains(scope)
        }
        (header, value) => request.header(header) == value,
    }
}
