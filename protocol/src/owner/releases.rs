//! Changing a deployment without a push: one secret's value, or back to an earlier build.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::granted::Change;
use crate::admission::Subject;
use crate::boot::Mode;
use crate::minting::{Lasting, Recipe};
use crate::{Digest, Secret};

/// A push that the broker remembers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PastPush {
    pub serial: u64,
    pub pushed: String,
    pub owner: Option<String>,
    /// Absent if it had only workloads.
    pub digest: Option<Digest>,
    pub mode: Option<Mode>,
    /// Its build is the one that is admitted with no end in sight.
    pub is_current: bool,
    /// The end of its overlap, while that lasts.
    pub retires: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rollback {
    pub deployment: String,
    /// A push's serial. Without one, the build that the newest push replaced.
    pub to: Option<u64>,
    /// How long the build that it leaves is still admitted.
    pub overlap_ms: u64,
    /// Accepts that the earlier build has tools, hosts or rules that were removed since.
    pub give_back: bool,
    pub dry_run: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RolledBack {
    pub to: PastPush,
    /// False if that build was the current one already.
    pub changed: bool,
    pub changes: Vec<Change>,
    /// The broker has no description of one of the two builds, so `changes` lists all that it knows to be granted.
    pub uncompared: bool,
    /// In words.
    pub given_back: BTreeSet<String>,
    /// The callers, and callers' tools, that the build has and that later pushes took away.
    pub withheld: BTreeSet<Subject>,
    pub revoked: BTreeSet<Subject>,
    pub behind: Vec<String>,
    pub restored: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SetSecret {
    pub deployment: String,
    pub name: String,
    pub value: NewValue,
    /// Without this, a name that the deployment has never had is taken for a slip.
    pub may_be_new: bool,
    /// Accepts a value that an earlier `secret set` replaced.
    pub give_back: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum NewValue {
    Plain(Arc<Secret>),
    /// Some or all of a minted secret's lasting credentials.
    Lasting {
        credentials: BTreeMap<Lasting, Arc<Secret>>,
        /// Says where they may be sent. Without it, where the secret's present ones are.
        recipe: Option<Box<Recipe>>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SecretSet {
    /// False if it had this value already.
    pub changed: bool,
    /// Nothing that is pushed uses it yet.
    pub awaits_push: bool,
    /// Earlier builds that keep the value before: each one's serial, with the end of its overlap.
    pub old_value_until: BTreeMap<u64, String>,
    pub behind: Vec<String>,
    pub restored: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SecretStatus {
    /// When it got its value. Absent if the broker holds none for it, or if an earlier release stored it.
    pub set: Option<String>,
    pub set_by: Option<String>,
    pub age_seconds: Option<u64>,
    pub last_used: Option<String>,
    /// `secret set` has given it a value that nothing pushed uses yet.
    pub awaits_push: bool,
}

/// An enclave or workload that has a lease, and would get no other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WouldRefuse {
    pub enclave: String,
    pub workload: Option<String>,
    pub check: String,
    pub message: String,
}

/// What a push would mean for those that have a lease now.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Forecast {
    pub admitted: usize,
    pub refused: Vec<WouldRefuse>,
    /// Those whose evidence the broker does not have, or had no time or no certificates to check.
    pub unjudged: Vec<String>,
}
