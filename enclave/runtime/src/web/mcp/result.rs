//! A call's result as MCP's `CallToolResult`. What a tool wrote stays text, and is never read into a tree.

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use strongroom_client::Bundle;
use strongroom_protocol::call::{CallResult, OutputFormat};
use strongroom_protocol::media::image_type;
use strongroom_protocol::receipt::Denial;
use strongroom_protocol::{Blob, Check, Failure};

const QUOTED_DIAGNOSTICS_BYTES: usize = 4 << 10;
const QUOTED_DENIALS: usize = 8;

/// A server's own `_meta` is left out, so that it cannot speak for the enclave.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ToolResult {
    content: Vec<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    structured_content: Option<Box<RawValue>>,
    is_error: bool,
    #[serde(rename = "_meta", skip_deserializing, skip_serializing_if = "Option::is_none")]
    meta: Option<Value>,
}

impl ToolResult {
    fn push(&mut self, block: &Value) {
        self.content.push(to_raw_value(block).expect("a block can be encoded"));
    }

    fn say(&mut self, text: &str) {
        if !text.is_empty() {
            self.push(&json!({ "type": "text", "text": text }));
        }
    }

    fn show(&mut self, output: &Blob) {
        let block = match (str::from_utf8(output), image_type(output)) {
            (Ok(text), _) => json!({ "type": "text", "text": text }),
            (_, Some(kind)) => json!({ "type": "image", "data": output, "mimeType": kind }),
            _ => json!({ "type": "resource", "resource": { "uri": "strongroom://output", "blob": output } }),
        };
        self.push(&block);
    }
}

pub(super) fn of_failure(failure: &Failure) -> ToolResult {
    let mut result = ToolResult { is_error: true, ..ToolResult::default() };
    result.say(&format!("error [{}]: {}", failure.check, failure.message));
    result
}

pub(super) fn of_call(called: &CallResult, receipt: Option<&Bundle>, is_structured: bool) -> ToolResult {
    let CallResult { output, format, diagnostics, denials, masked, failure, .. } = called;
    let own = serde_json::from_slice::<ToolResult>(if *format == OutputFormat::Mcp { output } else { &[] });
    let mut result = match (own, failure) {
        (Ok(own), None) => own,
        (Ok(own), Some(failure)) if failure.check == Check::ToolError => own,
        (_, None) => {
            let structured_content = is_structured.then(|| serde_json::from_slice(output).ok()).flatten();
            let mut result = ToolResult { structured_content, ..ToolResult::default() };
            result.show(output);
            result
        }
        (_, Some(failure)) => {
            let mut result = of_failure(failure);
            if !output.is_empty() {
                result.show(output);
            }
            let last = &diagnostics[diagnostics.len().saturating_sub(QUOTED_DIAGNOSTICS_BYTES)..];
            result.say(String::from_utf8_lossy(last).trim());
            result
        }
    };
    // Stray system calls are for the record, and would only puzzle the agent of a call that went well.
    let told = denials.iter().filter(|denial| denial.check != Check::SystemCall.name() || failure.is_some());
    let denied = |Denial { check, subject, message }: &Denial| format!("denied [{check}]: {subject}: {message}");
    let hidden = masked.iter().map(|(secret, count)| format!("masked: secret `{secret}`, {count} times"));
    result.say(&Vec::from_iter(told.take(QUOTED_DENIALS).map(denied).chain(hidden)).join("\n"));
    result.meta = receipt.map(|receipt| json!({ "strongroom/receipt": receipt }));
    result
}
