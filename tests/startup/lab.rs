//! A server that runs the test's own code, and the record of what it did.

use serde_json::{Value, json};
use strongroom_client::Bundle;
use strongroom_protocol::receipt::VerifiedReceipt;
use strongroom_test_support::api::Api;
use strongroom_test_support::{Project, Ran, mode};

pub(crate) const TOKEN: &str = "tok-5e1b9c7d3a80f264";
pub(crate) const LIMITS: &str = "limits = { time = '10m', cpu = 2.0, memory = '512MiB' }";

pub(crate) fn root(packages: &[&str]) -> String {
    if mode() == "vm" { format!("root.debian = {packages:?}") } else { String::new() }
}

/// The secret `token`, and the upstream `api` with these rules.
pub(crate) fn with_api(api: &Api, rules: &str) -> Project {
    let project = Project::new(&format!(
        "[secrets.token]\nfrom = 'file:token'\n\
         [upstreams.api]\nurl = 'https://api.test'\nca = 'ca.pem'\ndial = '{}'\n\
         auth = {{ type = 'bearer', secret = 'token' }}\n{rules}\n",
        api.address
    ));
    project.write("token", TOKEN);
    project.write("ca.pem", &api.ca);
    project
}

/// With the server `py`, which runs `start` when it starts. Its table comes last, and ends with `keys`.
pub(crate) fn python_server(api: &Api, rules: &str, start: &str, keys: &str) -> Project {
    let project = with_api(api, rules);
    project.write("tool/server.py", include_str!("fixtures/server.py"));
    project.extend(&format!(
        "[servers.py]\ncommand = ['/usr/bin/python3', '/tool/server.py', {}]\nfiles = 'tool'\nuses = ['api']\n\
         {}\n{LIMITS}\n{keys}",
        json!(start),
        root(&["python3", "python3-httpx", "python3-h2"]),
    ));
    project
}

pub(crate) fn call(project: &Project, tool: &str, code: &str) -> Ran {
    project.run(&["call", tool, "--json", "--mode", &mode(), "--input", &json!({ "code": code }).to_string()])
}

/// A receipt's call, and the methods of its requests.
pub(crate) fn receipt(bundle: &Value) -> (u64, String) {
    let bundle: Bundle = serde_json::from_str(&bundle.to_string()).unwrap();
    let verified = VerifiedReceipt::check(&bundle.signed, &bundle.proof.binding.enclave_key).unwrap();
    let methods = verified.receipt().activity.requests.iter().map(|request| request.method.as_str());
    (verified.receipt().call.unwrap(), Vec::from_iter(methods).join(" "))
}

/// The log's entries of one kind.
pub(crate) fn logged(project: &Project, kind: &str) -> Vec<Value> {
    let log = project.run(&["audit", "export"]).ok();
    log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).filter(|entry| entry["kind"] == kind).collect()
}
