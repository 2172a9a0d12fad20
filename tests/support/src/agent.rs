//! A bare MCP client over stdio, which sees every line that the bridge writes.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver};

use serde_json::{Value, json};

use crate::{WAIT_TIMEOUT, receive};

pub struct Agent {
    bridge: Child,
    input: Option<ChildStdin>,
    lines: Receiver<String>,
    last_id: u64,
    /// What each request says of the client, in a revision that has no handshake.
    meta: serde_json::Map<String, Value>,
    /// What arrived while another message was awaited.
    pub others: Vec<Value>,
}

impl Agent {
    /// Without a handshake.
    pub fn spawn(mut command: Command) -> Self {
        let mut bridge = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, lines)) = (BufReader::new(bridge.stdout.take().unwrap()), mpsc::channel());
        std::thread::spawn(move || output.lines().try_for_each(|line| sender.send(line.unwrap())));
        Self { input: bridge.stdin.take(), bridge, lines, last_id: 0, meta: Default::default(), others: Vec::new() }
    }

    pub fn start(command: Command) -> Self {
        let mut agent = Self::spawn(command);
        agent.initialize("2025-11-25");
        agent
    }

    /// A client of any revision, with these capabilities.
    pub fn of_revision(command: Command, revision: &str, capabilities: Value) -> Self {
        let (mut agent, mut hello) = (Self::spawn(command), hello(revision));
        if revision < "2026" {
            hello["capabilities"] = capabilities;
            agent.request("initialize", hello);
            agent.send(json!({ "method": "notifications/initialized" }));
        } else {
            let members = [
                ("protocolVersion", json!(revision)),
                ("clientInfo", hello["clientInfo"].take()),
                ("clientCapabilities", capabilities),
            ];
            agent.meta.extend(members.map(|(key, value)| (format!("io.modelcontextprotocol/{key}"), value)));
        }
        agent
    }

    /// Makes a request, and answers its questions in the way of this client's revision. Returns its response.
    pub fn converse(&mut self, method: &str, mut params: Value, mut answer: impl FnMut(&Value) -> Value) -> Value {
        let mut id = self.begin(method, params.clone());
        loop {
            let message = self.wait_for(|message| is_question(message) || message["id"] == id);
            if is_question(&message) {
                self.send(json!({ "id": message["id"], "result": answer(&message) }));
                continue;
            }
            let Some(questions) = message["result"]["inputRequests"].as_object() else { return message };
            params["inputResponses"] = questions.iter().map(|(key, question)| (key, answer(question))).collect();
            params["requestState"] = message["result"]["requestState"].clone();
            id = self.begin(method, params.clone());
        }
    }

    pub fn pid(&self) -> u32 {
        self.bridge.id()
    }

    pub fn initialize(&mut self, revision: &str) -> Value {
        let answer = self.request("initialize", hello(revision));
        self.send(json!({ "method": "notifications/initialized" }));
        answer
    }

    pub fn write_line(&mut self, line: &str) {
        self.write_bytes(format!("{line}\n").as_bytes());
    }

    pub fn write_bytes(&mut self, bytes: &[u8]) {
        self.input.as_mut().unwrap().write_all(bytes).unwrap();
    }

    pub fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.write_line(&message.to_string());
    }

    pub fn begin(&mut self, method: &str, mut params: Value) -> u64 {
        self.meta.iter().for_each(|(key, value)| params["_meta"][key] = value.clone());
        self.last_id += 1;
        self.send(json!({ "id": self.last_id, "method": method, "params": params }));
        self.last_id
    }

    pub fn begin_call(&mut self, tool: &str, arguments: Value) -> u64 {
        self.begin("tools/call", json!({ "name": tool, "arguments": arguments, "_meta": { "progressToken": tool } }))
    }

    pub fn wait_for(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(at) = self.others.iter().position(&wanted) {
                return self.others.remove(at);
            }
            let line = receive(&self.lines, WAIT_TIMEOUT).expect("the bridge answers");
            let message: Value = serde_json::from_str(&line).expect("the bridge writes only JSON");
            assert_eq!(message["jsonrpc"], "2.0");
            self.others.push(message);
        }
    }

    pub fn answer(&mut self, id: u64) -> Value {
        self.wait_for(|message| message["id"] == id && !is_question(message))
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.begin(method, params);
        self.answer(id)
    }

    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let id = self.begin_call(tool, arguments);
        self.answer(id)["result"].take()
    }

    /// The text of a call that must succeed.
    pub fn text(&mut self, tool: &str, arguments: Value) -> String {
        let result = self.call(tool, arguments);
        assert_ne!(result["isError"], true, "{result}");
        result["content"][0]["text"].as_str().expect("a text block").into()
    }

    /// All the text of a call that must fail with this check.
    pub fn error(&mut self, tool: &str, arguments: Value, check: &str) -> String {
        let result = self.call(tool, arguments);
        let text: String =
            result["content"].as_array().unwrap().iter().filter_map(|block| block["text"].as_str()).collect();
        assert!(result["isError"] == true && text.starts_with(&format!("error [{check}]")), "{result}");
        text
    }

    pub fn tools(&mut self) -> Vec<String> {
        let answer = self.request("tools/list", json!({}));
        answer["result"]["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
    }

    pub fn close_input(&mut self) {
        self.input = None;
    }

    /// Closes the bridge's input, and returns its exit code.
    pub fn close(mut self) -> Option<i32> {
        self.close_input();
        self.bridge.wait().unwrap().code()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.bridge.kill();
        let _ = self.bridge.wait();
    }
}

/// A request of the bridge's.
pub fn is_question(message: &Value) -> bool {
    !message["id"].is_null() && !message["method"].is_null()
}

pub fn hello(revision: &str) -> Value {
    json!({ "protocolVersion": revision, "capabilities": {}, "clientInfo": { "name": "test", "version": "1" } })
}
