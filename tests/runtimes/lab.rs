//! A project with one upstream, `api`, and a mock behind it.

use serde_json::{Value, json};
use strongroom_test_support::api::Api;
use strongroom_test_support::{Project, Ran, mode};

const TOKEN: &str = "tok-4f9a1c7e2b8d6035";

/// Runs the lines that its input has in hex, and so needs nothing to parse JSON.
pub(crate) const SHELL: &str =
    r#"command = ["sh", "-c", '''eval "$(sed 's/.*"script":"\([^"]*\)".*/\1/' | basenc --base16 -d)"''']"#;

pub(crate) fn in_guest() -> bool {
    mode() == "vm"
}

/// The `root` key for these packages in a guest. Elsewhere this machine's `/usr` has them.
pub(crate) fn root_in_guest(packages: &[&str]) -> String {
    if in_guest() { format!("root.debian = {packages:?}") } else { String::new() }
}

pub(crate) struct Lab {
    pub(crate) api: Api,
    pub(crate) project: Project,
}

impl Lab {
    pub(crate) fn new(api: Api, tables: &str) -> Self {
        let project = Project::new(&format!(
            "machine.memory = '4GiB'\nsecrets.token.from = 'env:TOKEN'\n\
             [upstreams.api]\nurl = 'https://api.test'\ndial = '{}'\nca = 'ca.pem'\n\
             auth = {{ type = 'bearer', secret = 'token' }}\nallow = ['* /**']\n{tables}",
            api.address
        ));
        project.write("ca.pem", &api.ca);
        Self { api, project: project.env("TOKEN", TOKEN) }
    }

    /// The output of a script that must succeed in a [`SHELL`], with nothing denied.
    #[track_caller]
    pub(crate) fn sh(&self, tool: &str, script: &str) -> String {
        undenied(self.project.call(tool, &script_input(script)))
    }

    /// Asserts that requests with `mark` in their target have arrived, with the credential.
    #[track_caller]
    pub(crate) fn reached(&self, mark: &str) {
        let seen = self.api.seen(mark);
        assert!(!seen.is_empty(), "no request for {mark} arrived");
        assert!(seen.iter().all(|request| request.header("authorization") == format!("Bearer {TOKEN}")), "{seen:?}");
    }
}

pub(crate) fn script_input(script: &str) -> Value {
    json!({ "script": hex::encode_upper(script) })
}

#[track_caller]
pub(crate) fn undenied(ran: Ran) -> String {
    assert_eq!(ran.json()["denials"], json!([]), "{ran:?}");
    ran.output()
}
