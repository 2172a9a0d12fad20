//! A running stack with a shell for a tool, and a real server behind it.

use std::path::Path;

use serde_json::{Value, json};
use strongroom_test_support::{Daemon, Pending, Project, Ran, mode, repository};

/// gRPC encodes the `%` and leaves the `/`, which no usual spelling does.
pub(crate) const TOKEN: &str = "tok-4f9a%1c7e/2b8d6035";
pub(crate) const BEARER: &str = "auth = { type = 'bearer', secret = 'token' }";
const HOSTS: [&str; 6] = ["api.test", "both.test", "only.test", "query.test", "aws.test", "mutual.test"];

const GUEST_ROOT: &str =
    "root.debian = ['curl', 'nghttp2-client', 'python3-grpcio', 'python3-h2', 'python3-websockets']";

pub(crate) fn hidden(text: &str) -> String {
    text.replace(TOKEN, &"*".repeat(TOKEN.len()))
}

pub(crate) fn fixture(name: &str) -> String {
    repository().join("tests/streams/fixtures").join(name).to_str().unwrap().into()
}

/// The files that the stack and the server start from.
pub(crate) fn project() -> Project {
    let project =
        Project::empty().env("TOKEN", TOKEN).env("KEY_ID", "AKIDEXAMPLE0123456789").env("STRONGROOM_LOG", "debug");
    for (name, hosts) in [("server", &HOSTS[..]), ("client", &["client.test"])] {
        let made =
            rcgen::generate_simple_self_signed(Vec::from_iter(hosts.iter().map(|host| host.to_string()))).unwrap();
        project.write(&format!("{name}.pem"), made.cert.pem());
        project.write(&format!("{name}.key"), made.signing_key.serialize_pem());
    }
    for name in ["shell.py", "grpc_client.py", "http2_client.py", "websocket_client.py", "session.py"] {
        project.write(&format!("tool/{name}"), std::fs::read(fixture(name)).unwrap());
    }
    project
}

/// It prints `ready` and its ports by name, and then logs to stderr.
pub(crate) fn serve(project: &Project, interpreter: &Path, script: &str) -> (Daemon, Value) {
    let mut command = project.program(interpreter, "");
    command.arg(fixture(script));
    let server = Daemon::start(command);
    let ports = serde_json::from_str(server.line_with("ready").trim_start_matches("ready")).unwrap();
    (server, ports)
}

/// An upstream that is named after its host.
pub(crate) fn upstream(url: &str, port: &Value, keys: &str) -> String {
    let name = url.split(['/', '.']).nth(2).unwrap();
    let ca = if url.starts_with("https") && !keys.contains("ca = ") { "ca = 'server.pem', " } else { "" };
    format!("{name} = {{ url = '{url}', dial = '127.0.0.1:{port}', {ca}{keys} }}")
}

/// The keys of a tool or a server that uses these upstreams.
pub(crate) fn program(script: &str, upstreams: &[String]) -> String {
    let uses = Vec::from_iter(upstreams.iter().map(|line| line.split(' ').next().unwrap()));
    let root = if mode() == "vm" { GUEST_ROOT } else { "" };
    format!(
        "command = ['/usr/bin/python3', '/tool/{script}']\nfiles = 'tool'\nuses = {uses:?}\n{root}\nwarm = 0\n\
         limits = {{ time = '10m', cpu = 2.0, memory = '512MiB', processes = 256 }}"
    )
}

pub(crate) struct Lab {
    pub(crate) stack: Daemon,
    pub(crate) server: Daemon,
    pub(crate) project: Project,
}

impl Lab {
    /// `more` goes at the end of the manifest.
    pub(crate) fn start(project: Project, server: Daemon, upstreams: &[String], more: &str) -> Self {
        let (tool, upstreams) = (program("shell.py", upstreams), upstreams.join("\n"));
        let project = project.with_manifest(&format!(
            "secrets.token.from = 'env:TOKEN'\n[upstreams]\n{upstreams}\n[tools.sh]\n{tool}\n{more}"
        ));
        Self { stack: project.up(&mode()), server, project }
    }

    pub(crate) fn begin(&self, script: &str) -> Pending {
        let input = json!({ "script": script }).to_string();
        Pending::start(&mut self.project.command(&["call", "sh", "--json", "--input", &input]))
    }

    #[track_caller]
    pub(crate) fn run(&self, script: &str) -> Ran {
        self.begin(script).finish()
    }

    /// The output of a script that must succeed, with nothing denied.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        let ran = self.run(script);
        assert_eq!(denials(&ran), [""; 0], "{}", ran.stdout);
        seen(&ran)
    }

    /// How many lines of the server's log have `mark` in them. It has logged all of them once it has logged `later`.
    pub(crate) fn count(&self, mark: &str, later: &str) -> usize {
        self.server.logged(later);
        self.server.stderr().matches(mark).count()
    }

    /// The script must make the server log `open`, and `closed` when the gateway lets go.
    pub(crate) fn revoking_ends(&self, script: &str) {
        let call = self.begin(script);
        self.server.logged("open");
        assert!(!self.server.stderr().contains("closed"));
        self.project.run(&["revoke", "secret", "token"]).succeeded();
        call.finish().failed(3, "revoked");
        self.server.logged("closed");
        assert!(!self.stack.stderr().contains(TOKEN));
    }
}

/// What the script printed. Results are masked too, so `shell.py` gives it in a form that hides nothing.
#[track_caller]
pub(crate) fn seen(ran: &Ran) -> String {
    let reversed = hex::decode(ran.json()["output"].as_str().unwrap_or_default().trim()).unwrap();
    let printed = String::from_utf8_lossy(&Vec::from_iter(reversed.into_iter().rev())).into();
    assert_eq!(ran.code, Some(0), "{printed:.4000}\n{:.4000}", ran.stderr);
    printed
}

pub(crate) fn denials(ran: &Ran) -> Vec<String> {
    let denials = ran.json()["denials"].as_array().cloned().unwrap_or_default();
    denials.iter().map(|denial| denial["check"].as_str().unwrap().into()).collect()
}
