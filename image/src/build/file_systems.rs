//! The archives behind a program's `root` and `files`.

use std::collections::BTreeSet;
use std::path::Path;

use strongroom_protocol::boot::Mode;
use strongroom_protocol::deployment::Root;
use strongroom_protocol::{Digest, Failure};

use super::Builder;
use crate::archive::{self, Leave};
use crate::lock::Pin;
use crate::manifest::{Program, RootSource, Runs, SecretSource};
use crate::memo::{self, Recipe};
use crate::packages::pypi::{self, Python};
use crate::{debian, disk, progress};

/// History, which is not for the host's eyes, and caches, which would change the digest from run to run.
pub(super) const LEFT_OUT_OF_FILES: &[&str] = &[".git", ".hg", ".svn", ".env", "__pycache__", ".DS_Store"];

/// A root that is pinned, and not yet made.
pub(super) enum PinnedRoot<'a> {
    Host,
    Debian(Vec<Pin>),
    Image(&'a Path, Digest),
    Folder(&'a Path),
}

impl Builder<'_> {
    pub(super) fn pin_root<'p>(&mut self, program: &'p Program) -> Result<PinnedRoot<'p>, Failure> {
        let interpreter = program.runs.interpreter();
        let mut debian = |suite: Option<&str>, packages: &BTreeSet<String>| {
            let packages = packages.iter().cloned().chain(interpreter.map(|needed| needed.debian_package().into()));
            let request = debian::root_request(suite.unwrap_or(debian::DEFAULT_SUITE), &packages.collect());
            debian::pin(&mut self.lock, &request)
                .map(PinnedRoot::Debian)
                .map_err(|failure| program.place.blame(failure))
        };
        Ok(match &program.root {
            None if self.mode == Mode::Process
                && interpreter.is_none_or(|needed| needed.on_this_machine().is_some()) =>
            {
                PinnedRoot::Host
            }
            None if interpreter.is_some() || matches!(program.runs, Runs::Wasm { .. }) => {
                debian(None, &BTreeSet::new())?
            }
            None => {
                return Err(program.place.error(format!(
                    "`root` is missing, and only process mode can lend this machine's /usr; add {}",
                    "root = { debian = [\"PACKAGE\"] }"
                )));
            }
            Some(RootSource::Debian { suite, packages }) => debian(suite.as_deref(), packages)?,
            Some(RootSource::Oci { path, written }) => {
                let digest = memo::file_digest(path).map_err(|failure| program.place.blame(failure))?;
                self.lock.image(written, digest)?;
                PinnedRoot::Image(path, digest)
            }
            Some(RootSource::Image(image)) => return Err(program.place.error(format!("cannot pull {image}"))),
            Some(RootSource::Folder(path)) => PinnedRoot::Folder(path),
        })
    }

    pub(super) fn root(&self, program: &Program, pinned: &PinnedRoot) -> Result<Root, Failure> {
        let archive = match pinned {
            PinnedRoot::Host => return Ok(Root::Host),
            PinnedRoot::Debian(pins) if Python::of_debian(pins).is_some() => {
                pypi::root_with_bytecode(self.sandboxes, pins, || debian::root_tree(pins))
            }
            PinnedRoot::Debian(pins) => archive::cached(Recipe::new(("debian", pins)), || debian::root_tree(pins)),
            PinnedRoot::Image(path, digest) => archive::cached(Recipe::new(("image", digest)), || {
                let _progress = progress::begin(format!("unpacking {}", path.display()), 0);
                archive::image_tree(path).map_err(|error| disk::unreadable(path, error))
            }),
            PinnedRoot::Folder(path) => self.folder(path, &[]),
        };
        archive.map(Root::Archive).map_err(|failure| program.place.blame(failure))
    }

    pub(super) fn files(&self, program: &Program) -> Result<Option<Digest>, Failure> {
        let archive = program.files.as_ref().map(|path| self.folder(path, LEFT_OUT_OF_FILES));
        archive.transpose().map_err(|failure| program.place.blame(failure))
    }

    /// A secret's file stays out, wherever it lies. So does the output, which would otherwise grow at each build.
    pub(super) fn folder(&self, path: &Path, names: &'static [&'static str]) -> Result<Digest, Failure> {
        let secrets = self.manifest.secrets.values().flat_map(SecretSource::places).filter_map(|source| match source {
            SecretSource::File(path) => Some(path.as_path()),
            _ => None,
        });
        let files = secrets.chain(self.out).filter_map(|path| path.metadata().ok()).collect();
        archive::of_folder(path, &Leave { names, files })
    }
}
