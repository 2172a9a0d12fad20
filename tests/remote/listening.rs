//! Servers that listen on HTTP in their own sandbox.

use serde_json::json;
use strongroom_test_support::{Project, mode, tool};

use crate::lab;

#[test]
fn a_server_is_reached_on_its_own_port_and_its_end_is_told() {
    let Some(modules) = tool("mcp/node_modules") else { return };
    let source = include_str!("fixtures/server.cjs");
    let root = if mode() == "vm" { "root.debian = ['nodejs']" } else { "" };
    let project = Project::new("");
    for name in ["mcp", "sse"] {
        project.extend(&format!(
            "[servers.{name}]\ncommand = ['node', '--eval', '''{source}''', '8000']\nlisten = 'http://localhost:8000/{name}'\n\
             files = '{}'\nenv.NODE_PATH = '/tool'\nlifetime = 'session'\nwarm = 0\nlimits.time = '10m'\n{root}\n\
             headers.Authorization = 'inert'",
            modules.display()
        ));
    }
    let (_stack, mut agent) = lab::start(&project);
    for name in ["mcp", "sse"] {
        let tool = |tool: &str| format!("{name}__{tool}");
        assert_eq!(agent.text(&tool("echo"), json!({ "text": "é" })), "é inert");
        assert_eq!([(); 2].map(|()| agent.text(&tool("count"), json!({}))), ["1", "2"]);
        assert!(agent.error(&tool("exit"), json!({}), "exit_status").contains('7'));
    }
    assert_eq!(agent.text("mcp__count", json!({})), "1");
}

#[test]
fn a_server_that_never_listens_is_quoted() {
    let server = "command = ['sh', '-c', 'echo out; echo err >&2; exit 3']\nlisten = 'http://127.0.0.1:8000/mcp'";
    let project = Project::new(&format!("[servers.s]\n{server}"));
    let said = project.run_json("call s__tool").failed(1, "exit_status");
    assert!(said.contains("\nout") && said.contains("\nerr"), "{said}");
}

#[test]
#[ignore = "waits for most of a minute"]
fn a_server_on_another_port_is_given_up_with_its_own_words() {
    let server = "command = ['sh', '-c', 'echo serving on 9000; sleep 600']\nlisten = 'http://127.0.0.1:8000/mcp'";
    let project = Project::new(&format!("[servers.s]\n{server}\nlimits.time = '30s'"));
    let said = project.run_json("call s__tool").failed(1, "server");
    assert!(said.contains("127.0.0.1:8000") && said.contains("serving on 9000"), "{said}");
}
