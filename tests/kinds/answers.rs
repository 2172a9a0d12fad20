//! What these tests ask of a call's answer.

use serde_json::{Value, json};
use strongroom_client::Bundle;
use strongroom_protocol::receipt::VerifiedReceipt;
use strongroom_test_support::{Project, Ran};

pub(crate) fn run_code(project: &Project, tool: &str, code: &str) -> Ran {
    project.call(tool, &json!({ "code": code }))
}

pub(crate) trait Answer {
    /// What the call's signed receipt says that the tool did.
    fn activity(&self) -> Value;
    /// Asserts the check, and that the message or standard error has `words`.
    fn fails(&self, check: &str, words: &str);
    /// Asserts that the gateway refused the tool by this rule, and told it so.
    fn was_denied(&self, check: &str, words: &str);
}

impl Answer for Ran {
    fn activity(&self) -> Value {
        let bundle: Bundle = serde_json::from_str(&self.json()["receipt"].to_string()).unwrap();
        json!(VerifiedReceipt::check(&bundle.signed, &bundle.proof.binding.enclave_key).unwrap().receipt().activity)
    }

    #[track_caller]
    fn fails(&self, check: &str, words: &str) {
        let json = self.json();
        let said = format!("{}\n{}", json["message"].as_str().unwrap_or_default(), self.stderr);
        assert!(json["check"] == check && said.contains(words), "{}: {said}", json["check"]);
    }

    #[track_caller]
    fn was_denied(&self, check: &str, words: &str) {
        self.fails("exit_status", &format!("Strongroom refused this connection by rule `{check}`"));
        let denial = &self.json()["denials"][0];
        assert!(denial["check"] == check && denial["message"].as_str().unwrap().contains(words), "{denial}");
    }
}
