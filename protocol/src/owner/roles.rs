//! Which role allows what. The broker decides by this table, and nothing else says it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::admission::Subject;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Push,
    Secrets,
    Approve,
    Revoke,
    Audit,
    Admin,
}

impl Role {
    pub const ALL: [Self; 6] = [Self::Push, Self::Secrets, Self::Approve, Self::Revoke, Self::Audit, Self::Admin];
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Push => "push",
            Self::Secrets => "secrets",
            Self::Approve => "approve",
            Self::Revoke => "revoke",
            Self::Audit => "audit",
            Self::Admin => "admin",
        })
    }
}

/// Something that an owner may ask of one deployment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Its status, its pushes, and what it grants.
    Read,
    /// Also a dry run, and a rollback.
    Push,
    /// With `secret set`, in a push, or by logging in.
    SetSecret,
    /// Seeing a request that waits, and approving or denying it.
    Settle,
    RevokeSecret,
    Revoke,
    Undo,
    Resume,
    ListVolumes,
    /// Exporting, deleting, accepting and handing over.
    HandleVolumes,
    /// Deleting a caller's secrets and volumes.
    Forget,
    ReadLog,
}

impl Action {
    pub fn revoking(subject: &Subject, undo: bool) -> Self {
        match subject {
            _ if undo => Self::Undo,
            Subject::Secret(_) => Self::RevokeSecret,
            _ => Self::Revoke,
        }
    }

    /// Any one of these allows it.
    pub fn roles(self) -> &'static [Role] {
        match self {
            Self::Read => &Role::ALL,
            Self::Push => &[Role::Push],
            Self::SetSecret => &[Role::Secrets],
            Self::Settle => &[Role::Approve],
            Self::RevokeSecret => &[Role::Secrets, Role::Revoke, Role::Admin],
            Self::Revoke => &[Role::Revoke, Role::Admin],
            Self::Undo | Self::Resume | Self::HandleVolumes | Self::Forget => &[Role::Admin],
            Self::ListVolumes => &[Role::Audit, Role::Admin],
            Self::ReadLog => &[Role::Audit],
        }
    }

    pub fn is_allowed_by(self, held: &BTreeSet<Role>) -> bool {
        self.roles().iter().any(|role| held.contains(role))
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Read => "read the status",
            Self::Push => "push or roll back",
            Self::SetSecret => "give a secret its value",
            Self::Settle => "approve or deny",
            Self::RevokeSecret | Self::Revoke => "revoke that",
            Self::Undo => "lift a revocation",
            Self::Resume => "resume",
            Self::ListVolumes => "list volumes",
            Self::HandleVolumes => "export or change a volume",
            Self::Forget => "delete a caller's data",
            Self::ReadLog => "read the log",
        })
    }
}

/// Whom the broker takes a key for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Whoami {
    /// As in the broker's configuration.
    pub name: String,
    pub emulated: bool,
    /// For each deployment that the broker has, and in which this owner has a role.
    pub roles: BTreeMap<String, BTreeSet<Role>>,
    /// Also the entries of other deployments, and those of none.
    pub reads_whole_log: bool,
}

impl Whoami {
    pub fn may(&self, action: Action, deployment: &str) -> bool {
        self.roles.get(deployment).is_some_and(|held| action.is_allowed_by(held))
    }
}
