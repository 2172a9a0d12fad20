//! Questions about the audit log, and moving its old entries to archives.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::receipt::Receipt;
use crate::{Blob, Digest, PublicKey, SigningKey};

/// In each list of a [`Filter`].
pub const MAX_NAMES: usize = 64;
/// Of each name, and of the text to search for.
pub const MAX_NAME_BYTES: usize = 1024;
pub const MAX_LATEST: usize = 500;
pub const MAX_BUCKETS: u64 = 2000;

/// Every answer holds only entries of the deployments whose log the owner may read.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// The oldest entries after `after` that match. `so_far` is the excerpt of the page before, which this one extends.
    /// With `wait`, the answer is held back for a while if the log has not grown.
    Excerpt {
        filter: Filter,
        after: u64,
        so_far: Option<Box<Excerpt>>,
        wait: bool,
    },
    /// The newest entries that match, before the entry `before`.
    Latest {
        filter: Filter,
        before: Option<u64>,
        limit: usize,
    },
    /// Counts the calls that match, in steps of time. The filter needs both its times, and takes no text.
    Counts {
        filter: Filter,
        step_ms: u64,
    },
    /// By the number of its `receipt` entry.
    Call {
        entry: u64,
    },
    Archives,
    /// Deletes the oldest entries, which the owner has written to this archive. No other request changes anything.
    Archive(Archive),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response {
    Excerpt(Box<ExcerptPage>),
    Latest(Latest<String>),
    Counts(Counts),
    Call(CallTree),
    /// Oldest first.
    Archives(Vec<Archive>),
    Archived(Archive),
}

/// An entry must meet every member that is set, and any one name of a list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// At or after this time, in milliseconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since_ms: Option<u64>,
    /// Before this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until_ms: Option<u64>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub deployments: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub callers: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub tools: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub secrets: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub enclaves: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub kinds: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub except_kinds: BTreeSet<String>,
    /// Only receipts have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// A part of any name, host, path, check or message in the entry, in any case. No index helps with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    Failed,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ExcerptPage {
    pub entries: Vec<String>,
    /// Covers these entries and those of the pages before.
    pub excerpt: Excerpt,
    /// The number of the log's newest entry. There are more pages while the excerpt ends before it.
    pub newest: u64,
}

/// A broker's signed word that its store answered a question with certain entries. Unlike a checkpoint, it does not
/// show that they are in the chain, or that the chain has no others that match.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename = "excerpt")]
pub struct Excerpt {
    pub version: u32,
    pub answer: Answer,
    pub time: String,
    pub key: PublicKey,
    signature: Blob,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    /// For an owner who may read only some deployments, it names those.
    pub filter: Filter,
    /// The entries after this one were searched, up to and with `through`.
    pub after: u64,
    pub through: u64,
    /// Of the entry `through`, which ties the answer to one history of the log. Absent if the broker lacks that entry.
    pub through_digest: Option<Digest>,
    /// Set if archived entries might have matched too.
    pub archived: Option<Archived>,
    pub entries: u64,
    /// See [`Self::add`].
    pub digest: Digest,
}

impl Answer {
    pub fn empty(filter: Filter, after: u64) -> Self {
        Self { filter, after, through: after, through_digest: None, archived: None, entries: 0, digest: Digest::ZERO }
    }

    pub fn add(&mut self, line: &str) {
        self.entries += 1;
        self.digest = Digest::of_parts([&self.digest.0[..], line.as_bytes()]);
    }
}

impl Excerpt {
    pub const VERSION: u32 = 1;

    /// `time` is in RFC 3339.
    pub fn sign(answer: Answer, time: String, key: &SigningKey) -> Self {
        let unsigned = Self { version: Self::VERSION, answer, time, key: key.public(), signature: Blob::default() };
        Self { signature: key.sign(unsigned.statement().as_bytes()).into(), ..unsigned }
    }

    pub fn is_from(&self, brokers: &[PublicKey]) -> bool {
        brokers.contains(&self.key) && self.key.signed(self.statement().as_bytes(), &self.signature)
    }

    fn statement(&self) -> String {
        let answer = serde_json::to_string(&self.answer).expect("an answer can be encoded");
        format!("strongroom excerpt {}\n{answer}\n{}\n", self.version, self.time)
    }

    pub fn to_line(&self) -> String {
        serde_json::to_string(self).expect("an excerpt can be encoded")
    }
}

/// The part of the log that the broker no longer has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Archived {
    /// The number of its last entry.
    pub last: u64,
    /// The time of its newest entry.
    pub latest: String,
}

/// Newest first.
#[derive(Debug, Serialize, Deserialize)]
pub struct Latest<T> {
    pub items: Vec<T>,
    /// The `before` of the next page, unless this is the last. A search that takes long gives a short or empty page.
    pub next: Option<u64>,
    /// Set if archived entries might have matched too.
    pub archived: Option<Archived>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Counts {
    /// One for each step, the empty ones too.
    pub buckets: Vec<Bucket>,
    pub archived: Option<Archived>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bucket {
    pub start_ms: u64,
    /// With those that failed.
    pub calls: u64,
    pub failures: u64,
}

/// A `receipt` entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoggedCall {
    /// The entry's number.
    pub sequence: u64,
    pub time: String,
    pub deployment: String,
    pub enclave: String,
    pub receipt: Receipt,
}

/// A call, and the calls that were made under it if it is a request to an agent.
#[derive(Debug, Serialize, Deserialize)]
pub struct CallTree {
    /// The call that was asked for comes first, and each other comes after its parent.
    pub calls: Vec<CallDetail>,
    /// Something may be missing, because it is archived or the tree is too large.
    pub is_partial: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CallDetail {
    pub call: LoggedCall,
    /// An index into [`CallTree::calls`].
    pub parent: Option<usize>,
    /// Its other entries, oldest first, as lines of JSON: its start, writes, denials, limits and approvals. An
    /// approval is found by caller, tool and time, so it may belong to another such call that ran meanwhile.
    pub entries: Vec<String>,
}

/// A file that holds a run of entries.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Archive {
    pub first: u64,
    pub last: u64,
    /// Of the entry `last`.
    pub last_digest: Digest,
    /// The times of its oldest and newest entries.
    pub earliest: String,
    pub latest: String,
    /// Of the compressed file.
    pub file_digest: Digest,
}

impl Archive {
    pub const ENDING: &str = ".jsonl.zst";

    /// Names sort in the order of the entries.
    pub fn file_name(&self) -> String {
        format!("{:012}-{:012}{}", self.first, self.last, Self::ENDING)
    }
}
