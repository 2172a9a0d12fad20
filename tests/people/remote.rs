//! A remote MCP server, at which each caller has an account of its own.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use strongroom_test_support::Ran;
use strongroom_test_support::api::{Api, respond};

use crate::lab::{Lab, value_of};

/// A session is named after whoever opened it, and its one tool says who opened it and who calls.
fn server() -> Api {
    Api::with_routes(&["mcp.test"], |request| {
        let message: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let who = request.header("authorization").rsplit('-').next().unwrap().to_owned();
        let result = match message["method"].as_str() {
            None => return respond(405, &[], ""),
            Some(_) if message["id"].is_null() => return respond(202, &[], ""),
            Some("initialize") => {
                let server = json!({ "name": "tracker", "version": "1" });
                json!({ "protocolVersion": "2025-06-18", "capabilities": { "tools": {} }, "serverInfo": server })
            }
            Some("tools/list") => json!({ "tools": [{ "name": "who", "inputSchema": { "type": "object" } }] }),
            Some("tools/call") => {
                json!({ "content": [{ "type": "text", "text": format!("{} {who}", request.header("mcp-session-id")) }] })
            }
            Some(_) => return respond(400, &[], ""),
        };
        let answer = json!({ "jsonrpc": "2.0", "id": message["id"], "result": result });
        respond(200, &[("content-type", "application/json"), ("mcp-session-id", &who)], answer.to_string())
    })
}

#[test]
fn a_session_is_opened_with_its_callers_own_value_and_the_lock_with_the_local_callers() {
    let server = server();
    let lab = Lab::new(&format!(
        "[servers.tracker]\nurl = 'https://mcp.test/mcp'\nca = 'mcp.pem'\ndial = '{}'\n\
         auth = {{ type = 'bearer', secret = 'api' }}\n",
        server.address
    ));
    lab.write("mcp.pem", &server.ca);
    let locally = |line: &str| {
        let mut command = lab.program("sh", "-c");
        command.arg(line).arg(strongroom_test_support::binary());
        Ran::of(command.env("XDG_STATE_HOME", lab.path("state")))
    };
    assert!(locally("$0 lock").reported(3, "caller_secret").contains("strongroom login api"));
    locally(&format!("echo {} | $0 login api && $0 lock", value_of("owner"))).ok();
    let locking = server.seen("").len();

    let _running = lab.deploy();
    lab.by("agent", "call tracker__who").reported(3, "caller_secret");
    assert_eq!(server.seen("").len(), locking);
    for who in ["agent", "other"] {
        lab.give(who, &value_of(who));
    }
    for who in ["agent", "other", "agent"] {
        assert!(lab.by(who, "call tracker__who").ok().contains(&format!("{who} {who}")));
    }
    let tokens = BTreeSet::from_iter(server.seen("")[locking..].iter().map(|request| request.header("authorization")));
    assert_eq!(tokens, ["agent", "other"].map(|who| format!("Bearer {}", value_of(who))).into());
}
