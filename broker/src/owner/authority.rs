//! Who may act on which deployment.

use strongroom_protocol::{Check, Failure, PublicKey};

use super::unknown_deployment;
use crate::Owner;
use crate::grants::Grants;
use crate::service::Service;
use crate::store::Catalog;

/// A key that the configuration names as an owner's. Every request needs one.
pub(super) struct Authority {
    pub(super) name: String,
    owner: Owner,
}

impl Authority {
    pub(super) fn of(service: &Service, key: PublicKey) -> Result<Self, Failure> {
        let tls = service.tls();
        let found = tls.identity.owners.iter().find(|(_, owner)| owner.key == key);
        found.map(|(name, owner)| Self { name: name.clone(), owner: owner.clone() }).ok_or_else(|| {
            let remedy = "use a key that its configuration lists under [owners]";
            Failure::refused(Check::OwnerKey, format!("{key} is not an owner of this broker; {remedy}"))
        })
    }

    /// Whether the configuration lets this owner have a deployment of this name.
    pub(super) fn may_use_name(&self, deployment: &str) -> Result<(), Failure> {
        match &self.owner.deployments {
            Some(names) if !names.contains(deployment) => Err(self.limited()),
            _ => Ok(()),
        }
    }

    /// A deployment belongs to whoever first pushed it, and to those whom the configuration names for it.
    pub(super) fn over<'a>(&self, catalog: &'a Catalog, deployment: &str) -> Result<&'a Grants, Failure> {
        self.may_use_name(deployment)?;
        let grants = catalog.get(deployment).ok_or_else(|| unknown_deployment(deployment))?;
        let is_named = self.owner.deployments.is_some() || self.owner.also_owns.contains(deployment);
        if is_named || grants.owner.as_ref() == Some(&self.name) {
            return Ok(grants);
        }
        let whose = grants.owner.as_ref().map_or("another owner".into(), |owner| format!("owner `{owner}`"));
        let message = format!(
            "deployment `{deployment}` belongs to {whose}; choose another name, or have `also_owns = [\"{deployment}\"]` \
             added to [owners.{}] in the broker's configuration",
            self.name
        );
        Err(Failure::refused(Check::OwnerScope, message))
    }

    pub(super) fn deployments<'a>(&self, catalog: &'a Catalog) -> impl Iterator<Item = (&'a String, &'a Grants)> {
        catalog.iter().filter_map(|(name, _)| Some((name, self.over(catalog, name).ok()?)))
    }

    pub(super) fn over_the_log(&self) -> Result<(), Failure> {
        if self.owner.deployments.is_none() { Ok(()) } else { Err(self.limited()) }
    }

    fn limited(&self) -> Failure {
        let names = Vec::from_iter(self.owner.deployments.iter().flatten().map(String::as_str)).join(", ");
        Failure::refused(Check::OwnerScope, format!("owner `{}` may act only on these deployments: {names}", self.name))
    }
}
