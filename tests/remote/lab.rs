//! Projects and servers that these tests share.

use std::fmt::Display;
use std::path::PathBuf;

use strongroom_test_support::agent::Agent;
use strongroom_test_support::{Daemon, Project, mode, repository, tool};

pub(crate) const TOKEN: &str = "tok-5be1c07a94d2e368";
pub(crate) const BEARER: &str = "auth = { type = 'bearer', secret = 'token' }";

pub(crate) fn fixture(name: &str) -> PathBuf {
    repository().join("tests/remote/fixtures").join(name)
}

/// With a folder of its own for logins, and a certificate for a server.
pub(crate) fn project() -> Project {
    let project = Project::new("[secrets.token]\nfrom = 'env:TOKEN'").env("TOKEN", TOKEN);
    certify(&project);
    let state = project.path("state");
    project.env("XDG_STATE_HOME", state)
}

pub(crate) fn certify(project: &Project) {
    let made = rcgen::generate_simple_self_signed(["mcp.test".into(), "login.test".into()]).unwrap();
    project.write("server.pem", made.cert.pem());
    project.write("server.key", made.signing_key.serialize_pem());
}

/// The keys that put a server on this machine in the place of mcp.test.
pub(crate) fn here(address: impl Display) -> String {
    format!("ca = 'server.pem'\ndial = '{address}'")
}

pub(crate) fn add_server(project: &Project, name: &str, path: &str, address: impl Display, keys: &str) {
    let here = here(address);
    project.extend(&format!("[servers.{name}]\nurl = 'https://mcp.test{path}'\n{here}\nlimits.time = '10m'\n{keys}"));
}

/// Runs a fixture that prints `ready` and its port, and returns its address.
pub(crate) fn serve(project: &Project, script: &str, arguments: &[PathBuf]) -> Option<(Daemon, String)> {
    let interpreter = tool(if script.ends_with(".py") { "python/bin/python" } else { "node/bin/node" })?;
    let mut command = project.program(interpreter, "");
    command.env("NODE_PATH", tool("mcp/node_modules")?).arg(fixture(script)).args(arguments);
    let server = Daemon::start(command);
    let address = server.line_with("ready").replace("ready ", "127.0.0.1:");
    Some((server, address))
}

/// A stack in the mode under test, and an agent that is connected to it.
pub(crate) fn start(project: &Project) -> (Daemon, Agent) {
    let stack = project.up(&mode());
    (stack, agent(project))
}

pub(crate) fn agent(project: &Project) -> Agent {
    Agent::start(project.command(&["mcp"]))
}
