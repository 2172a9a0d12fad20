//! Holds the output that was saved beside a receipt to that receipt.

use serde::Deserialize;
use serde_json::Value;
use strongroom_protocol::call::OutputFormat;
use strongroom_protocol::deployment::NOT_A_TOOL;
use strongroom_protocol::receipt::Receipt;
use strongroom_protocol::{Blob, Check, Failure};

use super::Salted;
use crate::output::{self, META_OUTPUT, Place};

/// What `call` reports, whatever became of the call, if the stack that it started did not stop cleanly.
const CHECKS_OF_A_STOP: [Check; 2] = [Check::ReceiptsLost, Check::Launcher];

/// Output that the receipt signs.
pub(super) struct Checked {
    pub(super) bytes: Vec<u8>,
    /// What exactly was checked, for the user.
    pub(super) what: String,
    /// The blocks of an MCP result that are not the output.
    pub(super) other_blocks: usize,
}

/// Only the names of what a server offers have two underscores in a row.
pub(super) fn format_of(receipt: &Receipt) -> OutputFormat {
    let is_a_servers_tool = receipt.tool.contains("__") && !is_no_tool(receipt);
    if is_a_servers_tool || receipt.activity.has_blocks { OutputFormat::Mcp } else { OutputFormat::Bytes }
}

fn is_no_tool(receipt: &Receipt) -> bool {
    receipt.tool.split_once("__").is_some_and(|(_, name)| name.starts_with(NOT_A_TOOL))
}

/// `None` if the file holds no output that can be checked.
pub(super) fn check(saved: &Value, receipt: &Receipt, signed: &Salted<'_>) -> Result<Option<Checked>, Failure> {
    if saved.get("format").is_some() {
        return check_front_door(saved, receipt, signed).map(Some);
    }
    if saved.get("output").is_some() || saved.get("result").is_some() {
        check_ok(saved, receipt)?;
        return check_call(saved, receipt, signed);
    }
    let Ok(place) = Place::deserialize(&saved["_meta"][META_OUTPUT]) else { return Ok(None) };
    if is_no_tool(receipt) {
        let bytes = Some(output::from_other_result(saved, &place)).filter(|bytes| signed.is(bytes));
        let bytes = bytes.ok_or_else(|| edited("`contents` or `messages`"))?;
        let other_blocks = saved["content"].as_array().map_or(0, Vec::len);
        return Ok(Some(Checked { bytes, what: "the result is the call's".into(), other_blocks }));
    }
    let is_from_server = format_of(receipt) == OutputFormat::Mcp && !signed.is(b"");
    // The bridge puts the error before the output of a command that failed.
    let (first, blocks) = (usize::from(!is_from_server && receipt.failure.is_some()), place.blocks);
    let bytes = match is_from_server {
        true => of_server(saved, &place, signed),
        false => of_command(saved, first, blocks, signed),
    };
    let bytes = bytes.ok_or_else(|| edited("`content` or `structuredContent`"))?;
    if !is_from_server {
        check_is_error(saved, receipt)?;
    }
    let others = saved["content"].as_array().map_or(0, Vec::len).saturating_sub(blocks);
    let what = match others {
        0 => "the result's content is the call's".into(),
        _ => format!("{blocks} of the result's blocks, from index {first}, are the call's"),
    };
    Ok(Some(Checked { bytes, what, other_blocks: others }))
}

/// What `POST /tools/NAME` answers.
fn check_front_door(answer: &Value, receipt: &Receipt, signed: &Salted<'_>) -> Result<Checked, Failure> {
    if answer["failure"].is_null() != receipt.failure.is_none()
        || answer["failure"]["check"].as_str() != receipt.failure.as_deref()
    {
        return Err(other_ending("`failure`", receipt));
    }
    let Blob(bytes) =
        Blob::deserialize(&answer["output"]).ok().filter(|bytes| signed.is(bytes)).ok_or_else(|| edited("`output`"))?;
    Ok(Checked { bytes, what: "the output in the file is the call's".into(), other_blocks: 0 })
}

fn check_ok(call: &Value, receipt: &Receipt) -> Result<(), Failure> {
    let check = call["check"].as_str();
    let is_of_a_stop = CHECKS_OF_A_STOP.iter().any(|stop| check == Some(stop.name()));
    let is_as_signed = check == receipt.failure.as_deref() || is_of_a_stop;
    match call.get("ok") {
        Some(ok) if *ok != check.is_none() || !is_as_signed => Err(other_ending("`ok` or `check`", receipt)),
        _ => Ok(()),
    }
}

/// A server's own `isError` is in its signed output. The receipt has a failure's check, and not its message.
fn check_is_error(result: &Value, receipt: &Receipt) -> Result<(), Failure> {
    let is_as_signed = match (&receipt.failure, &result["isError"]) {
        (None, Value::Null | Value::Bool(false)) => true,
        (Some(check), Value::Bool(true)) => {
            result["content"][0]["text"].as_str().is_some_and(|text| text.starts_with(&format!("error [{check}]: ")))
        }
        _ => false,
    };
    if is_as_signed { Ok(()) } else { Err(other_ending("`isError` or the error's block", receipt)) }
}

fn other_ending(members: &str, receipt: &Receipt) -> Failure {
    let ending = receipt.failure.as_ref().map_or("succeeded".into(), |check| format!("failed by `{check}`"));
    let message = format!("the receipt says that the call {ending}, and {members} in the file says otherwise");
    Failure::refused(Check::ReceiptOutput, message)
}

fn check_call(call: &Value, receipt: &Receipt, signed: &Salted<'_>) -> Result<Option<Checked>, Failure> {
    let bytes = output::from_call(call).filter(|bytes| signed.is(bytes));
    // Beside receipts of version 1 there was no copy of output that JSON cannot hold.
    let may_be_inexact = !output::survives_saving(&call["result"])
        || call["output"].as_str().is_some_and(|text| text.contains(char::REPLACEMENT_CHARACTER));
    if bytes.is_none() && receipt.version == 1 && may_be_inexact {
        return Ok(None);
    }
    let bytes = bytes.filter(|bytes| output::call_shows(call, bytes, format_of(receipt)));
    let bytes = bytes.ok_or_else(|| edited("`output` or `result`"))?;
    Ok(Some(Checked { bytes, what: "the output in the file is the call's".into(), other_blocks: 0 }))
}

fn of_server(saved: &Value, place: &Place, signed: &Salted<'_>) -> Option<Vec<u8>> {
    let bytes = match &place.base64 {
        Some(copy) => Some(copy.0.clone()).filter(|bytes| signed.is(bytes))?,
        None => output::from_server_result(saved, place).find(|bytes| signed.is(bytes))?,
    };
    output::server_result_shows(saved, place.blocks, &bytes).then_some(bytes)
}

fn of_command(saved: &Value, first: usize, blocks: usize, signed: &Salted<'_>) -> Option<Vec<u8>> {
    let bytes = match blocks {
        0 => Vec::new(),
        1 => output::from_block(&saved["content"][first])?,
        _ => return None,
    };
    (signed.is(&bytes) && output::structure_shows(saved, &bytes)).then_some(bytes)
}

fn edited(members: &str) -> Failure {
    let message = format!("{members} in the file is not the output that the receipt signs; the file was changed");
    Failure::refused(Check::ReceiptOutput, message)
}
