//! A real `oidc-provider`, at which people sign in.

use strongroom_test_support::{Daemon, Project, Ran, repository, tool};

pub(crate) struct Issuer {
    port: String,
    _running: Daemon,
}

fn node(project: &Project, script: &str) -> Option<std::process::Command> {
    let mut command = project.program(tool("node/bin/node")?, "");
    command.arg(repository().join("examples/agent/mocks").join(script));
    command.env("NODE_PATH", tool("oauth")?.join("node_modules")).env("OPENAI_API_KEY", "unused");
    Some(command)
}

impl Issuer {
    pub(crate) fn start(project: &Project) -> Option<Self> {
        let mut command = node(project, "serve.mjs")?;
        command.arg(".");
        let running = Daemon::start(command);
        Some(Self { port: running.line_with("ready").replace("ready", "").trim().into(), _running: running })
    }

    /// The table of all its people.
    pub(crate) fn table(&self, name: &str, grants: &str) -> String {
        let place = format!("url = 'https://login.acme.example', ca = 'mock.pem', dial = '127.0.0.1:{}'", self.port);
        format!("[callers.{name}]\noidc = {{ {place}, audience = 'strongroom' }}\n{grants}\n")
    }

    /// Writes `WHO.jwt`.
    pub(crate) fn sign_in(&self, project: &Project, who: &str) {
        let tokens =
            Ran::of(node(project, "sign-in.mjs").unwrap().args([&self.port, "mock.pem", who])).succeeded().json();
        project.write(&format!("{who}.jwt"), tokens["id_token"].as_str().unwrap());
    }
}
