//! A call's result as MCP gives it to an agent.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rmcp::ErrorData;
use rmcp::model::{CallToolResult, ContentBlock, ErrorCode, MetaObject, ProtocolVersion, ResourceContents, Tool};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use strongroom_client::Answer;
use strongroom_protocol::call::{CallResult, OutputFormat};
use strongroom_protocol::receipt::Denial;
use strongroom_protocol::{Blob, Check, Failure, FailureKind};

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

fn describe_denial(Denial { check, subject, message }: &Denial) -> String {
    format!("denied [{check}]: {subject}: {message}")
}

/// For a request whose result has no way to say that it failed.
pub(super) fn as_error(failure: &Failure) -> ErrorData {
    let code = if failure.kind == FailureKind::Usage { ErrorCode::INVALID_PARAMS } else { ErrorCode::INTERNAL_ERROR };
    ErrorData::new(code, describe(failure), Some(json!({ "check": failure.check.name() })))
}

/// The result of a call that is not a tool's. A server's own error keeps its code.
pub(super) fn of_request<T: DeserializeOwned>(answer: &Answer) -> Result<T, ErrorData> {
    let CallResult { output, denials, failure, .. } = &answer.result;
    let Some(failure) = failure else {
        let malformed = Failure::tool(Check::Server, "the server's answer is not as MCP defines it");
        return serde_json::from_slice(output).map_err(|_| as_error(&malformed));
    };
    let mut error = as_error(failure);
    let code = serde_json::from_slice::<ErrorData>(output).map(|own| own.code.0);
    // The other codes would tell the agent that it has broken the protocol.
    if let Ok(code @ (-32002 | -32602 | -32601)) = code {
        error.code = ErrorCode(code);
    }
    for denial in denials.iter().take(QUOTED_DENIALS) {
        *error.message.to_mut() += &format!("\n{}", describe_denial(denial));
    }
    Err(error)
}

/// The `_meta` for such a result. It places the output only if that can be rebuilt from `shown`.
pub(super) fn meta_beside(shown: &Value, answer: &Answer) -> Option<MetaObject> {
    let CallResult { output, masked, .. } = &answer.result;
    let place = Place { key_order: KeyOrder::of(output), ..Place::default() };
    let can_be_rebuilt = output::survives_saving(shown) && output::from_other_result(shown, &place) == **output;
    let mut meta = MetaObject::default();
    meta.0.insert(META_RECEIPT.into(), json!(answer.receipt()?));
    meta.0.extend(can_be_rebuilt.then(|| (META_OUTPUT.into(), json!(place))));
    meta.0.extend((!masked.is_empty()).then(|| (META_MASKED.into(), json!(masked))));
    Some(meta)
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
    let lines: Vec<_> =
        told.take(QUOTED_DENIALS).map(describe_denial).chain(output::describe_masked(&masked)).collect();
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
    let Some(image_type) = strongroom_protocol::media::image_type(&bytes) else {
        let uri = format!("strongroom://output/{}", tool.name);
        return ContentBlock::resource(ResourceContents::blob(STANDARD.encode(bytes), uri));
    };
    ContentBlock::image(STANDARD.encode(bytes), image_type)
}
