use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strongroom_protocol::{Digest, Failure};

use super::pypi::names::normalised;
use crate::memo::Recipe;
use crate::{archive, unknown_name};

pub(crate) const MOUNT: &str = "packages";

#[derive(Serialize, Deserialize)]
pub(crate) struct Installed {
    pub(crate) archive: Digest,
    /// The command for each program of the packages that were asked for, by its name.
    pub(super) programs: BTreeMap<String, Vec<String>>,
}

impl Installed {
    pub(super) fn cached(recipe: Recipe, make: impl FnOnce() -> Result<Self, Failure>) -> Result<Self, Failure> {
        recipe.remember(|installed: &Self| archive::is_intact(&installed.archive), make)
    }

    /// The program named `bin`, or else the one named as the package is, or else the only one.
    pub(crate) fn command(&self, package: &str, bin: Option<&str>) -> Result<Vec<String>, String> {
        if let Some(bin) = bin {
            return self.programs.get(bin).cloned().ok_or_else(|| unknown_name("`bin`", bin, self.programs.keys()));
        }
        let namesake = self.programs.iter().find(|(name, _)| normalised(name) == normalised(package));
        match namesake.or(self.programs.first_key_value()) {
            Some((_, command)) if namesake.is_some() || self.programs.values().all(|other| other == command) => {
                Ok(command.clone())
            }
            Some(_) => {
                let names = self.programs.keys().cloned().collect::<Vec<_>>().join(", ");
                Err(format!("{package} has several programs; choose one with `bin` ({names})"))
            }
            None => Err(format!("{package} has no program to run; check that it is an MCP server")),
        }
    }
}
