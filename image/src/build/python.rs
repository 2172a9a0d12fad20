//! The packages of a `builtin = "python"` tool.

use strongroom_protocol::{Failure, deployment};

use super::Builder;
use super::file_systems::PinnedRoot;
use crate::lock::Pin;
use crate::manifest::Program;
use crate::packages::installed::MOUNT;
use crate::packages::pypi::{self, Python};

impl Builder<'_> {
    pub(super) fn pin_python_packages(
        &mut self,
        declared: &Program,
        packages: &[String],
        pinned: &PinnedRoot,
    ) -> Result<(Python, Vec<Pin>), Failure> {
        let python = self.python(declared, pinned)?;
        let pins = pypi::pin(&mut self.lock, &python, packages).map_err(|failure| declared.place.blame(failure))?;
        Ok((python, pins))
    }

    /// Mounts the packages in `program`, and returns the interpreter that sees them.
    pub(super) fn install_python_packages(
        &mut self,
        declared: &Program,
        packages: &[String],
        pinned: &PinnedRoot,
        program: &mut deployment::Program,
    ) -> Result<&'static str, Failure> {
        if packages.is_empty() {
            return Ok("python3");
        }
        let (python, pins) = self.pin_python_packages(declared, packages, pinned)?;
        let installed = pypi::install(self.sandboxes, program.root, &python, packages, &pins)?;
        program.mounts.insert(MOUNT.into(), installed.archive);
        Ok(pypi::PYTHON)
    }
}
