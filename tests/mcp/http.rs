//! `strongroom mcp --http`.

use reqwest::blocking::{Client, RequestBuilder, Response};
use serde_json::{Value, json};
use strongroom_test_support::agent::hello;
use strongroom_test_support::{Daemon, Project, wait_until};

use crate::bridge::unreadable_requests;
use crate::fixture::{self, COMMANDS, HttpBridge};

fn post(url: &str, method: &str, params: Value) -> RequestBuilder {
    let client = Client::builder().no_proxy().timeout(None).build().unwrap();
    let message = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
    client.post(url).header("accept", "application/json, text/event-stream").json(&message)
}

fn open_session(bridge: &HttpBridge) -> Response {
    post(&bridge.url, "initialize", hello("2025-11-25")).bearer_auth(&bridge.token).send().unwrap()
}

#[test]
fn only_a_request_with_the_token_and_a_local_origin_is_served() {
    let project = Project::new(COMMANDS);
    let bridge = HttpBridge::start(&project);
    let status = |change: &dyn Fn(RequestBuilder) -> RequestBuilder| {
        change(post(&bridge.url, "initialize", hello("2025-11-25"))).send().unwrap().status()
    };
    assert_eq!(status(&|request| request.bearer_auth(&bridge.token)), 200);
    assert_eq!(status(&|request| request), 401);
    assert_eq!(status(&|request| request.bearer_auth(&bridge.token[1..])), 401);
    assert_eq!(status(&|request| request.bearer_auth(&bridge.token).header("origin", "https://site.test")), 403);
    assert_eq!(status(&|request| request.bearer_auth(&bridge.token).header("host", "site.test")), 403);
    let mode = std::os::unix::fs::MetadataExt::mode(&project.path(".strongroom/mcp-token").metadata().unwrap());
    assert_eq!(mode & 0o777, 0o600);
}

#[test]
fn a_weak_token_and_an_open_address_are_refused() {
    let project = Project::new(COMMANDS);
    project.write("token", "\n");
    project.run_json("mcp --http 127.0.0.1:0 --token-file token").failed(2, "input");
    assert!(project.run_json("mcp --http 0.0.0.0:0").failed(2, "usage").contains("--allow-host"));
}

#[test]
fn sessions_share_no_server_and_abandoned_ones_make_room() {
    let project = fixture::server("lifetime = 'session'");
    let bridge = HttpBridge::start(&project);
    let [first, second] = [(); 2].map(|()| open_session(&bridge).headers()["mcp-session-id"].clone());
    let calls = |session| {
        let request = post(&bridge.url, "tools/call", json!({ "name": "fixture__state" })).bearer_auth(&bridge.token);
        let events = request.header("mcp-session-id", session).send().unwrap().text().unwrap();
        let answer: Value =
            events.lines().find_map(|line| serde_json::from_str(line.strip_prefix("data:")?).ok()).expect(&events);
        serde_json::from_str::<Value>(answer["result"]["content"][0]["text"].as_str().unwrap()).unwrap()["calls"].take()
    };
    assert_eq!([calls(&first), calls(&first), calls(&second)], [1, 2, 1]);
    let abandoned = [(); 100].map(|()| open_session(&bridge).error_for_status().unwrap().headers().clone());
    assert_eq!(calls(&first), 3, "a session that has state is the last to go");
    let ping = post(&bridge.url, "ping", json!({})).bearer_auth(&bridge.token);
    assert_eq!(ping.header("mcp-session-id", &abandoned[0]["mcp-session-id"]).send().unwrap().status(), 404);
}

#[test]
fn a_session_with_an_open_stream_is_never_taken() {
    let project = Project::new(COMMANDS);
    let bridge = HttpBridge::start(&project);
    let client = Client::builder().no_proxy().timeout(None).build().unwrap();
    let listen = |()| {
        let session = open_session(&bridge).headers()["mcp-session-id"].clone();
        let request = client.get(&bridge.url).bearer_auth(&bridge.token).header("accept", "text/event-stream");
        request.header("mcp-session-id", session).send().unwrap().error_for_status().unwrap()
    };
    let mut streams = Vec::from([(); 64].map(listen));
    let refused = open_session(&bridge);
    assert_eq!(refused.status(), 503);
    assert_eq!(refused.json::<Value>().unwrap()["id"], 1);
    streams.pop();
    wait_until("room for a session", || open_session(&bridge).status() == 200);
}

#[test]
fn every_request_over_http_is_answered_by_its_id() {
    let project = Project::new(COMMANDS);
    let bridge = HttpBridge::start(&project);
    let session = open_session(&bridge).headers()["mcp-session-id"].clone();
    let send = |body: Vec<u8>| {
        let request = post(&bridge.url, "ping", json!({})).bearer_auth(&bridge.token);
        request.header("mcp-session-id", &session).body(body).send().unwrap()
    };
    for (id, message) in unreadable_requests() {
        let answer: Value = send(message).json().unwrap();
        assert!(answer["id"] == id && answer["error"].is_object(), "{answer}");
    }
    let batch: Value = send(br#"[{"jsonrpc":"2.0","id":5,"method":"ping"}]"#.into()).json().unwrap();
    assert_eq!(batch[0]["id"], 5);
    assert_eq!(send(br#"{"jsonrpc":"2.0","id":6,"method":"ping"}"#.into()).status(), 200);
}

#[test]
fn a_request_does_not_take_the_answer_of_another_with_its_id() {
    let project = Project::new(COMMANDS);
    let bridge = HttpBridge::start(&project);
    let session = open_session(&bridge).headers()["mcp-session-id"].clone();
    let send = |method, params| {
        post(&bridge.url, method, params).bearer_auth(&bridge.token).header("mcp-session-id", &session).send().unwrap()
    };
    let running = send("tools/call", json!({ "name": "sleep" })).error_for_status().unwrap();
    assert_eq!(send("ping", json!({})).json::<Value>().unwrap()["error"]["code"], -32600);
    drop(running);
    wait_until("the id is free", || send("ping", json!({})).status() == 200);
}

#[test]
fn git_does_not_take_a_token_that_the_bridge_made() {
    let project = Project::new(COMMANDS);
    let _bridge = Daemon::ready(project.line("mcp --http 127.0.0.1:0 --token-file token"));
    assert!(project.read(".gitignore").lines().any(|line| line == "/token"));
}
