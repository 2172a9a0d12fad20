//! `verify receipt`.

mod beside;
mod logged;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use strongroom_attestation::snp::Verifier;
use strongroom_broker::evidence::Presented;
use strongroom_broker::rfc3339;
use strongroom_protocol::call::{MAX_OUTPUT_BYTES, OutputFormat};
use strongroom_protocol::connection::Connection;
use strongroom_protocol::receipt::{self, Bundle, Receipt, ReceiptError, VerifiedReceipt, salted_digest};
use strongroom_protocol::token::{Claims, TrustedEnclave};
use strongroom_protocol::{Digest, Failure, PublicKey, from_versioned_json};

use super::snp;
use super::verdict::{Genuine, Judging, Stop, row};
use crate::files;
use crate::outcome::Outcome;
use crate::output::{self, META_RECEIPT};

const EXAMPLES: &str = "\
Examples:
  strongroom call list_issues --input '{\"repo\":\"acme/site\"}' --json > call.json
  strongroom verify receipt call.json --broker-key broker.pub
  strongroom verify receipt call.json --policy policy.toml --output result.txt
  strongroom verify receipt log.jsonl --entry 42 --broker-key broker.pub    # from `audit export`";

/// JSON may spell one byte of output as six, and the output may be there more than once.
const MAX_FILE_BYTES: usize = 8 * MAX_OUTPUT_BYTES;

/// Check a call's receipt back to the root, offline
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// What `call --json` printed, an MCP result, a receipt from either alone, or with --entry an exported log
    file: PathBuf,
    /// Check the receipt in this entry of the log
    #[arg(long, value_name = "SEQUENCE", conflicts_with_all = ["input", "output"])]
    entry: Option<u64>,
    /// Require that this broker admitted the enclave as the receipt's deployment: a file or `ed25519:…`
    #[arg(long, value_name = "KEY")]
    broker_key: Vec<String>,
    /// Require that the call's input was exactly this file
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Require that the call's output was exactly this file
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    judging: Judging,
}

pub(super) fn run(Args { file, entry, broker_key, input, output, judging }: Args) -> Result<Outcome, Stop> {
    let (Bundle { signed, salt, token, proof, .. }, saved) = match entry {
        Some(sequence) => logged::read(&file, sequence)?,
        None => read(&file)?,
    };
    let brokers =
        broker_key.iter().map(|given| files::public_key_at(given, Path::new(""))).collect::<Result<Vec<_>, _>>()?;
    let (verifier, enclave) = (Verifier::new(judging.roots()?), proof.binding.enclave_key);
    let evidence = Presented::parse(&proof.evidence, None)?.verify(&verifier, &proof.binding, judging.time());
    let evidence = evidence.map_err(|not_genuine| not_genuine.refusal)?;
    let verified = VerifiedReceipt::check(&signed, &enclave).map_err(|error| match error {
        ReceiptError::Signature => Failure::refused("receipt_signature", error),
        ReceiptError::Malformed => Failure::refused("receipt_format", error),
        ReceiptError::Version(_) => Failure::usage("receipt_format", error),
    })?;
    let receipt = verified.receipt();
    if receipt.mode.is_emulated() != evidence.report().is_emulated() {
        let message = format!("the receipt claims {} mode, which its evidence's root contradicts", receipt.mode);
        return Err(Failure::refused("receipt_mode", message).into());
    }
    if !brokers.is_empty() {
        check_token(&token, brokers.clone(), receipt, enclave)?;
    }
    let (beside, unchecked_blocks) = match entry {
        Some(_) if saved == json!(receipt) => (None, 0),
        Some(_) => return Err(Failure::refused("log_edited", "the entry's `receipt` is not what is signed").into()),
        None => {
            input.iter().try_for_each(|path| check_input(path, &Salted { salt: &salt, digest: receipt.input }))?;
            check_output(&saved, output.as_deref(), receipt, &Salted { salt: &salt, digest: receipt.output })?
        }
    };

    let mut text = describe(receipt, enclave);
    let unchecked = |what: &str| match entry {
        Some(_) => "NOT checked: only the caller can, with its own copy of the receipt".into(),
        None => format!("NOT checked: give it with --{what} FILE"),
    };
    text += &row("input", input.as_ref().map_or_else(|| unchecked("input"), |path| is_the_calls(path)));
    text += &row("output", beside.clone().unwrap_or_else(|| unchecked("output")));
    if unchecked_blocks > 0 {
        text += &row("other blocks", format!("NOT checked: {unchecked_blocks}, which anyone may have written"));
    }
    text += &snp::describe(evidence.report());
    let (admitted, report, quote) = (!brokers.is_empty(), evidence.report(), evidence.quote());
    let json = json!({
        "receipt": receipt, "enclave": enclave.id(), "snp": report, "quote": quote, "admitted": admitted,
        "input_checked": input.is_some(), "output_checked": beside.is_some(), "unchecked_blocks": unchecked_blocks,
    });
    if admitted {
        text += &format!("\nYour broker admitted this enclave as `{}`.\n", receipt.name);
    }
    if admitted && !judging.has_policy() {
        return Ok(Outcome::text(text).with_json(json).with_json(json!({ "judged": true })));
    }
    judging.conclude(Genuine { report: Some(report), quote, text, json: &json }, |policy| evidence.admit(policy))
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

/// A receipt outlives its token, so the token is held to the time at which it was issued.
fn check_token(token: &str, broker_keys: Vec<PublicKey>, receipt: &Receipt, enclave: PublicKey) -> Result<(), Failure> {
    let issued = Claims::signed_by(token, &broker_keys)?.iat;
    let (name, mode, digest) = (receipt.name.clone(), receipt.mode, Some(receipt.deployment));
    let expected = Connection { version: Connection::VERSION, addresses: Vec::new(), broker_keys, name, mode, digest };
    TrustedEnclave::check(token, &expected, enclave, issued).map(drop)
}

/// A digest in a receipt, and the salt that opens it.
struct Salted<'a> {
    salt: &'a [u8],
    digest: Digest,
}

impl Salted<'_> {
    fn is(&self, data: &[u8]) -> bool {
        // The salt is not signed, so one of another length could move bytes between it and the data.
        self.salt.len() == receipt::SALT_BYTES && salted_digest(self.salt, data) == self.digest
    }
}

fn is_the_calls(path: &Path) -> String {
    format!("checked: {} is the call's", path.display())
}

fn differs(what: &str, path: &Path, hint: &str) -> Failure {
    let message = format!("{} is not this call's {what}; every byte counts, a final line break too", path.display());
    Failure::refused(format!("receipt_{what}"), message + hint)
}

fn check_input(path: &Path, signed: &Salted<'_>) -> Result<(), Failure> {
    if signed.is(&files::read(path, MAX_FILE_BYTES)?) { Ok(()) } else { Err(differs("input", path, "")) }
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
        OutputFormat::Mcp => Err(differs("output", path, ". A server's receipt signs its whole `result`")),
        OutputFormat::Bytes => Err(differs("output", path, "")),
    }
}

fn describe(receipt: &Receipt, enclave: PublicKey) -> String {
    let Receipt { sequence, name, deployment, mode, caller, tool, duration_ms, activity, .. } = receipt;
    let mut text = format!("Receipt {sequence}, signed by attested enclave {}\n", enclave.id());
    text += &row("deployment", format!("`{name}` {deployment} ({mode} mode)"));
    text += &row("call", format!("`{tool}` by `{caller}` at {}, for {duration_ms} ms", rfc3339(receipt.started_ms)));
    text.extend(receipt.call.map(|call| row("call number", call)));
    text += &row("result", receipt.failure.as_ref().map_or("done".into(), |check| format!("failed by `{check}`")));
    for request in &activity.requests {
        let status = request.status.map_or("no response".into(), |status| status.to_string());
        text += &row("request", format!("{} {}{}: {status}", request.method, request.host, request.path));
    }
    text.extend(activity.secrets.iter().map(|name| row("secret", name)));
    text.extend(
        activity.denials.iter().map(|denial| row("denied", format!("{:?} by `{}`", denial.subject, denial.check))),
    );
    text.extend(activity.masked.iter().map(|(name, count)| row("masked", format!("secret `{name}`, {count} times"))));
    text.extend(activity.limits.iter().map(|name| row("limit hit", name)));
    if activity.unlisted_requests > 0 || activity.unlisted_denials > 0 {
        text += &row(
            "not listed",
            format!("{} requests, {} denials", activity.unlisted_requests, activity.unlisted_denials),
        );
    }
    text
}
