use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strongroom_protocol::{Digest, Failure};

use super::npm::names::unscoped;
use super::pypi::names::normalised;
use crate::memo::Recipe;
use crate::{archive, unknown_name};

pub(crate) const MOUNT: &str = "packages";

/// The command for each program, by its name.
pub(super) type Programs = BTreeMap<String, Vec<String>>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Installed {
    pub(crate) archive: Digest,
    /// By package.
    pub(super) programs: BTreeMap<String, Programs>,
}

impl Installed {
    pub(super) fn cached(recipe: Recipe, make: impl FnOnce() -> Result<Self, Failure>) -> Result<Self, Failure> {
        recipe.remember(|installed: &Self| archive::is_intact(&installed.archive), make)
    }

    /// Both in one archive. PyPI's packages and npm's keep to different folders.
    pub(crate) fn and(self, mut other: Self) -> Result<Self, Failure> {
        let both = [self.archive, other.archive];
        let archive = archive::cached(Recipe::new(("both", both)), || {
            let mut tree = archive::empty()?;
            both.iter().try_for_each(|archive| archive::lay_over(&mut tree, archive)).map(|()| tree)
        })?;
        for (package, programs) in self.programs {
            other.programs.entry(package).or_default().extend(programs);
        }
        Ok(Self { archive, ..other })
    }

    /// The program named `bin`, which may be another package's. Without `bin`, the package's only one or its namesake.
    pub(crate) fn command(&self, package: &str, bin: Option<&str>) -> Result<Vec<String>, String> {
        let none = Programs::new();
        let own = self.programs.get(package).unwrap_or(&none);
        if let Some(bin) = bin {
            let found = [own].into_iter().chain(self.programs.values()).find_map(|programs| programs.get(bin));
            return found.cloned().ok_or_else(|| unknown_name("`bin`", bin, own.keys()));
        }
        let namesake = own.iter().find(|(name, _)| normalised(name) == normalised(unscoped(package)));
        match namesake.or(own.first_key_value()) {
            Some((_, command)) if namesake.is_some() || own.values().all(|other| other == command) => {
                Ok(command.clone())
            }
            Some(_) => {
                let names = own.keys().cloned().collect::<Vec<_>>().join(", ");
                Err(format!("{package} has several programs; choose one with `bin` ({names})"))
            }
            None => Err(format!("{package} has no program to run; check that it is an MCP server")),
        }
    }
}
