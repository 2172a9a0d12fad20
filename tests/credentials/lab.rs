//! A running stack with a shell as its tool.

use serde_json::json;
use strongroom_client::Bundle;
use strongroom_protocol::receipt::{Activity, VerifiedReceipt};
use strongroom_test_support::{Daemon, Project, Ran, mode};

/// Runs the lines that its input has in hex, and so needs nothing to parse JSON.
const SHELL: &str =
    r#"command = ["sh", "-c", '''eval "$(sed 's/.*"script":"\([^"]*\)".*/\1/' | basenc --base16 -d)"''']"#;
const GUEST_ROOT: &str = r#"root = { debian = ["dash", "coreutils", "sed", "grep", "curl", "python3"] }"#;

pub(crate) struct Lab {
    pub(crate) project: Project,
    pub(crate) stack: Daemon,
}

/// The table of a tool that [`Lab::run`] can call.
pub(crate) fn shell(name: &str, lines: &str) -> String {
    let root = if mode() == "vm" { GUEST_ROOT } else { "" };
    format!("[tools.{name}]\n{SHELL}\n{root}\nlimits = {{ time = '10m', cpu = 2.0, memory = '1GiB' }}\n{lines}\n")
}

impl Lab {
    pub(crate) fn start(project: Project) -> Self {
        let platform = std::env::var("STRONGROOM_TEST_PLATFORM").unwrap_or_else(|_| "snp".into());
        project.extend(&format!("[machine]\nplatform = '{platform}'"));
        let project = project.env("STRONGROOM_LOG", "debug");
        Self { stack: project.up(&mode()), project }
    }

    pub(crate) fn run(&self, tool: &str, script: &str) -> Ran {
        self.project.call(tool, &json!({ "script": hex::encode_upper(script) }))
    }

    /// The output of a script that must succeed, in the tool `sh`.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        self.run("sh", script).output()
    }

    /// The checks by which the gateway refuses a script's requests.
    #[track_caller]
    pub(crate) fn denials(&self, script: &str) -> Vec<String> {
        Vec::from_iter(activity(&self.run("sh", script)).denials.into_iter().map(|denial| denial.check))
    }

    /// What a tool prints is masked too, so this shows what it was given in a form that hides nothing.
    #[track_caller]
    pub(crate) fn as_the_tool_sees(&self, tool: &str, script: &str) -> String {
        let script = format!("({script}) 2>&1 | python3 -c 'import sys; print(sys.stdin.buffer.read()[::-1].hex())'");
        let reversed = hex::decode(self.run(tool, &script).output().trim()).unwrap();
        String::from_utf8_lossy(&Vec::from_iter(reversed.into_iter().rev())).into()
    }

    /// All that a tool can read of its own sandbox, and all that the stack has logged.
    pub(crate) fn sandbox_and_logs(&self, tool: &str) -> String {
        let sandbox =
            self.as_the_tool_sees(tool, "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /etc/hosts $SSL_CERT_FILE");
        [sandbox, self.project.run(&["audit", "export"]).ok(), self.stack.stderr()].concat()
    }
}

/// What the call's signed receipt says that the tool did.
#[track_caller]
pub(crate) fn activity(ran: &Ran) -> Activity {
    let bundle: Bundle = serde_json::from_str(&ran.json()["receipt"].to_string()).unwrap_or_else(|_| panic!("{ran:?}"));
    VerifiedReceipt::check(&bundle.signed, &bundle.proof.binding.enclave_key).unwrap().receipt().activity.clone()
}
