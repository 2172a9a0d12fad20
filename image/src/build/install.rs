//! The packages that a program is given.

use std::slice;

use strongroom_protocol::{Failure, deployment};

use super::Builder;
use super::file_systems::PinnedRoot;
use crate::manifest::{Program, Server, ServerSource};
use crate::packages::pypi::{self, Python};
use crate::packages::{self, npm};

impl Builder<'_> {
    pub(super) fn python(&self, declared: &Program, pinned: &PinnedRoot) -> Result<Python, Failure> {
        let known = if let PinnedRoot::Debian(pins) = pinned { Python::of_debian(pins) } else { None };
        known.map_or_else(|| Python::probe(self.sandboxes, self.root(declared, pinned)?), Ok)
    }

    /// Pins what [`Self::install_server`] would install, without installing it.
    pub(super) fn pin_server(
        &mut self,
        declared: &Program,
        server: &Server,
        pinned: &PinnedRoot,
    ) -> Result<(), Failure> {
        match &server.source {
            ServerSource::Pypi(package) => {
                let python = self.python(declared, pinned)?;
                pypi::pin(&mut self.lock, &python, slice::from_ref(package)).map(drop)
            }
            ServerSource::Npm(package) => npm::pin(&mut self.lock, package).map(drop),
            ServerSource::Command(_) => Ok(()),
        }
    }

    /// Mounts its packages in `program`, and returns what starts it, less its `args`.
    pub(super) fn install_server(
        &mut self,
        declared: &Program,
        server: &Server,
        pinned: &PinnedRoot,
        program: &mut deployment::Program,
    ) -> Result<Vec<String>, Failure> {
        let root = program.root;
        let (installed, name) = match &server.source {
            ServerSource::Command(argv) => return Ok(argv.clone()),
            ServerSource::Pypi(package) => {
                let (python, wanted) = (self.python(declared, pinned)?, slice::from_ref(package));
                let pins = pypi::pin(&mut self.lock, &python, wanted)?;
                (pypi::install(self.sandboxes, root, &python, wanted, &pins)?, pypi::names::name_in(package))
            }
            ServerSource::Npm(package) => {
                let pins = npm::pin(&mut self.lock, package)?;
                (
                    npm::install(self.sandboxes, root, package, &pins)?,
                    npm::names::unscoped(npm::names::split(package).0),
                )
            }
        };
        let argv = installed.command(name, server.bin.as_deref()).map_err(|fault| declared.place.error(fault))?;
        program.mounts.insert(packages::installed::MOUNT.into(), installed.archive);
        Ok(argv)
    }
}
