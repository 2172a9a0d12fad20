//! `strongroom mcp` over stdio, in front of command tools.

use rustix::process::Signal;
use serde_json::{Value, json};
use strongroom_test_support::agent::Agent;
use strongroom_test_support::{Project, wait_until};

use crate::fixture::{self, COMMANDS, SCRIPTS, agent};

#[test]
fn speaks_every_revision() {
    let project = Project::new(COMMANDS);
    let _up = project.up("process");
    for revision in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
        let mut agent = Agent::spawn(project.command(&["mcp"]));
        assert_eq!(agent.initialize(revision)["result"]["protocolVersion"], revision);
        assert_eq!(agent.text("cat", json!({ "a": 1 })), r#"{"a":1}"#);
        assert_eq!(agent.close(), Some(0));
    }
    let mut agent = Agent::spawn(project.command(&["mcp"]));
    let found = agent.request("server/discover", json!({ "_meta": fixture::stateless_meta() }));
    assert!(found["result"]["supportedVersions"].as_array().unwrap().contains(&json!("2026-07-28")), "{found}");
    let called = agent.request("tools/call", json!({ "name": "cat", "_meta": fixture::stateless_meta() }));
    assert_eq!(
        (&called["result"]["resultType"], &called["result"]["content"][0]["text"]),
        (&json!("complete"), &json!("{}"))
    );
}

#[test]
fn a_commands_output_becomes_text_structure_an_image_or_a_blob() {
    let project = Project::new(COMMANDS);
    let mut agent = agent(&project);
    assert_eq!(agent.call("structured", json!({ "a": 2 }))["structuredContent"], json!({ "a": 2 }));
    assert_eq!(agent.call("cat", json!({}))["structuredContent"], Value::Null);
    let image = agent.call("print", json!({ "x": "\\211PNG" }));
    assert_eq!(image["content"], json!([{ "type": "image", "data": "iVBORw==", "mimeType": "image/png" }]));
    assert_eq!(agent.call("print", json!({ "x": "\\377\\376" }))["content"][0]["resource"]["blob"], "//4=");
}

#[test]
fn failures_reach_the_agent_with_their_checks() {
    let project = Project::new(COMMANDS);
    let mut agent = agent(&project);
    let failed = agent.error("fail", json!({}), "exit_status");
    assert!(failed.contains("status 3") && failed.contains("partial") && failed.contains("the reason"), "{failed}");
    assert!(agent.error("structured", json!({ "a": "two" }), "input_schema").contains("at /a"));
    agent.error("structured", json!({}), "output_schema");
    let unknown = agent.request("tools/call", json!({ "name": "structrued" }));
    assert_eq!(unknown["error"]["code"], -32602);
    assert!(unknown["error"]["message"].as_str().unwrap().contains("did you mean `structured`?"));
    let denied = agent.call("resolve", json!({}));
    assert!(
        denied["content"].as_array().unwrap().last().unwrap()["text"].as_str().unwrap().contains("elsewhere.test"),
        "{denied}"
    );
}

#[test]
fn ten_megabytes_in_many_scripts_pass_intact() {
    let text = SCRIPTS.repeat(10_000_000 / SCRIPTS.len() + 1);
    let echoed = agent(&Project::new(COMMANDS)).text("cat", json!({ "text": text }));
    assert!(serde_json::from_str::<Value>(&echoed).unwrap()["text"] == text);
}

#[test]
fn malformed_and_oversized_requests_do_not_end_the_session() {
    let project = Project::new(COMMANDS);
    let mut agent = agent(&project);
    for line in ["junk", "", "{\"jsonrpc\":\"2.0\",\"id\":", "[]", &"[".repeat(100_000)] {
        agent.write_line(line);
    }
    assert!(agent.request("tools/call", json!({ "name": "cat", "arguments": 1 }))["error"].is_object());
    assert_eq!(agent.request("no/such", json!({}))["error"]["code"], -32601);
    let oversized = json!({ "name": "cat", "arguments": { "x": "x".repeat(18 << 20) } });
    assert!(agent.request("tools/call", oversized)["error"].is_object());
    assert_eq!(agent.text("cat", json!({})), "{}");
}

#[test]
fn every_request_is_answered_by_its_id() {
    let project = Project::new(COMMANDS);
    let mut agent = agent(&project);
    for (id, message) in unreadable_requests() {
        agent.write_bytes(&[&message[..], b"\r\n"].concat());
        assert!(agent.answer(id)["error"]["message"].is_string());
    }
    agent.write_line(r#"[{"jsonrpc":"2.0","id":201,"method":"ping"},{"jsonrpc":"2.0","method":"ping","id":202}]"#);
    assert_eq!([201, 202].map(|id| agent.answer(id)["error"]["code"].take()), [-32600, -32600]);
    agent.write_line(r#"{"jsonrpc":"2.0","method":"notifications/progress","params":{"progress":1e999}}"#);
    agent.send(json!({ "id": {}, "method": "ping" }));
    assert_eq!(agent.wait_for(|message| message["error"]["code"] == -32600)["id"], Value::Null);
    agent.write_line("junk");
    assert_eq!(agent.text("cat", json!({})), "{}");
    assert_eq!(Vec::from_iter(agent.others.iter().map(|other| &other["error"]["code"])), [-32700], "only to the junk");
}

#[test]
fn a_request_is_answered_when_its_id_is_taken_or_the_input_closes() {
    let project = Project::new(COMMANDS);
    let mut agent = Agent::spawn(project.command(&["mcp"]));
    agent.send(json!({ "id": "never asked", "result": {} }));
    agent.initialize("2025-11-25");
    let [running, cancelled] = [(); 2].map(|()| agent.begin_call("sleep", json!({})));
    agent.send(json!({ "id": running, "method": "ping" }));
    assert_eq!(agent.answer(running)["error"]["code"], -32600);
    // Each round, the cancelled call's answer races the ping that takes over its id.
    for _ in 0..20 {
        agent.send(json!({ "method": "notifications/cancelled", "params": { "requestId": cancelled } }));
        for _ in 0..2 {
            agent.send(json!({ "id": cancelled, "method": "ping" }));
            assert_eq!(agent.answer(cancelled)["result"], json!({}), "an id is free once its request is over");
        }
        agent.send(json!({ "id": cancelled, "method": "tools/call", "params": { "name": "sleep" } }));
    }
    agent.close_input();
    assert!(agent.answer(running)["error"]["message"].as_str().unwrap().contains("may have taken effect"));
    assert_eq!(agent.close(), Some(0));
}

/// Each has its id last, as the TypeScript SDK writes it.
pub(crate) fn unreadable_requests() -> impl Iterator<Item = (u64, Vec<u8>)> {
    let values: [Vec<u8>; 6] = [
        ("[".repeat(5000) + &"]".repeat(5000)).into(),
        br#""\ud83d""#.into(),
        b"1e999".into(),
        b"NaN".into(),
        b"\"\xff\"".into(),
        format!("\"{}\"", "x".repeat(18 << 20)).into(),
    ];
    (101..).zip(values).map(|(id, value)| {
        let start = br#"{"method":"tools/call","params":{"name":"cat","arguments":{"id":7,"a":"#;
        (id, [start, &value[..], format!(r#"}}}},"jsonrpc":"2.0","id":{id}}}"#).as_bytes()].concat())
    })
}

#[test]
fn a_caller_sees_only_its_tools_and_cancelling_frees_its_place() {
    let caller = "[callers.agent]\nkey = 'agent.pub'\ntools = ['cat', 'sl*']\nconcurrency = 2";
    let project = Project::new(&format!("{COMMANDS}{caller}"));
    project.run(&["keygen", "agent"]).succeeded();
    let mut agent = Agent::start(project.command(&["mcp", "--key", "agent.key"]));
    assert_eq!(agent.tools(), ["cat", "sleep"]);
    assert_eq!(agent.request("tools/call", json!({ "name": "fail" }))["error"]["code"], -32602);

    let first = agent.begin_call("sleep", json!({}));
    assert_eq!(agent.text("cat", json!({})), "{}", "a call does not wait for another");
    // Two of these three fill the quota, whichever come first.
    let ids = [first, agent.begin_call("sleep", json!({})), agent.begin_call("sleep", json!({}))];
    let refused = agent.wait_for(|message| ids.iter().any(|id| message["id"] == *id));
    assert!(refused["result"]["content"][0]["text"].as_str().unwrap().starts_with("error [concurrency]"), "{refused}");
    ids.iter().for_each(|id| agent.send(json!({ "method": "notifications/cancelled", "params": { "requestId": id } })));
    wait_until("a place is free", || agent.call("cat", json!({}))["isError"] != true);
    assert!(agent.others.is_empty(), "a cancelled call gets no answer: {:?}", agent.others);
}

#[test]
fn an_enclave_that_fails_verification_is_not_served() {
    let project = Project::new(COMMANDS);
    let refused = project.run(&["mcp", "--fault", "debug"]);
    assert_eq!((refused.code, refused.stdout.as_str()), (Some(3), ""));

    let _up = project.up("process");
    let mut connection: Value = serde_json::from_str(&project.read(".strongroom/local.connection.json")).unwrap();
    let connect = ["mcp", "--connect", "connection.json", "--key", ".strongroom/caller.key"];
    project.write("connection.json", connection.to_string());
    assert_eq!(Agent::start(project.command(&connect)).text("cat", json!({})), "{}");
    connection["name"] = "another".into();
    project.write("connection.json", connection.to_string());
    let refused = project.run(&connect);
    assert_eq!((refused.code, refused.stdout.as_str()), (Some(3), ""), "{}", refused.stderr);
}

#[test]
fn reconnects_without_repeating_a_call() {
    let project = fixture::server("lifetime = 'session'");
    let up = project.up("process");
    let mut agent = agent(&project);
    assert!(!agent.tools().contains(&"added".into()));
    let in_flight = agent.begin_call("fixture__report", json!({ "seconds": 600 }));
    agent.wait_for(|message| message["method"] == "notifications/progress");
    up.end(Signal::KILL);
    assert_eq!(agent.answer(in_flight)["result"]["isError"], true);
    wait_until("the enclave has gone", || agent.call("cat", json!({})).to_string().contains("no enclave answers"));

    project.extend("[tools.added]\ncommand = ['true']");
    let _up = project.up("process");
    assert_eq!(fixture::state(&mut agent)["calls"], 1, "only this call has reached the new enclave");
    agent.wait_for(|message| message["method"] == "notifications/tools/list_changed");
    assert!(agent.tools().contains(&"added".into()));
}
