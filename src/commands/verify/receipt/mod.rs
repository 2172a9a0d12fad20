//! `verify receipt`.

mod beside;
mod logged;
mod tree;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use strongroom_attestation::snp::Verifier;
use strongroom_attestation::{Admission, Expected, admit};
use strongroom_client::Bundle;
use strongroom_client::receipt::{self, Call, Rejection, Salted};
use strongroom_local::files;
use strongroom_protocol::call::{MAX_OUTPUT_BYTES, OutputFormat};
use strongroom_protocol::receipt::Receipt;
use strongroom_protocol::{Check, Failure, from_versioned_json};

use super::snp;
use super::verdict::{Genuine, Judging, Stop, row};
use crate::outcome::Outcome;
use crate::output::{self, META_RECEIPT};

const EXAMPLES: &str = "\
Examples:
  strongroom call list_issues --input '{\"repo\":\"acme/site\"}' --json > call.json
  strongroom verify receipt call.json --broker-key broker.pub
  strongroom verify receipt call.json --policy policy.toml --output result.txt
  strongroom verify receipt chat.json --request 'POST /chat' --input prompt.json --output answer.txt
  strongroom verify receipt log.jsonl --entry 42 --broker-key broker.pub    # from `audit export`";

/// JSON may spell one byte of output as six, and the output may be there more than once.
const MAX_FILE_BYTES: usize = 8 * MAX_OUTPUT_BYTES;

/// Check a call's receipt back to the root, offline, with those of the calls that an agent made
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// What `call --json` printed, an MCP result, a receipt from either alone, or with --entry an exported or archived log
    file: PathBuf,
    /// Check the receipt in this entry of the log
    #[arg(long, value_name = "SEQUENCE", conflicts_with_all = ["input", "output", "request", "call"])]
    entry: Option<u64>,
    /// With --entry: also look in this archive, folder of archives or export. May be repeated
    #[arg(long, value_name = "PATH", requires = "entry")]
    archives: Vec<PathBuf>,
    /// Require that this broker admitted the enclave as the receipt's deployment: a file or `ed25519:…`
    #[arg(long, value_name = "KEY")]
    broker_key: Vec<String>,
    /// Require that the call's input was exactly this file
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// For an agent: require that it got this method, path and query, with --input as the body or else none
    #[arg(long, value_name = "METHOD TARGET", value_parser = request_line)]
    request: Option<(String, String)>,
    /// Hold --input, --request and --output to the call with this number in the tree, and not to its root
    #[arg(long, value_name = "NUMBER")]
    call: Option<u64>,
    /// Require that the call's output was exactly this file
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    judging: Judging,
}

fn request_line(text: &str) -> Result<(String, String), &'static str> {
    match Vec::from_iter(text.split_whitespace())[..] {
        [method, target] if target.starts_with('/') => Ok((method.into(), target.into())),
        _ => Err("write a method and a path, such as 'POST /chat?stream=1'"),
    }
}

pub(super) fn run(args: Args) -> Result<Outcome, Stop> {
    let Args { file, entry, archives, broker_key, input, request, call, output, judging } = args;
    let (bundle, saved) = match entry {
        Some(sequence) => logged::read(&file, &archives, sequence)?,
        None => read(&file)?,
    };
    let brokers =
        broker_key.iter().map(|given| files::public_key_at(given, Path::new(""))).collect::<Result<Vec<_>, _>>()?;
    let attested = receipt::check(bundle, &Verifier::new(judging.roots()?), judging.time())?;
    let (receipt, evidence, enclave) = (attested.receipt(), attested.evidence(), attested.enclave());
    if !brokers.is_empty() {
        attested.check_admitted_by(&brokers)?;
    }
    let no_such = |number| Failure::usage(Check::Usage, format!("this receipt has no call {number}; leave out --call"));
    let opened = call.map_or(Ok(attested.call()), |number| attested.call().find(number).ok_or(no_such(number)))?;
    let mut checked_input = None;
    let (beside, unchecked_blocks) = match entry {
        Some(_) if saved == json!(receipt) => (None, 0),
        Some(_) => return Err(Failure::refused(Check::LogEdited, "the entry's `receipt` is not what is signed").into()),
        None => {
            checked_input = check_input(request, input.as_deref(), opened)?;
            // What is saved beside a receipt is its root's.
            let saved = if opened.receipt() == receipt { &saved } else { &Value::Null };
            check_output(saved, output.as_deref(), opened.receipt(), &opened.output())?
        }
    };

    let mut text = tree::describe(attested.call(), enclave);
    text.extend(call.map(|number| row("opened", format!("the input and output of call {number}"))));
    let unchecked = |what: &str| match entry {
        Some(_) => "NOT checked: only the caller can, with its own copy of the receipt".into(),
        None => format!("NOT checked: give it with --{what} FILE"),
    };
    text += &row("input", checked_input.clone().unwrap_or_else(|| unchecked("input")));
    text += &row("output", beside.clone().unwrap_or_else(|| unchecked("output")));
    if unchecked_blocks > 0 {
        text += &row("other blocks", format!("NOT checked: {unchecked_blocks}, which anyone may have written"));
    }
    text += &snp::describe(evidence.report());
    let (admitted, report, quote) = (!brokers.is_empty(), evidence.report(), evidence.quote());
    let json = json!({
        "receipt": receipt, "enclave": enclave.id(), "snp": report, "quote": quote, "admitted": admitted,
        "children": tree::children(attested.call()), "input_checked": checked_input.is_some(),
        "output_checked": beside.is_some(), "unchecked_blocks": unchecked_blocks,
    });
    if admitted {
        text += &format!("\nYour broker admitted this enclave as `{}`.\n", receipt.name);
    }
    if admitted && !judging.has_policy() {
        return Ok(Outcome::text(text).with_json(json).with_json(json!({ "judged": true })));
    }
    let genuine = Genuine { report: Some(report), quote, text, json: &json };
    judging.conclude(genuine, |policy| admit(evidence, Expected::Listed, policy).map(Admission::from))
}

impl From<Rejection> for Stop {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::Evidence(refusal) => Self::Refused(refusal),
            Rejection::Receipt(failure) => Self::Failed(failure),
        }
    }
}

/// Gives the receipt, and what it was saved in.
fn read(path: &Path) -> Result<(Bundle, Value), Failure> {
    let not_a_receipt = |cause: &dyn ToString| {
        let of_log = "for a receipt in an exported log, give the log and --entry";
        files::unreadable(path, format!("it is not the JSON `receipt` of a call: {}; {of_log}", cause.to_string()))
    };
    let bytes = files::read(path, MAX_FILE_BYTES)?;
    let saved = serde_json::from_slice::<Value>(files::without_bom(&bytes));
    let mut saved = saved.map_err(|error| not_a_receipt(&error))?;
    if saved.get("jsonrpc").is_some() {
        saved = saved["result"].take();
    }
    let bundle = saved.get("receipt").or(saved["_meta"].get(META_RECEIPT)).unwrap_or(&saved).to_string();
    let bundle = from_versioned_json(bundle.as_bytes(), Bundle::VERSION).map_err(|error| not_a_receipt(&error))?;
    Ok((bundle, saved))
}

fn is_the_calls(path: &Path) -> String {
    format!("checked: {} is the call's", path.display())
}

fn differs(check: Check, path: &Path, hint: &str) -> Failure {
    let what = if check == Check::ReceiptInput { "input" } else { "output" };
    let message = format!("{} is not this call's {what}; every byte counts, a final line break too", path.display());
    Failure::refused(check, message + hint)
}

/// Says what was checked, if anything was.
fn check_input(request: Option<(String, String)>, file: Option<&Path>, call: &Call) -> Result<Option<String>, Failure> {
    let given = file.map(|path| files::read(path, MAX_FILE_BYTES)).transpose()?.unwrap_or_default();
    match (request, file) {
        (None, None) => Ok(None),
        (None, Some(path)) if call.input().is(&given) => Ok(Some(is_the_calls(path))),
        (None, Some(path)) => {
            let hint = call.receipt().activity.status.map(|_| ". For an agent, give --request too");
            Err(differs(Check::ReceiptInput, path, hint.unwrap_or_default()))
        }
        (Some((method, target)), _) => {
            let body = file.map_or("no body".into(), |path| format!("the body in {}", path.display()));
            let what = format!("{method} {target} with {body}");
            if call.input().is(&receipt::agent_input(&method, &target, &given)) {
                return Ok(Some(format!("checked: the request was {what}")));
            }
            let remedy = "give the path and query as the agent got them, and every byte of the body";
            Err(Failure::refused(Check::ReceiptInput, format!("the request was not {what}; {remedy}")))
        }
    }
}

/// Checks the output beside the receipt and the one in `file`. Says what was checked, if anything was, and
/// how many of a result's blocks were not.
fn check_output(
    saved: &Value,
    file: Option<&Path>,
    receipt: &Receipt,
    signed: &Salted<'_>,
) -> Result<(Option<String>, usize), Failure> {
    let beside = beside::check(saved, receipt, signed)?;
    let others = beside.as_ref().map_or(saved["content"].as_array().map_or(0, Vec::len), |beside| beside.other_blocks);
    let Some(path) = file else { return Ok((beside.map(|beside| format!("checked: {}", beside.what)), others)) };
    let (given, format) = (files::read(path, MAX_FILE_BYTES)?, beside::format_of(receipt));
    let is_as_printed = beside.is_some_and(|beside| output::for_terminal(&beside.bytes, format).0 == given);
    match format {
        _ if is_as_printed || signed.is(&given) => Ok((Some(is_the_calls(path)), others)),
        OutputFormat::Mcp => Err(differs(Check::ReceiptOutput, path, ". A server's receipt signs its whole `result`")),
        OutputFormat::Bytes => Err(differs(Check::ReceiptOutput, path, "")),
    }
}
