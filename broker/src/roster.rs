//! The owners in the broker's configuration, and the roles that each has in a deployment.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use strongroom_protocol::PublicKey;
use strongroom_protocol::owner::Role;

#[derive(Clone)]
pub struct Owner {
    pub key: PublicKey,
    pub access: Access,
}

/// It is logged in this form.
#[derive(Clone, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// Every role in the deployments that this owner began and in these, and the whole log.
    AlsoOwns(BTreeSet<String>),
    /// Every role but `audit` in these deployments, whoever began them, and none elsewhere.
    Deployments(BTreeSet<String>),
    /// Each role in the deployments that it lists. To begin a deployment gives no more.
    Roles(BTreeMap<Role, BTreeSet<String>>),
}

impl Access {
    /// In a role's list, it stands for every deployment. No name can have this character.
    pub const EVERY: &str = "*";

    /// `began` is whether this owner was the first to push the deployment or to give it a secret, or would be.
    pub(crate) fn roles_in(&self, deployment: &str, began: bool) -> BTreeSet<Role> {
        let has = |role: &Role| match self {
            Self::AlsoOwns(others) => began || others.contains(deployment),
            Self::Deployments(names) => names.contains(deployment) && *role != Role::Audit,
            Self::Roles(roles) => {
                roles.get(role).is_some_and(|names| names.contains(deployment) || names.contains(Self::EVERY))
            }
        };
        Role::ALL.into_iter().filter(has).collect()
    }

    /// For what concerns the whole broker, which is its log.
    pub(crate) fn has_for_the_whole_log(&self, role: Role) -> bool {
        match self {
            Self::AlsoOwns(_) => true,
            Self::Deployments(_) => false,
            Self::Roles(roles) => roles.get(&role).is_some_and(|names| names.contains(Self::EVERY)),
        }
    }
}

impl Owner {
    /// As `broker init` makes one.
    pub fn new(key: PublicKey) -> Self {
        Self { key, access: Access::AlsoOwns(BTreeSet::new()) }
    }
}
