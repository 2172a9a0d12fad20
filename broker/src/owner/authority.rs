//! Who may do what to which deployment.

use std::collections::BTreeSet;

use strongroom_protocol::owner::{Action, Role, Whoami};
use strongroom_protocol::{Check, Failure, PublicKey};

use super::unknown_deployment;
use crate::grants::Grants;
use crate::roster::Access;
use crate::service::Service;
use crate::store::Catalog;

/// A key that the configuration names as an owner's. Every request needs one.
#[derive(Clone)]
pub(super) struct Authority {
    pub(super) name: String,
    access: Access,
}

impl Authority {
    pub(super) fn of(service: &Service, key: PublicKey) -> Result<Self, Failure> {
        let tls = service.tls();
        let found = tls.identity.owners.iter().find(|(_, owner)| owner.key == key);
        found.map(|(name, owner)| Self { name: name.clone(), access: owner.access.clone() }).ok_or_else(|| {
            let remedy = "use a key that its configuration lists under [owners]";
            Failure::refused(Check::OwnerKey, format!("{key} is not an owner of this broker; {remedy}"))
        })
    }

    fn roles(&self, catalog: &Catalog, deployment: &str) -> BTreeSet<Role> {
        let began = catalog.get(deployment).is_none_or(|grants| grants.owner.as_ref() == Some(&self.name));
        self.access.roles_in(deployment, began)
    }

    /// The deployment need not exist yet.
    pub(super) fn may(&self, action: Action, catalog: &Catalog, deployment: &str) -> Result<(), Failure> {
        let held = self.roles(catalog, deployment);
        if action.is_allowed_by(&held) {
            Ok(())
        } else if held.is_empty() {
            Err(self.out_of_scope(catalog, deployment))
        } else {
            Err(self.lacks_role(action, &format!("in `{deployment:.128}`")))
        }
    }

    pub(super) fn over<'a>(
        &self,
        action: Action,
        catalog: &'a Catalog,
        deployment: &str,
    ) -> Result<&'a Grants, Failure> {
        self.may(action, catalog, deployment)?;
        catalog.get(deployment).map(|grants| &**grants).ok_or_else(|| unknown_deployment(deployment))
    }

    pub(super) fn deployments<'a>(
        &self,
        action: Action,
        catalog: &'a Catalog,
    ) -> impl Iterator<Item = (&'a String, &'a Grants)> {
        let allowed = catalog.iter().filter(move |(name, _)| action.is_allowed_by(&self.roles(catalog, name)));
        allowed.map(|(name, grants)| (name, &**grants))
    }

    pub(super) fn whoami(&self, catalog: &Catalog, emulated: bool) -> Whoami {
        let roles = self.deployments(Action::Read, catalog).map(|(name, _)| (name.clone(), self.roles(catalog, name)));
        let reads_whole_log = self.access.has_for_the_whole_log(Role::Audit);
        Whoami { name: self.name.clone(), emulated, roles: roles.collect(), reads_whole_log }
    }

    /// The deployments whose entries this owner may read, or `None` for the whole log.
    pub(super) fn log_scope(&self) -> Result<Option<BTreeSet<String>>, Failure> {
        match &self.access {
            access if access.has_for_the_whole_log(Role::Audit) => Ok(None),
            Access::Roles(roles) => {
                let names = roles.get(&Role::Audit).filter(|names| !names.is_empty());
                names.cloned().map(Some).ok_or_else(|| self.lacks_role(Action::ReadLog, "in any deployment"))
            }
            _ => Err(self.limited()),
        }
    }

    pub(super) fn over_the_log(&self) -> Result<(), Failure> {
        let Some(names) = self.log_scope()? else { return Ok(()) };
        let message = format!("owner `{}` may read only the entries of these deployments: {}", self.name, list(&names));
        Err(Failure::refused(Check::OwnerScope, message))
    }

    /// Archiving takes every team's entries out of the store.
    pub(super) fn may_archive(&self) -> Result<(), Failure> {
        if [Role::Audit, Role::Admin].into_iter().all(|role| self.access.has_for_the_whole_log(role)) {
            return Ok(());
        }
        let message = format!(
            "owner `{}` may not archive the log; that takes the roles `audit` and `admin`, each for \"*\"",
            self.name
        );
        Err(Failure::refused(Check::OwnerRole, message))
    }

    fn lacks_role(&self, action: Action, place: &str) -> Failure {
        let roles = Vec::from_iter(action.roles().iter().map(|role| format!("`{role}`"))).join(" or ");
        let name = &self.name;
        let message = format!(
            "owner `{name}` may not {action} {place}; that takes the role {roles}, under [owners.{name}] in the \
             broker's configuration"
        );
        Failure::refused(Check::OwnerRole, message)
    }

    fn out_of_scope(&self, catalog: &Catalog, deployment: &str) -> Failure {
        let (Access::AlsoOwns(_), Some(grants)) = (&self.access, catalog.get(deployment)) else {
            return self.limited();
        };
        let whose = grants.owner.as_ref().map_or("another owner".into(), |owner| format!("owner `{owner}`"));
        let message = format!(
            "deployment `{deployment}` belongs to {whose}; choose another name, or have `also_owns = [\"{deployment}\"]` \
             added to [owners.{}] in the broker's configuration",
            self.name
        );
        Failure::refused(Check::OwnerScope, message)
    }

    fn limited(&self) -> Failure {
        let names = match &self.access {
            Access::AlsoOwns(names) | Access::Deployments(names) => list(names),
            Access::Roles(roles) => list(&roles.values().flatten().cloned().collect()),
        };
        Failure::refused(Check::OwnerScope, format!("owner `{}` may act only on these deployments: {names}", self.name))
    }
}

fn list(names: &BTreeSet<String>) -> String {
    Vec::from_iter(names.iter().map(String::as_str)).join(", ")
}
