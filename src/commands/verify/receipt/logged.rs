//! Takes a receipt from an exported log, with the token and the evidence that the log holds for its enclave.

use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use strongroom_client::Bundle;
use strongroom_local::files;
use strongroom_protocol::evidence::Proof;
use strongroom_protocol::{Blob, Failure};

use crate::commands::audit::each_line;

#[derive(Deserialize)]
struct Heading {
    sequence: u64,
    kind: String,
    enclave: Option<String>,
}

#[derive(Deserialize)]
struct ReceiptEntry {
    enclave: String,
    receipt: Value,
    signed: Blob,
}

#[derive(Deserialize)]
struct AttestationEntry {
    token: String,
    proof: Proof,
}

/// Also gives the entry's own reading of the receipt. The salt is empty, as only the caller has it.
pub(super) fn read(log: &Path, sequence: u64) -> Result<(Bundle, Value), Failure> {
    let found = find(log, |entry| entry.kind == "receipt" && entry.sequence == sequence)?;
    let ReceiptEntry { enclave, receipt, signed } =
        found.ok_or_else(|| files::unreadable(log, format!("it has no entry {sequence} of kind `receipt`")))?;
    let found = find(log, |entry| entry.kind == "attestation" && entry.enclave.as_ref() == Some(&enclave))?;
    let AttestationEntry { token, proof } = found.ok_or_else(|| {
        let remedy = "export the log from its start; release 0.1 logged no evidence";
        files::unreadable(log, format!("it has no `attestation` entry for enclave {enclave}; {remedy}"))
    })?;
    Ok((
        Bundle { version: Bundle::VERSION, signed, salt: Blob::default(), token, proof, children: Vec::new() },
        receipt,
    ))
}

fn find<T: DeserializeOwned>(log: &Path, is_wanted: impl Fn(&Heading) -> bool) -> Result<Option<T>, Failure> {
    let not_a_log = |error| files::unreadable(log, format!("it is not what `audit export` prints: {error}"));
    let mut found = None;
    each_line(log, |line| {
        if found.is_none() && is_wanted(&serde_json::from_str(line).map_err(not_a_log)?) {
            found = Some(serde_json::from_str(line).map_err(not_a_log)?);
        }
        Ok(())
    })?;
    Ok(found)
}
