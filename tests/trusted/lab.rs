//! A project with two agents, and a proxy in front of one.

use std::process::Command;

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder, Response};
use serde_json::Value;
use strongroom_client::Bundle;
use strongroom_protocol::receipt::{Receipt, VerifiedReceipt};
use strongroom_test_support::{Daemon, Project};

/// It needs a tool `hello`.
pub(crate) const AGENTS: &str = r#"
[agents.outer]
command = ["python3", "/tool/agent.py"]
files = "agent"
env.VERSION = "1"
tools = ["hello", "diary"]
agents = ["inner"]

[agents.inner]
command = ["python3", "/tool/agent.py"]
files = "agent"
tools = ["hello"]
warm = 0

[tools.diary]
command = ["echo", "dear diary"]
labels = ["private"]
"#;

pub(crate) fn add_agents(project: &Project) {
    project.write("agent/agent.py", include_str!("fixtures/agent.py"));
    project.extend(AGENTS);
}

pub(crate) fn project() -> Project {
    let project = Project::new("[tools.hello]\ncommand = ['echo', 'hello']");
    add_agents(&project);
    project
}

pub(crate) fn receipt_in(bundle: &Value) -> Receipt {
    let Bundle { signed, proof, .. } = serde_json::from_value(bundle.clone()).unwrap_or_else(|_| panic!("{bundle}"));
    VerifiedReceipt::check(&signed, &proof.binding.enclave_key).unwrap().receipt().clone()
}

/// `proxy` or `mcp --http`.
pub(crate) struct Served {
    pub(crate) url: String,
    pub(crate) token: String,
    client: Client,
    _daemon: Daemon,
}

impl Served {
    pub(crate) fn start(project: &Project, mut command: Command) -> Self {
        command.args(["--json", "--token-file", "local-token"]);
        let daemon = Daemon::start(command);
        let ready: Value = serde_json::from_str(&daemon.line_with("ready")).unwrap();
        let client = Client::builder().no_proxy().timeout(None).tls_certs_only([]);
        let client = client.redirect(reqwest::redirect::Policy::none()).build().unwrap();
        let token = project.read("local-token").trim().into();
        Self { url: ready["url"].as_str().unwrap().into(), token, client, _daemon: daemon }
    }

    pub(crate) fn proxy(project: &Project, flags: &str) -> Self {
        Self::start(project, project.line(&format!("proxy outer --listen 127.0.0.1:0 {flags}")))
    }

    pub(crate) fn without_token(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.without_token(method, path).bearer_auth(&self.token)
    }

    pub(crate) fn get(&self, path: &str) -> Response {
        self.request(Method::GET, path).send().unwrap()
    }

    /// The response's body, and its receipt.
    pub(crate) fn finish(&self, response: Response) -> (String, Value) {
        let path = header(&response, "strongroom-receipt");
        (response.text().unwrap(), self.get(&path).error_for_status().unwrap().json().unwrap())
    }
}

pub(crate) fn header(response: &Response, name: &str) -> String {
    response.headers().get(name).map_or("", |value| value.to_str().unwrap()).into()
}

/// Its status, and the check that refused it.
pub(crate) fn outcome(response: &Response) -> String {
    format!("{} {}", response.status().as_u16(), header(response, "strongroom-check")).trim_end().into()
}
