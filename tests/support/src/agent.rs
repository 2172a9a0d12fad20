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
    /// What arrived while another message was awaited.
    pub others: Vec<Value>,
}

impl Agent {
    /// Without a handshake.
    pub fn spawn(mut command: Command) -> Self {
        let mut bridge = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, lines)) = (BufReader::new(bridge.stdout.take().unwrap()), mpsc::channel());
        std::thread::spawn(move || output.lines().try_for_each(|line| sender.send(line.unwrap())));
        Self { input: bridge.stdin.take(), bridge, lines, last_id: 0, others: Vec::new() }
    }

    pub fn start(command: Command) -> Self {
        let mut agent = Self::spawn(command);
        agent.initialize("2025-11-25");
        agent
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

    pub fn begin(&mut self, method: &str, params: Value) -> u64 {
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
        self.wait_for(|message| message["id"] == id)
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

pub fn hello(revision: &str) -> Value {
    json!({ "protocolVersion": revision, "capabilities": {}, "clientInfo": { "name": "test", "version": "1" } })
}
