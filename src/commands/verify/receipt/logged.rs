//! Takes a receipt from an exported log, with the token and the evidence that the log holds for its enclave, and
//! the receipts of the calls that it lists.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use strongroom_client::Bundle;
use strongroom_client::receipt::{MAX_DEPTH, MAX_DESCENDANTS};
use strongroom_local::files;
use strongroom_protocol::evidence::Proof;
use strongroom_protocol::receipt::{Branch, Child, VerifiedReceipt};
use strongroom_protocol::{Blob, Check, Digest, Failure, PublicKey};

use crate::commands::audit::{each_line, expand};

#[derive(Deserialize)]
struct Heading {
    /// An excerpt's signature has none.
    #[serde(default)]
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
struct Signed {
    signed: Blob,
}

#[derive(Deserialize)]
struct AttestationEntry {
    token: String,
    proof: Proof,
}

/// Also gives the entry's own reading of the receipt. The salt is empty, as only the caller has it.
pub(super) fn read(file: &Path, archives: &[PathBuf], sequence: u64) -> Result<(Bundle, Value), Failure> {
    let log = &expand(&[&[file.to_owned()], archives].concat())?;
    let found = find(log, |entry| entry.kind == "receipt" && entry.sequence == sequence)?;
    let ReceiptEntry { enclave, receipt, signed } =
        found.ok_or_else(|| files::unreadable(file, format!("it has no entry {sequence} of kind `receipt`")))?;
    let found = find(log, |entry| entry.kind == "attestation" && entry.enclave.as_ref() == Some(&enclave))?;
    let AttestationEntry { token, proof } = found.ok_or_else(|| {
        let remedy = "export the log from its start, and give its --archives; release 0.1 logged no evidence";
        files::unreadable(file, format!("it has no `attestation` entry for enclave {enclave}; {remedy}"))
    })?;
    let key = proof.binding.enclave_key;
    let children = Below::gather(log, &enclave, key, &signed)?.branches(&signed, 1)?;
    Ok((Bundle { version: Bundle::VERSION, signed, salt: Blob::default(), token, proof, children }, receipt))
}

/// The log's receipts of the calls that an agent made. Nothing here is believed until the whole tree is checked.
struct Below {
    key: PublicKey,
    found: BTreeMap<Digest, Blob>,
    /// Several requests can list one call, so a tree can be larger than what was found.
    used: usize,
}

impl Below {
    /// Reads the log once for each level, as it may be too large to hold.
    fn gather(log: &[PathBuf], enclave: &str, key: PublicKey, root: &[u8]) -> Result<Self, Failure> {
        let mut this = Self { key, found: BTreeMap::new(), used: 0 };
        let mut wanted = BTreeSet::from_iter(this.listed(root).into_iter().map(|child| child.digest));
        for _ in 0..MAX_DEPTH {
            if wanted.is_empty() || this.found.len() > MAX_DESCENDANTS {
                break;
            }
            let level = std::mem::take(&mut wanted);
            let is_its_receipt = |entry: &Heading| entry.kind == "receipt" && entry.enclave.as_deref() == Some(enclave);
            each(log, is_its_receipt, |Signed { signed }| {
                let digest = Digest::of(&signed);
                if level.contains(&digest) {
                    wanted.extend(this.listed(&signed).into_iter().map(|child| child.digest));
                    this.found.insert(digest, signed);
                }
            })?;
        }
        Ok(this)
    }

    fn listed(&self, signed: &[u8]) -> Vec<Child> {
        let read = VerifiedReceipt::check(signed, &self.key);
        read.map(|verified| verified.receipt().activity.children.clone()).unwrap_or_default()
    }

    /// A tree that passes the limits is cut there, and so fails its check.
    fn branches(&mut self, signed: &[u8], depth: usize) -> Result<Vec<Branch>, Failure> {
        let listed = self.listed(signed);
        self.used += listed.len();
        if depth > MAX_DEPTH || self.used > MAX_DESCENDANTS {
            return Ok(Vec::new());
        }
        let branch = |Child { call, tool, digest }| {
            let signed = self.found.get(&digest).cloned().ok_or_else(|| {
                let remedy = "export it from its start, and give its --archives";
                let message = format!("the log lacks the receipt of call {call} to {tool:?}; {remedy}");
                Failure::refused(Check::ReceiptTree, message)
            })?;
            Ok(Branch { children: self.branches(&signed, depth + 1)?, signed, salt: Blob::default() })
        };
        listed.into_iter().map(branch).collect()
    }
}

fn find<T: DeserializeOwned>(log: &[PathBuf], is_wanted: impl Fn(&Heading) -> bool) -> Result<Option<T>, Failure> {
    let found = OnceCell::new();
    for file in log.chunks(1).take_while(|_| found.get().is_none()) {
        each(file, |entry| found.get().is_none() && is_wanted(entry), |entry| drop(found.set(entry)))?;
    }
    Ok(found.into_inner())
}

fn each<T: DeserializeOwned>(
    log: &[PathBuf],
    is_wanted: impl Fn(&Heading) -> bool,
    mut take: impl FnMut(T),
) -> Result<(), Failure> {
    for file in log {
        let not_a_log = |error| files::unreadable(file, format!("it is not what `audit export` prints: {error}"));
        each_line(file, |line| {
            if is_wanted(&serde_json::from_str(line).map_err(not_a_log)?) {
                take(serde_json::from_str(line).map_err(not_a_log)?);
            }
            Ok::<_, Failure>(())
        })?;
    }
    Ok(())
}
