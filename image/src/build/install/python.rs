//! PyPI's packages, and a Python that fits them.

use strongroom_protocol::{Check, Failure};

use crate::build::Builder;
use crate::build::file_systems::RootPin;
use crate::ground::Ground;
use crate::interpreter::Interpreter;
use crate::lock::{Lock, Pin};
use crate::manifest::Program;
use crate::packages::installed::Installed;
use crate::packages::pypi::{self, Python, Target, Unresolved};
use crate::{conda, progress};

/// What may take the place of a root's own Python, the preferred first.
const VERSIONS: [&str; 6] = ["3.13", "3.12", "3.14", "3.11", "3.10", "3.15"];

#[derive(Default)]
pub(super) struct PinnedPython {
    /// Unset, the root's own Python is used.
    pub(super) runtime: Option<Vec<Pin>>,
    packages: Option<(Python, Vec<Pin>)>,
}

impl Builder<'_> {
    pub(super) fn pin_python(&mut self, declared: &Program, root: &RootPin) -> Result<PinnedPython, Failure> {
        if let Some(version) = &declared.packages.python {
            return self.pin_with_runtime(declared, root, version);
        }
        let requirements = declared.requirements();
        if requirements.is_empty() {
            return Ok(PinnedPython::default());
        }
        let own = match self.python(declared, root, None) {
            // An image or a folder without Python.
            Err(failure) if failure.check == Check::Package => {
                return self.pin_with_runtime(declared, root, VERSIONS[0]);
            }
            own => own?,
        };
        let request = own.request(&own.version, &requirements);
        let mut others = Vec::from(VERSIONS);
        // conda-forge's would not run on musl.
        others.retain(|other| *other != own.version && own.manylinux().is_some());
        let (better, mut failure) = match self.lock.runtime_for(&request).cloned() {
            Some(chosen) => {
                self.lock.set_runtime(&request, &chosen);
                return self.pin_with_runtime(declared, root, &chosen);
            }
            None => match self.pin_wheels(self.lock.clone(), declared, root, None, &others) {
                Ok(pinned) => return Ok(pinned),
                Err(Unresolved { failure, pythons }) => (pythons, failure),
            },
        };
        for (tried, version) in better.iter().enumerate() {
            match self.pin_with_runtime(declared, root, version) {
                Ok(pinned) => {
                    self.lock.set_runtime(&request, version);
                    return Ok(pinned);
                }
                Err(unreachable) if unreachable.check == Check::Mirror => {
                    let wanted = requirements.join(", ");
                    progress::warn(&format!("{wanted} should have Python {version}, and goes without: {unreachable}"));
                    return self.pin_wheels(self.lock.clone(), declared, root, None, &[]).map_err(|it| it.failure);
                }
                Err(first) if tried == 0 => failure = first,
                Err(_) => {}
            }
        }
        Err(failure)
    }

    fn pin_with_runtime(&mut self, declared: &Program, root: &RootPin, version: &str) -> Result<PinnedPython, Failure> {
        let mut lock = self.lock.clone();
        let runtime = conda::pin(&mut lock, Interpreter::Python, version)?;
        self.pin_wheels(lock, declared, root, Some(runtime), &[]).map_err(|unresolved| unresolved.failure)
    }

    /// `lock` is a draft, which is kept only if the requirements resolve.
    fn pin_wheels(
        &mut self,
        mut lock: Lock,
        declared: &Program,
        root: &RootPin,
        runtime: Option<Vec<Pin>>,
        other_pythons: &[&str],
    ) -> Result<PinnedPython, Unresolved> {
        let (requirements, mut packages) = (declared.requirements(), None);
        if !requirements.is_empty() {
            let python = self.python(declared, root, runtime.as_deref())?;
            let server = declared.pypi_server().map(|server| pypi::names::normalised(pypi::names::name_in(server)));
            let ground = &|| self.ground(declared, root, (Interpreter::Python, runtime.as_deref()));
            let target =
                Target { python: &python, sandboxes: self.sandboxes, ground, other_pythons, server: server.as_deref() };
            let pins = pypi::pin(&mut lock, &target, &requirements)?;
            packages = Some((python, pins));
        }
        self.lock = lock;
        Ok(PinnedPython { runtime, packages })
    }

    fn python(&self, declared: &Program, root: &RootPin, runtime: Option<&[Pin]>) -> Result<Python, Failure> {
        let known = match (root, runtime) {
            (RootPin::Debian(pins), Some(runtime)) => Python::of_runtime(runtime, pins),
            (RootPin::Debian(pins), None) => Python::of_debian(pins),
            _ => None,
        };
        let probe = || Python::probe(self.sandboxes, &self.ground(declared, root, (Interpreter::Python, runtime))?);
        let mut python = known.map_or_else(probe, Ok)?;
        // What this machine happens to have would be missing in a guest.
        if declared.root.is_none() || runtime.is_some() {
            python.site.clear();
        }
        Ok(python)
    }

    pub(super) fn install_wheels(
        &self,
        declared: &Program,
        pinned: &PinnedPython,
        ground: &Ground,
    ) -> Result<Option<Installed>, Failure> {
        let install = |(python, pins): &(Python, Vec<Pin>)| {
            pypi::install(self.sandboxes, ground, python, &declared.requirements(), pins)
        };
        pinned.packages.as_ref().map(install).transpose()
    }
}
