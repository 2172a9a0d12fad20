//! A call's result as MCP gives it to an agent.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rmcp::model::{CallToolResult, ContentBlock, ProtocolVersion, ResourceContents, Tool};
use serde_json::json;
use strongroom_client::Answer;
use strongroom_protocol::call::{CallResult, OutputFormat};
use strongroom_protocol::receipt::Denial;
use strongroom_protocol::{Blob, Check, Failure};

use crate::output::{self, KeyOrder, META_MASKED, META_OUTPUT, META_PREFIX, META_RECEIPT, Place, fit_to};

const QUOTED_DIAGNOSTICS_BYTES: usize = 4 << 10;
const QUOTED_DENIALS: usize = 8;
/// A larger result gets no second copy, as clients limit the size of a message.
const MAX_COPY_BYTES: usize = 1 << 20;

pub(super) fn describe(failure: &Failure) -> String {
    format!("error [{}]: {}", failure.check, failure.message)
}

pub(super) fn failed(failure: &Failure) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(describe(failure))])
}

pub(super) fn for_agent(answer: Answer, tool: &Tool, revision: &ProtocolVersion) -> CallToolResult {
    let receipt = answer.receipt();
    let CallResult { output, format, diagnostics, denials, masked, failure, .. } = answer.result;
    let diagnostics = String::from_utf8_lossy(&diagnostics);
    if !diagnostics.is_empty() {
        tracing::info!(tool = %tool.name, "{}", strongroom_local::printable(diagnostics.trim_end()));
    }
    let own_blocks = |blocks| Some(Place { blocks, ..Place::default() });
    let (mut answer, place) = match failure {
        _ if format == OutputFormat::Mcp && !output.is_empty() => of_server(output, revision),
        None => {
            let structured = tool.output_schema.as_ref().and_then(|_| serde_json::from_slice(&output).ok());
            let mut answer = CallToolResult::success(vec![block(output.0, tool)]);
            answer.structured_content = structured;
            (answer, own_blocks(1))
        }
        Some(failure) => {
            let (mut answer, place) = (failed(&failure), own_blocks(usize::from(!output.is_empty())));
            answer.content.extend((!output.is_empty()).then(|| block(output.0, tool)));
            let from = diagnostics.ceil_char_boundary(diagnostics.len().saturating_sub(QUOTED_DIAGNOSTICS_BYTES));
            let last = diagnostics[from..].trim();
            answer.content.extend((!last.is_empty()).then(|| ContentBlock::text(format!("standard error:\n{last}"))));
            (answer, place)
        }
    };
    // A server's stray system calls are for the record, and would only puzzle the agent of a call that went well.
    let told =
        denials.iter().filter(|denial| denial.check != Check::SystemCall.name() || answer.is_error == Some(true));
    let line = |Denial { check, subject, message }: &Denial| format!("denied [{check}]: {subject}: {message}");
    let lines: Vec<_> = told.take(QUOTED_DENIALS).map(line).chain(output::describe_masked(&masked)).collect();
    answer.content.extend((!lines.is_empty()).then(|| ContentBlock::text(lines.join("\n"))));

    let mut meta = answer.meta.take().unwrap_or_default();
    meta.0.extend((!masked.is_empty()).then(|| (META_MASKED.into(), json!(masked))));
    if let Some(receipt) = receipt {
        meta.0.insert(META_RECEIPT.into(), json!(receipt));
        meta.0.extend(place.map(|place| (META_OUTPUT.into(), json!(place))));
    }
    answer.meta = Some(meta).filter(|meta| !meta.0.is_empty());
    answer
}

/// Gives no place if the output could not be checked from what the agent gets.
fn of_server(output: Blob, revision: &ProtocolVersion) -> (CallToolResult, Option<Place>) {
    let Ok(mut answer) = serde_json::from_slice::<CallToolResult>(&output) else {
        return (
            failed(&Failure::tool(Check::Server, "the server's answer is not a tool's result as MCP defines it")),
            None,
        );
    };
    answer.content.iter_mut().for_each(|block| fit_to(revision, block));
    // A server must not speak for the bridge.
    answer.meta.iter_mut().for_each(|meta| meta.0.retain(|name, _| !name.starts_with(META_PREFIX)));
    let (shown, blocks) = (json!(answer), answer.content.len());
    let place = Place { blocks, key_order: KeyOrder::of(&output), base64: None };
    if output::survives_saving(&shown) && output::from_server_result(&shown, &place).any(|bytes| bytes == *output) {
        return (answer, Some(place));
    }
    (answer, (output.len() <= MAX_COPY_BYTES).then(|| Place { blocks, base64: Some(output), ..Place::default() }))
}

fn block(output: Vec<u8>, tool: &Tool) -> ContentBlock {
    let bytes = match String::from_utf8(output) {
        Ok(text) => return ContentBlock::text(text),
        Err(error) => error.into_bytes(),
    };
    let image_type = match bytes[..] {
        [0x89, b'P', b'N', b'G', ..] => "image/png",
        [0xff, 0xd8, 0xff, ..] => "image/jpeg",
        [b'G', b'I', b'F', b'8', ..] => "image/gif",
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "image/webp",
        _ => {
            return ContentBlock::resource(ResourceContents::blob(
                STANDARD.encode(bytes),
                format!("strongroom://output/{}", tool.name),
            ));
        }
    };
    ContentBlock::image(STANDARD.encode(bytes), image_type)
}
