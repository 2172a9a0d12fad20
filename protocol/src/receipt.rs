//! The signed, numbered and hash-chained record of one call.

use std::collections::{BTreeMap, BTreeSet};

use coset::{CoseSign1, CoseSign1Builder, HeaderBuilder, TaggedCborSerializable, iana};
use serde::{Deserialize, Serialize};

use crate::boot::Mode;
use crate::labels::{Labels, Verdict};
use crate::{Blob, Digest, PublicKey, SigningKey, wire};

/// Version 1 lacks the members that have a default.
pub const VERSION: u32 = 2;
/// A receipt lists this many requests that only read, as many that may write and as many denials, and counts the rest.
pub const MAX_LISTED: usize = 256;
pub const SALT_BYTES: usize = 32;
const CONTENT_TYPE: &str = "application/vnd.strongroom.receipt+cbor";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Receipt {
    pub version: u32,
    pub mode: Mode,
    /// The deployment's name.
    pub name: String,
    pub deployment: Digest,
    /// From 1, for each boot.
    pub sequence: u64,
    /// The digest of the signed receipt before this one, or zeros for the first.
    pub previous: Digest,
    /// From 1, for each boot, in the order that calls began. The log's entries about the call have the same number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<u64>,
    /// By the broker's clock, in milliseconds since 1970.
    pub started_ms: u64,
    pub duration_ms: u64,
    pub caller: String,
    pub tool: String,
    /// See [`salted_digest`].
    pub input: Digest,
    pub output: Digest,
    /// The check that failed the call, if one did.
    pub failure: Option<String>,
    pub activity: Activity,
}

/// What a tool did during a call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Activity {
    pub requests: Vec<UpstreamRequest>,
    pub unlisted_requests: u64,
    /// The hosts of unlisted requests, where no earlier listed one has that host.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub other_hosts: BTreeSet<String>,
    pub secrets: BTreeSet<String>,
    pub denials: Vec<Denial>,
    pub unlisted_denials: u64,
    pub limits: BTreeSet<String>,
    /// How often each secret was masked, in responses and in what the tool wrote.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub masked: BTreeMap<String, u64>,
    /// The output is an MCP tool result although the tool's name has no `__`, as a notebook's is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_blocks: bool,
    /// The agent that made this call for its caller.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// For a request to an agent: the status of its response.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// For a request to an agent: the calls that the agent made meanwhile, in the order that they ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Child>,
    /// Its conversation's, when it ended.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// Absent if the labels held nothing back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Child {
    /// See [`Receipt::call`].
    pub call: u64,
    pub tool: String,
    /// Of its signed receipt.
    pub digest: Digest,
}

/// The signed receipt of a [`Child`], as its caller gets it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Branch {
    pub signed: Blob,
    pub salt: Blob,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Branch>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UpstreamRequest {
    pub upstream: String,
    pub method: String,
    pub host: String,
    /// Without the query.
    pub path: String,
    /// Absent if no response came, and for PostgreSQL.
    pub status: Option<u16>,
    /// The other calls that a `session` server was working on. The request may be theirs, and is on their receipts too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shared_with: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Denial {
    /// The stable name of the rule that refused.
    pub check: String,
    /// What was asked for: a request, a name or a system call.
    pub subject: String,
    pub message: String,
}

/// The newest receipt of a chain. An empty chain has sequence 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChainHead {
    pub sequence: u64,
    pub digest: Digest,
}

impl ChainHead {
    pub const EMPTY: Self = Self { sequence: 0, digest: Digest::ZERO };
}

/// SHA-256 of the salt, which has a fixed length, and then the data.
pub fn salted_digest(salt: &[u8], data: &[u8]) -> Digest {
    Digest::of_parts([salt, data])
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReceiptError {
    #[error("the receipt is not a COSE_Sign1 message with a Strongroom receipt in it")]
    Malformed,
    #[error("the receipt has version {0}, and this release reads up to version {VERSION}; use a newer release")]
    Version(u32),
    #[error("the enclave's key did not sign this receipt")]
    Signature,
}

impl Receipt {
    /// A tagged COSE_Sign1 message.
    pub fn sign(&self, key: &SigningKey) -> Vec<u8> {
        CoseSign1Builder::new()
            .protected(protected_header())
            .payload(wire::encode(self))
            .create_signature(&[], |message| key.sign(message))
            .build()
            .to_tagged_vec()
            .expect("a receipt can be encoded")
    }
}

fn protected_header() -> coset::Header {
    HeaderBuilder::new().algorithm(iana::Algorithm::EdDSA).content_type(CONTENT_TYPE.into()).build()
}

/// A receipt that a given key signed. Says nothing about whose key that is.
#[derive(Debug)]
pub struct VerifiedReceipt {
    receipt: Receipt,
    digest: Digest,
}

impl VerifiedReceipt {
    pub fn check(signed: &[u8], enclave: &PublicKey) -> Result<Self, ReceiptError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        let message = CoseSign1::from_tagged_slice(signed).map_err(|_| ReceiptError::Malformed)?;
        // The chain hashes whole messages, so the parts that the signature leaves out must have one spelling.
        let canonical = message.unprotected.is_empty() && message.clone().to_tagged_vec().is_ok_and(|m| m == signed);
        if !canonical || message.protected.header != protected_header() {
            return Err(ReceiptError::Malformed);
        }
        message.verify_signature(&[], |signature, data| {
            enclave.signed(data, signature).then_some(()).ok_or(ReceiptError::Signature)
        })?;
        let payload = message.payload.unwrap_or_default();
        let Versioned { version } = wire::decode(&payload).map_err(|_| ReceiptError::Malformed)?;
        if !(1..=VERSION).contains(&version) {
            return Err(ReceiptError::Version(version));
        }
        Ok(Self { receipt: wire::decode(&payload).map_err(|_| ReceiptError::Malformed)?, digest: Digest::of(signed) })
    }

    pub fn receipt(&self) -> &Receipt {
        &self.receipt
    }

    pub fn head(&self) -> ChainHead {
        ChainHead { sequence: self.receipt.sequence, digest: self.digest }
    }

    pub fn follows(&self, head: &ChainHead) -> bool {
        self.receipt.previous == head.digest && head.sequence.checked_add(1) == Some(self.receipt.sequence)
    }
}
