//! MCP's reference servers, with the official SDKs as clients.

use std::process::Command;

use serde_json::{Value, json};
use strongroom_test_support::agent::Agent;
use strongroom_test_support::{Project, binary, mode, tool, wait_until};

use crate::fixture::{self, HttpBridge, Node};

/// One server's table, which more keys may follow.
fn table(name: &str, package: &str) -> Option<String> {
    let modules = tool("mcp-servers/node_modules")?;
    let root = if mode() == "vm" { "root = { debian = ['nodejs'] }" } else { "" };
    Some(format!(
        "\n[servers.{name}]\ncommand = ['node', '/tool/node_modules/@modelcontextprotocol/server-{package}/dist/index.js']\n\
         files = '{}'\nlifetime = 'session'\nwarm = 0\nlimits.time = '10m'\n{root}\n",
        modules.parent()?.display()
    ))
}

/// `runs` gives each of the client's modes, and whether it goes over HTTP.
fn uses_everything(client: impl Fn(&str) -> Command, runs: [(&str, bool); 2]) {
    let Some(table) = table("e", "everything") else { return };
    let project = Project::new(&(table + "sampling = true"));
    let _up = project.up(&mode());
    let bridge = HttpBridge::start(&project);
    let (binary, manifest) = (binary(), project.path("strongroom.toml"));
    let stdio = [binary.to_str().unwrap(), "mcp", "--manifest", manifest.to_str().unwrap()];
    for (mode, is_http) in runs {
        let target = if is_http { &[bridge.url.as_str(), &bridge.token][..] } else { &stdio };
        let output = client(mode).args(target).output().unwrap();
        assert!(output.status.success(), "{mode} {target:?}: {}", String::from_utf8_lossy(&output.stderr));
        let seen: Value = serde_json::from_slice(&output.stdout).unwrap();
        let expected = [
            ("instructions", "Everything Server"),
            ("listed", "demo://resource/static/"),
            ("template", "demo://resource/dynamic/"),
            ("linked", "Resource 2"),
            ("prompt", "Oslo"),
            ("completed", "Engineering"),
            ("elicited", "Name: [e] Ada"),
            ("sampled", "sampled words"),
            ("roots", "file:///my/project"),
        ];
        for (key, text) in expected {
            assert!(seen[key].as_str().is_some_and(|seen| seen.contains(text)), "{mode} {key}: {}", seen[key]);
        }
    }
}

#[test]
fn the_python_sdk_uses_everything() {
    let Some(python) = tool("python/bin/python") else { return };
    let client = |mode: &str| {
        let mut command = Command::new(&python);
        command.arg(fixture::script("everything.py")).arg(mode);
        command
    };
    uses_everything(client, [("legacy", false), ("auto", true)]);
}

#[test]
fn the_typescript_sdk_uses_everything() {
    let Some(node) = Node::installed() else { return };
    uses_everything(|mode| node.command(fixture::script("everything.cjs"), &[mode]), [("v1", true), ("v2", false)]);
}

#[test]
fn the_file_server_keeps_to_its_mounts_whatever_roots_the_client_has() {
    let Some((whole, part)) = table("whole", "filesystem").zip(table("part", "filesystem")) else { return };
    let mounts = "mounts = { '/data' = 'work' }\n";
    let project = Project::new(&format!(
        "{whole}{mounts}{part}{mounts}args = ['/data/part']\n[volumes.work]\nlifetime = 'session'\nfrom = 'seed'"
    ));
    project.write("seed/part/note", "words");
    let command = project.command(&["mcp", "--mode", &mode()]);
    let mut agent = Agent::of_revision(command, "2025-11-25", json!({ "roots": {} }));
    let mut text = |name: &str, arguments: Value| {
        let call = json!({ "name": name, "arguments": arguments });
        let response = agent.converse("tools/call", call, |_| json!({ "roots": [{ "uri": "file:///usr" }] }));
        response["result"]["content"][0]["text"].as_str().unwrap().to_owned()
    };
    // The server takes its roots in the background.
    wait_until("its roots", || text("whole__list_allowed_directories", json!({})).ends_with("\n/data"));
    for server in ["whole", "part"] {
        assert_eq!(text(&format!("{server}__read_text_file"), json!({ "path": "/data/part/note" })), "words");
    }
    assert!(text("part__list_allowed_directories", json!({})).ends_with(":\n/data/part"));
}
