//! A running stack whose tools run Python and the servers' own clients, with a tap on its way to the server.

use serde_json::{Value, json};
use strongroom_test_support::{Daemon, Project, Ran, Tap, contains, mode, wait_until};

use crate::answers::{Answer, run_code};
use crate::servers::{PASSWORD, Server};

const GUEST_ROOT: &str = "root = { debian = ['python3', 'mariadb-client-core', 'redis-tools'] }";
/// `sh` fails as its command does, and shows all that the command printed.
const PRELUDE: &str = r#"
import os, subprocess, sys
def sh(line, **keys):
    ran = subprocess.run(line, shell=True, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **keys)
    print(ran.stdout, end="", file=sys.stderr if ran.returncode else sys.stdout)
    ran.returncode and sys.exit(1)
"#;
pub(crate) const LOGIN: &str = "auth = { type = 'password', secret = 'password' }";

pub(crate) struct Plan {
    project: Project,
    tap: Tap,
}

pub(crate) struct Lab {
    stack: Daemon,
    pub(crate) project: Project,
    tap: Tap,
}

impl Plan {
    pub(crate) fn new(server: &Server) -> Self {
        let secrets = "[secrets]\npassword.from = 'env:TEST_PASSWORD'\nwrong.from = 'env:TEST_WRONG'";
        let project = Project::new(secrets).env("TEST_PASSWORD", PASSWORD).env("TEST_WRONG", "not-the-right-one");
        project.write("ca.pem", &server.certificates);
        project.write("files/search.py", include_str!("../kinds/fixtures/search.py"));
        Self { project: project.env("STRONGROOM_LOG", "debug"), tap: Tap::before(server.address) }
    }

    pub(crate) fn project(&self) -> &Project {
        &self.project
    }

    /// Adds an upstream, and a tool of the same name that uses it. The tool has `keys`.
    pub(crate) fn grant(self, name: &str, url: &str, auth: &str, keys: &str) -> Self {
        let root = if mode() == "vm" { GUEST_ROOT } else { "" };
        self.project.extend(&format!(
            "[upstreams.{name}]\nurl = '{url}'\ndial = '{}'\nca = 'ca.pem'\n{auth}\n\
             [tools.{name}]\nbuiltin = 'python'\nuses = ['{name}']\nfiles = 'files'\n{root}\n{keys}\n\
             limits = {{ time = '10m', memory = '512MiB' }}",
            self.tap.address
        ));
        self
    }

    pub(crate) fn up(self) -> Lab {
        Lab { stack: self.project.up(&mode()), project: self.project, tap: self.tap }
    }
}

/// Python for the password, in a form that the canary does not look for.
pub(crate) fn shifted_password() -> String {
    format!("bytes({:?})", Vec::from_iter(PASSWORD.bytes().map(|byte| byte + 1)))
}

/// The checks of a call's denials.
pub(crate) fn denials(ran: &Ran) -> Value {
    json!(Vec::from_iter(ran.json()["denials"].as_array().unwrap().iter().map(|denial| &denial["check"])))
}

/// The methods of the requests on a call's receipt.
pub(crate) fn methods(ran: &Ran) -> String {
    let requests = ran.activity()["requests"].clone();
    Vec::from_iter(requests.as_array().unwrap().iter().map(|request| request["method"].as_str().unwrap())).join(" ")
}

impl Lab {
    /// No result has the password in it.
    #[track_caller]
    pub(crate) fn python(&self, tool: &str, code: &str) -> Ran {
        let ran = run_code(&self.project, tool, &format!("{PRELUDE}{code}"));
        assert!(!ran.stdout.contains(PASSWORD) && !ran.stderr.contains(PASSWORD), "{ran:?}");
        ran
    }

    #[track_caller]
    pub(crate) fn sh(&self, tool: &str, line: &str) -> Ran {
        self.python(tool, &format!("sh({})", json!(line)))
    }

    /// Runs code that makes the server send the password back, and then looks for it all over the sandbox.
    #[track_caller]
    pub(crate) fn sandbox_lacks_the_password(&self, tool: &str, code: &str) {
        let search = format!("{code}\nimport search\nprint(search.places_with({}))", shifted_password());
        let ran = self.python(tool, &search);
        assert!(ran.json()["masked"]["password"].as_u64() > Some(0), "{ran:?}");
        assert_eq!(ran.output(), "[]\n");
    }

    /// `code` holds a connection open, which `connections` counts at the server.
    #[track_caller]
    pub(crate) fn revoking_ends(&self, tool: &str, code: &str, connections: impl Fn() -> usize) {
        wait_until("earlier connections to end", || connections() == 0);
        std::thread::scope(|scope| {
            let call = scope.spawn(|| self.python(tool, &format!("{code}\nimport signal\nsignal.pause()")));
            wait_until("the connection", || connections() == 1 || call.is_finished());
            self.project.run(&["revoke", "secret", "password"]).ok();
            call.join().unwrap().failed(3, "revoked");
        });
        wait_until("the connection to end", || connections() == 0);
    }

    /// Also asserts that the log has a login to `path` as a write.
    #[track_caller]
    pub(crate) fn logs_and_relay_lack_the_password(&self, path: &str) {
        let (log, relayed) = (self.project.run(&["audit", "export"]).ok(), self.tap.seen());
        let mut entries = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let write = entries.find(|entry| entry["kind"] == "write").expect(&log);
        assert_eq!([&write["method"], &write["host"], &write["path"]], ["CONNECT", "db.test", path]);
        assert!(!log.contains(PASSWORD) && !self.stack.stderr().contains(PASSWORD));
        assert!(relayed.len() > 1000 && !contains(&relayed, PASSWORD));
    }
}
