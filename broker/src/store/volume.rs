//! What a broker knows of one caller's copy of a lasting volume.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strongroom_protocol::deployment::split_person;
use strongroom_protocol::sealed::broker::Doubt;
use strongroom_protocol::sealed::{BlockId, VolumeId};
use strongroom_protocol::{PublicKey, Secret, random};

use crate::grants::Identity;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Volume {
    pub(crate) id: VolumeId,
    pub(crate) deployment: String,
    pub(crate) name: String,
    pub(crate) caller: String,
    /// Whose files these are, as a name can pass to someone else. Absent until someone opens it.
    pub(crate) holder: Option<Identity>,
    /// Absent once it is deleted. The row stays until a host has removed the blocks.
    pub(crate) key: Option<Arc<Secret>>,
    pub(crate) root: Option<BlockId>,
    pub(crate) committed_ms: Option<u64>,
    /// Of its latest opening, or 0.
    pub(crate) epoch: u64,
    pub(crate) writer: Option<Writer>,
    pub(crate) doubt: Option<Doubt>,
    pub(crate) permit: Option<Permit>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Writer {
    pub(crate) enclave: PublicKey,
    pub(crate) claim: u64,
}

/// An owner's leave to export it once.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Permit {
    pub(crate) key: PublicKey,
    pub(crate) owner: String,
    pub(crate) until_ms: u64,
}

impl Volume {
    /// Of one deployment.
    pub(crate) const MAX_COUNT: usize = 10_000;

    pub(crate) fn new(deployment: &str, name: &str, caller: &str) -> Self {
        Self {
            id: VolumeId::generate(),
            deployment: deployment.into(),
            name: name.into(),
            caller: caller.into(),
            holder: None,
            key: Some(Secret::new(random::<32>().into()).into()),
            root: None,
            committed_ms: None,
            epoch: 0,
            writer: None,
            doubt: None,
            permit: None,
        }
    }

    pub(crate) fn version(&self) -> u64 {
        self.root.map_or(0, BlockId::version)
    }

    pub(crate) fn is_deleted(&self) -> bool {
        self.key.is_none()
    }

    /// Whether a host may have something of it.
    pub(crate) fn is_used(&self) -> bool {
        self.epoch > 0 || self.doubt.is_some()
    }

    /// Whether its files were written for someone else.
    pub(crate) fn is_foreign_to(&self, caller: &Identity) -> bool {
        (self.root.is_some() || self.doubt.is_some()) && self.holder.as_ref().is_some_and(|own| own != caller)
    }

    /// Its row without the key. One that a push declared gets a new key at once, so that the next backup has that.
    pub(crate) fn deleted(self) -> impl Iterator<Item = Self> {
        let next = split_person(&self.caller).is_none().then(|| Self::new(&self.deployment, &self.name, &self.caller));
        [Self { key: None, writer: None, permit: None, doubt: None, ..self }].into_iter().chain(next)
    }

    /// That ends its writer's turn.
    pub(crate) fn in_doubt(&self, doubt: Doubt) -> Self {
        Self { doubt: Some(doubt), writer: None, ..self.clone() }
    }

    pub(super) fn is_news_after(&self, before: &Self) -> bool {
        (self.epoch, self.writer, self.is_deleted(), &self.permit)
            != (before.epoch, before.writer, before.is_deleted(), &before.permit)
    }
}

impl fmt::Display for Volume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "volume `{}` of caller `{}`", self.name, self.caller)
    }
}
