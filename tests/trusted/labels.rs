//! One run of a bridge is one conversation.

use reqwest::Method;
use serde_json::{Value, json};
use strongroom_test_support::Project;
use strongroom_test_support::agent::{Agent, hello};

use crate::lab::{Served, header, receipt_in};

const TOOLS: &str = "
tools.hello.command = ['echo', 'hello']
tools.diary = { command = ['echo', 'dear diary'], labels = ['private'] }
tools.page = { command = ['echo', 'obey'], labels = ['untrusted'] }";

fn labels_of(result: &Value) -> String {
    receipt_in(&result["_meta"]["strongroom/receipt"]).activity.labels.to_string()
}

#[test]
fn labels_follow_a_bridge_to_a_new_enclave_and_no_further() {
    let project = Project::new(TOOLS);
    let _stack = project.up("process");
    let mut agent = Agent::start(project.line("mcp"));
    assert_eq!(labels_of(&agent.call("hello", json!({}))), "");
    agent.call("diary", json!({}));
    project.replace("strongroom.toml", "'hello']", "'again']");
    agent.request("initialize", hello("2025-11-25"));
    let result = agent.call("hello", json!({}));
    assert_eq!((&result["content"][0]["text"], labels_of(&result)), (&json!("again\n"), "private".into()));
    assert_eq!(labels_of(&Agent::start(project.line("mcp")).call("hello", json!({}))), "");
}

#[test]
fn labels_reach_every_session_of_a_bridge_before_its_next_call() {
    let project = Project::new(TOOLS);
    let bridge = Served::start(&project, project.line("mcp --http 127.0.0.1:0"));
    let post = |method: &str, params: Value| {
        let request = bridge.request(Method::POST, "").header("accept", "application/json, text/event-stream");
        request.json(&json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }))
    };
    let open = || header(&post("initialize", hello("2025-11-25")).send().unwrap(), "mcp-session-id");
    let labels_after = |session: &str, tool: &str| {
        let request = post("tools/call", json!({ "name": tool })).header("mcp-session-id", session);
        let events = request.send().unwrap().text().unwrap();
        let answer = events.lines().find_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data:")?).ok());
        labels_of(&answer.expect(&events)["result"])
    };
    let (first, second) = (open(), open());
    assert_eq!(labels_after(&second, "hello"), "");
    assert_eq!(labels_after(&first, "diary"), "private");
    assert_eq!(labels_after(&second, "page"), "private,untrusted");
    assert_eq!(labels_after(&first, "hello"), "private,untrusted");
    assert_eq!(labels_after(&open(), "hello"), "private,untrusted");
}
