//! One table under `[owners]` in `broker.toml`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use strongroom_broker::Access;
use strongroom_client::owner::Role;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OwnerEntry {
    pub(super) key: String,
    deployments: Option<BTreeSet<String>>,
    #[serde(default)]
    also_owns: BTreeSet<String>,
    roles: Option<Roles>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`roles` gives each role its deployments, as in { push = [\"acme\"], audit = [\"*\"] }")]
enum Roles {
    Table(BTreeMap<String, BTreeSet<String>>),
}

impl OwnerEntry {
    /// An error follows the words "owner `NAME`".
    pub(super) fn access(&self) -> Result<Access, String> {
        match (&self.roles, &self.deployments, self.also_owns.is_empty()) {
            (Some(Roles::Table(roles)), None, true) => {
                roles.iter().map(|(name, scope)| role(name, scope)).collect::<Result<_, _>>().map(Access::Roles)
            }
            (Some(_), ..) => Err("has only its `roles`; list `deployments` and `also_owns` under those".into()),
            (None, Some(deployments), true) => Ok(Access::Deployments(deployments.clone())),
            (None, Some(_), false) => Err("has only its `deployments`; move `also_owns` into those".into()),
            (None, None, _) => Ok(Access::AlsoOwns(self.also_owns.clone())),
        }
    }
}

fn role(name: &str, scope: &BTreeSet<String>) -> Result<(Role, BTreeSet<String>), String> {
    let Some(role) = Role::ALL.into_iter().find(|role| role.to_string() == name) else {
        let known = Role::ALL.map(|role| role.to_string()).join(", ");
        return Err(format!("has the unknown role `{name}`; the roles are {known}"));
    };
    match scope.iter().find(|deployment| deployment.contains('*') && *deployment != Access::EVERY) {
        Some(pattern) => Err(format!("has `{pattern}` under `{role}`; give whole names, or \"*\" for all")),
        None => Ok((role, scope.clone())),
    }
}
