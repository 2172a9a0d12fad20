//! Projects whose servers are `fixtures/library.py`.

use serde_json::{Value, json};
use strongroom_test_support::agent::Agent;
use strongroom_test_support::{Project, mode};

pub(crate) const OLD: &str = "2025-11-25";
pub(crate) const NEW: &str = "2026-07-28";
pub(crate) const SECRET: &str = "canary-0123456789";
pub(crate) const REVEALED: &str = "env.REVEALED = { reveal = 'token' }\n[secrets.token]\nfrom = 'file:token'\n";

pub(crate) fn root() -> &'static str {
    if mode() == "vm" { "root = { debian = ['python3'] }" } else { "" }
}

/// One server's table, which more keys may follow.
pub(crate) fn table(name: &str, flags: &[&str]) -> String {
    let root = root();
    format!(
        "\n[servers.{name}]\ncommand = ['/usr/bin/python3', '/tool/library.py', '{name}']\nargs = {flags:?}\n\
         files = 'tool'\nwarm = 0\n{root}\n"
    )
}

pub(crate) fn project(manifest: &str) -> Project {
    let project = Project::new(manifest);
    project.write("tool/library.py", include_str!("fixtures/library.py"));
    project.write("tool/greeting", "Hello");
    project.write("token", SECRET);
    project
}

pub(crate) fn agent(project: &Project, revision: &str, capabilities: Value) -> Agent {
    Agent::of_revision(project.command(&["mcp", "--mode", &mode()]), revision, capabilities)
}

/// A caller that is granted only these.
pub(crate) fn restricted(project: &Project, granted: &[&str]) -> Agent {
    project.extend(&format!("[callers.agent]\nkey = 'agent.pub'\ntools = {granted:?}\nconcurrency = 1"));
    project.run(&["keygen", "agent"]).succeeded();
    Agent::start(project.command(&["mcp", "--mode", &mode(), "--key", "agent.key"]))
}

/// One member of each item in a list.
pub(crate) fn listed(agent: &mut Agent, method: &str, list: &str, member: &str) -> Vec<String> {
    let answer = agent.request(method, json!({}));
    let items = answer["result"][list].as_array().unwrap_or_else(|| panic!("{answer}"));
    items.iter().map(|item| item[member].as_str().unwrap().into()).collect()
}

/// The JSON that a tool's response holds as text.
pub(crate) fn said(response: &Value) -> Value {
    let text = response["result"]["content"][0]["text"].as_str();
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| panic!("{response}"))
}
