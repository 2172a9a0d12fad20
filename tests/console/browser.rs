//! One tab of headless Chromium. Selectors are Playwright's, and each action waits for its element.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use strongroom_test_support::{WAIT_TIMEOUT, present, program, repository, tool};

pub(crate) struct Browser {
    driver: Child,
    answers: BufReader<ChildStdout>,
}

impl Browser {
    pub(crate) fn start() -> Option<Self> {
        let mut command = Command::new(program("node")?);
        command.arg(repository().join("tests/console/fixtures/browser.mjs"));
        command.args([tool("console/node_modules/playwright-core")?, present("/usr/bin/chromium")?]);
        command.arg((WAIT_TIMEOUT / 3).as_millis().to_string());
        let mut driver = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Some(Self { answers: BufReader::new(driver.stdout.take().unwrap()), driver })
    }

    /// Fails too if the page has thrown, broken its security policy or loaded anything from elsewhere.
    #[track_caller]
    pub(crate) fn send(&mut self, step: Value) -> Value {
        writeln!(self.driver.stdin.as_ref().unwrap(), "{step}").unwrap();
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        let mut answer: Value = serde_json::from_str(&line).expect("the browser answers");
        assert_eq!(answer["faults"], json!([]), "after {step}");
        assert!(answer["error"].is_null(), "{step}: {}", answer["error"].as_str().unwrap());
        answer["value"].take()
    }

    #[track_caller]
    pub(crate) fn open(&mut self, url: &str) {
        self.send(json!([null, "goto", url]));
    }

    #[track_caller]
    pub(crate) fn click(&mut self, selector: &str) {
        self.send(json!([selector, "click"]));
    }

    #[track_caller]
    pub(crate) fn go_to(&mut self, page: &str) {
        self.click(&format!("nav a:has-text('{page}')"));
    }

    /// Types into a field, and presses Enter.
    #[track_caller]
    pub(crate) fn enter(&mut self, name: &str, text: &str) {
        let field = format!("input[name={name}]");
        self.send(json!([field, "fill", text]));
        self.send(json!([field, "press", "Enter"]));
    }

    /// Waits for an element that has this text, and returns all of its text.
    #[track_caller]
    pub(crate) fn sees(&mut self, selector: &str, text: &str) -> String {
        let found = format!("{selector}:has-text({text:?}):visible >> nth=0");
        self.send(json!([found, "innerText"])).as_str().unwrap().into()
    }

    #[track_caller]
    pub(crate) fn count(&mut self, selector: &str) -> u64 {
        self.send(json!([selector, "count"])).as_u64().unwrap()
    }

    #[track_caller]
    pub(crate) fn evaluate(&mut self, expression: &str) -> Value {
        self.send(json!([null, "evaluate", expression]))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // This closes its input, at which it closes the browser.
        let _ = self.driver.wait();
    }
}
