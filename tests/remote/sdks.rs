//! Each transport, against servers on the official SDKs.

use serde_json::json;
use strongroom_test_support::Daemon;
use strongroom_test_support::agent::Agent;

use crate::lab::{self, BEARER, TOKEN, add_server};

fn check_progress(agent: &mut Agent, tool: &str) {
    let progress = agent.wait_for(|message| message["params"]["progressToken"] == tool);
    assert_eq!(progress["params"]["message"], "half");
}

fn cancel_once_begun(agent: &mut Agent, tool: &str, server: &Daemon, earlier: usize) {
    let id = agent.begin_call(tool, json!({}));
    server.nth_logged(earlier, "waiting");
    agent.send(json!({ "method": "notifications/cancelled", "params": { "requestId": id } }));
    server.nth_logged(earlier, "aborted");
}

#[test]
fn the_typescript_sdk_is_reached_over_each_transport() {
    let project = lab::project();
    let Some((server, address)) = lab::serve(&project, "server.cjs", &[]) else { return };
    for name in ["mcp", "json", "sse"] {
        add_server(&project, name, &format!("/{name}"), &address, BEARER);
    }
    let (_stack, mut agent) = lab::start(&project);
    let long = "naïve 日本語 \u{2028}\"\\\r\n".repeat(20_000);
    for name in ["mcp", "json", "sse"] {
        let result = agent.call(&format!("{name}__echo"), json!({ "text": long }));
        assert!(result["content"][0]["text"] == format!("{long} Bearer {}", "*".repeat(TOKEN.len())), "{name}");
        assert_eq!(result["_meta"]["strongroom/masked"]["token"], 1, "{name}");
    }
    for (earlier, name) in ["mcp", "sse"].into_iter().enumerate() {
        let tool = |tool: &str| format!("{name}__{tool}");
        assert_eq!([(); 2].map(|()| agent.text(&tool("count"), json!({}))), ["1", "2"]);
        assert_eq!(lab::agent(&project).text(&tool("count"), json!({})), "1");
        assert_eq!(agent.text(&tool("progress"), json!({})), "done");
        check_progress(&mut agent, &tool("progress"));
        assert_eq!(agent.text(&tool("ping"), json!({})), "{}");
        cancel_once_begun(&mut agent, &tool("wait"), &server, earlier);
        // On a busy machine the server may be too slow to show that it is not stuck, and so get a new session.
        assert!(["3", "1"].contains(&agent.text(&tool("count"), json!({})).as_str()));

        assert!(agent.text(&tool("echo"), json!({ "text": format!("forget {name}") })).starts_with("forget"));
        assert_eq!(agent.text(&tool("count"), json!({})), "1");
    }
    assert_eq!(agent.text("mcp__poll", json!({})), "resumed");

    // The news of a changed list belongs to no request, so it comes on the session's own stream.
    assert_eq!(agent.text("mcp__grow", json!({})), "grown");
    strongroom_test_support::wait_until("the change", || agent.call("mcp__count", json!({}))["isError"] == true);
    agent.error("mcp__count", json!({}), "listing");
    let ended = server.stderr().matches("DELETE /mcp").count();
    assert_eq!(agent.close(), Some(0));
    server.nth_logged(ended, "DELETE /mcp");
}

#[test]
fn the_python_sdk_is_reached_over_each_transport_and_without_a_handshake() {
    let project = lab::project();
    let Some((server, address)) = lab::serve(&project, "server.py", &[]) else { return };
    let servers = [("mcp", "/mcp/"), ("new", "/new"), ("sse", "/sse")];
    for (name, path) in servers {
        add_server(&project, name, path, &address, "");
    }
    let (_stack, mut agent) = lab::start(&project);
    for (earlier, (name, _)) in servers.into_iter().enumerate() {
        let echo = format!("{name}__echo");
        cancel_once_begun(&mut agent, &format!("{name}__wait"), &server, earlier);
        assert_eq!(agent.text(&echo, json!({ "text": "é\n" })), "é\n");
        check_progress(&mut agent, &echo);
    }
    server.logged("POST /new =?base64?w6kK?=");
}
