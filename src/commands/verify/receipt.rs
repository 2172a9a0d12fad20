use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use strongroom_attestation::snp::Verifier;
use strongroom_broker::evidence::Presented;
use strongroom_broker::rfc3339;
use strongroom_protocol::call::MAX_TO_CALLER_BYTES;
use strongroom_protocol::connection::Connection;
use strongroom_protocol::receipt::{self, Bundle, Receipt, ReceiptError, VerifiedReceipt, salted_digest};
use strongroom_protocol::token::{Claims, TrustedEnclave};
use strongroom_protocol::{Digest, Failure, PublicKey, from_versioned_json};

use super::snp;
use super::verdict::{Genuine, Judging, Stop, row};
use crate::files;
use crate::outcome::Outcome;

const EXAMPLES: &str = "\
Examples:
  strongroom call list_issues --input '{\"repo\":\"acme/site\"}' --json > call.json
  strongroom verify receipt call.json --broker-key broker.pub
  strongroom verify receipt call.json --policy policy.toml --output result.txt";

/// Check a call's receipt back to the root, offline
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// What `call --json` printed, or its `receipt` alone
    file: PathBuf,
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

pub(super) fn run(Args { file, broker_key, input, output, judging }: Args) -> Result<Outcome, Stop> {
    let Bundle { signed, salt, token, proof, .. } = read(&file)?;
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
    check_data("input", input.as_deref(), &salt, receipt.input)?;
    check_data("output", output.as_deref(), &salt, receipt.output)?;

    let mut text = describe(receipt, enclave) + &snp::describe(evidence.report());
    let (admitted, report, quote) = (!brokers.is_empty(), evidence.report(), evidence.quote());
    let json =
        json!({ "receipt": receipt, "enclave": enclave.id(), "snp": report, "quote": quote, "admitted": admitted });
    if admitted {
        text += &format!("\nYour broker admitted this enclave as `{}`.\n", receipt.name);
    }
    if admitted && !judging.has_policy() {
        return Ok(Outcome::text(text).with_json(json).with_json(json!({ "judged": true })));
    }
    judging.conclude(Genuine { report: Some(report), quote, text, json: &json }, |policy| evidence.admit(policy))
}

fn read(path: &Path) -> Result<Bundle, Failure> {
    let not_a_receipt = |cause: &dyn ToString| {
        files::unreadable(path, format!("it is not the JSON `receipt` of a call: {}", cause.to_string()))
    };
    let bytes = files::read(path, MAX_TO_CALLER_BYTES)?;
    let whole = serde_json::from_slice::<Value>(files::without_bom(&bytes));
    let whole = whole.map_err(|error| not_a_receipt(&error))?;
    let bundle = whole.get("receipt").unwrap_or(&whole).to_string();
    from_versioned_json(bundle.as_bytes(), Bundle::VERSION).map_err(|error| not_a_receipt(&error))
}

/// A receipt outlives its token, so the token is held to the time at which it was issued.
fn check_token(token: &str, broker_keys: Vec<PublicKey>, receipt: &Receipt, enclave: PublicKey) -> Result<(), Failure> {
    let issued = Claims::signed_by(token, &broker_keys)?.iat;
    let (name, mode, digest) = (receipt.name.clone(), receipt.mode, Some(receipt.deployment));
    let expected = Connection { version: Connection::VERSION, addresses: Vec::new(), broker_keys, name, mode, digest };
    TrustedEnclave::check(token, &expected, enclave, issued).map(drop)
}

fn check_data(what: &str, path: Option<&Path>, salt: &[u8], signed: Digest) -> Result<(), Failure> {
    let Some(path) = path else { return Ok(()) };
    // The salt is not signed, so one of another length could move bytes between it and the data.
    if salt.len() == receipt::SALT_BYTES && salted_digest(salt, &files::read(path, MAX_TO_CALLER_BYTES)?) == signed {
        return Ok(());
    }
    let message = format!("{} is not this call's {what}; every byte counts, a final line break too", path.display());
    Err(Failure::refused(format!("receipt_{what}"), message))
}

fn describe(receipt: &Receipt, enclave: PublicKey) -> String {
    let Receipt { sequence, name, deployment, mode, caller, tool, duration_ms, activity, .. } = receipt;
    let mut text = format!("Receipt {sequence}, signed by attested enclave {}\n", enclave.id());
    text += &row("deployment", format!("`{name}` {deployment} ({mode} mode)"));
    text += &row("call", format!("`{tool}` by `{caller}` at {}, for {duration_ms} ms", rfc3339(receipt.started_ms)));
    text += &row("result", receipt.failure.as_ref().map_or("done".into(), |check| format!("failed by `{check}`")));
    for request in &activity.requests {
        let status = request.status.map_or("no response".into(), |status| status.to_string());
        text += &row("request", format!("{} {}{}: {status}", request.method, request.host, request.path));
    }
    text.extend(activity.secrets.iter().map(|name| row("secret", name)));
    text.extend(
        activity.denials.iter().map(|denial| row("denied", format!("{:?} by `{}`", denial.subject, denial.check))),
    );
    text.extend(activity.limits.iter().map(|name| row("limit hit", name)));
    if activity.unlisted_requests > 0 || activity.unlisted_denials > 0 {
        text += &row(
            "not listed",
            format!("{} requests, {} denials", activity.unlisted_requests, activity.unlisted_denials),
        );
    }
    text
}
