//! The archives behind a program's `root` and `files`.

use std::collections::BTreeSet;
use std::path::Path;

use strongroom_protocol::boot::Mode;
use strongroom_protocol::deployment::Root;
use strongroom_protocol::{Check, Digest, Failure};

use super::Builder;
use crate::archive::{self, Leave, Start, Tree, Unpacked};
use crate::container::{self, reference::Reference};
use crate::debian::Take;
use crate::interpreter::Interpreter;
use crate::lock::Pin;
use crate::manifest::{Program, RootSource, Runs, SecretSource};
use crate::memo::{self, Recipe};
use crate::packages::pypi::{self, Python};
use crate::{debian, disk, progress};

/// History, which is not for the host's eyes, and caches, which would change the digest from run to run.
pub(super) const LEFT_OUT_OF_FILES: &[&str] = &[".git", ".hg", ".svn", ".env", "__pycache__", ".DS_Store"];
/// Java's versions that Debian's default release does not have, with the release that does.
const JAVA_SUITES: &[(&str, &str)] = &[("17", "bookworm")];
/// Wheels such as NumPy's count on the system to have it, and Python does not bring it.
const FOR_WHEELS: &str = "libstdc++6";

/// A root that is pinned, and not yet made.
#[derive(Clone)]
pub(super) enum RootPin<'a> {
    Empty,
    Host,
    Debian(Vec<Pin>),
    Saved(&'a Path, Digest),
    Pulled(&'a Reference, Digest),
    Folder(&'a Path),
}

impl Builder<'_> {
    /// A root that should have these interpreters. Unless it `must_be_debian`, `process` mode may lend this machine's.
    pub(super) fn pin_root<'p>(
        &mut self,
        program: &'p Program,
        interpreters: &[Interpreter],
        must_be_debian: bool,
    ) -> Result<RootPin<'p>, Failure> {
        let blame = |failure| program.place.blame(failure);
        let has_java = program.packages.java.is_some();
        if has_java && !program.has_debian_root() && program.root.is_some() {
            return Err(program
                .place
                .error("`java` adds to a Debian root; drop it, and use a root that has its own Java"));
        }
        let is_lent = self.mode == Mode::Process
            && !(must_be_debian || has_java)
            && interpreters.iter().all(|interpreter| interpreter.on_this_machine().is_some());
        let is_implied = has_java || !program.interpreters().is_empty() || matches!(program.runs, Runs::Wasm { .. });
        Ok(match &program.root {
            _ if matches!(&program.runs, Runs::Server(server) if server.transport.is_remote()) => RootPin::Empty,
            None if is_lent => RootPin::Host,
            None if !is_implied => {
                return Err(program.place.error(format!(
                    "`root` is missing, and only process mode can lend this machine's /usr; add {}",
                    "root = { debian = [\"PACKAGE\"] }"
                )));
            }
            None | Some(RootSource::Debian { .. }) => {
                let mut packages =
                    BTreeSet::from_iter(interpreters.iter().map(|needed| needed.debian_package().into()));
                packages.extend(program.packages.java.iter().map(|version| format!("openjdk-{version}-jre-headless")));
                // Debian's own Python brings the time zones, and a runtime looks for them in the root.
                if program.interpreters().contains(&Interpreter::Python) && !interpreters.contains(&Interpreter::Python)
                {
                    packages.insert("tzdata".into());
                }
                self.pin_debian(program, packages).map_err(blame)?
            }
            Some(RootSource::Oci { path, written }) => {
                let digest = memo::file_digest(path).map_err(blame)?;
                self.lock.image(written, digest)?;
                RootPin::Saved(path, digest)
            }
            Some(RootSource::Image(image)) => {
                RootPin::Pulled(image, container::pin(&mut self.lock, image).map_err(blame)?)
            }
            Some(RootSource::Folder(path)) => RootPin::Folder(path),
        })
    }

    /// The Debian root that the program names, if it names one, with these packages too.
    pub(super) fn pin_debian(
        &mut self,
        program: &Program,
        mut packages: BTreeSet<String>,
    ) -> Result<RootPin<'static>, Failure> {
        let for_java = JAVA_SUITES.iter().find(|(version, _)| program.packages.java.as_deref() == Some(version));
        let mut suite = for_java.map_or(debian::DEFAULT_SUITE, |(_, suite)| suite);
        if let Some(RootSource::Debian { suite: named, packages: own }) = &program.root {
            suite = named.as_deref().unwrap_or(suite);
            packages.extend(own.iter().cloned());
        }
        let mut pins = debian::pin(&mut self.lock, &debian::root_request(suite, &packages))?;
        if !program.requirements().is_empty() && pins.iter().all(|pin| pin.name != FOR_WHEELS) {
            let request =
                debian::Request { suite: suite.into(), packages: [FOR_WHEELS.into()].into(), take: Take::Named };
            match debian::pin(&mut self.lock, &request) {
                // A lock that may not change builds what it pins.
                Err(failure) if failure.check == Check::Lock => {}
                library => pins.extend(library?),
            }
        }
        Ok(RootPin::Debian(pins))
    }

    /// Also what an image says of how to start in it.
    pub(super) fn root(&self, program: &Program, pinned: &RootPin) -> Result<(Root, Start), Failure> {
        let bare = |archive| Unpacked { archive, start: Start::default() };
        let unpacked = match pinned {
            RootPin::Empty => return Ok((Root::Empty, Start::default())),
            RootPin::Host => return Ok((Root::Host, Start::default())),
            RootPin::Debian(pins) => {
                archive::cached(Recipe::new(("debian", pins)), || self.debian_tree(pins)).map(bare)
            }
            RootPin::Saved(path, digest) => {
                let unpacked = Unpacked::cached(Recipe::new(("image", digest)), || {
                    let _progress = progress::begin(format!("unpacking {}", path.display()), 0);
                    archive::oci::saved(path).map_err(|error| disk::unreadable(path, error))
                });
                unpacked.map(|unpacked| if program.follows_image() { unpacked } else { bare(unpacked.archive) })
            }
            RootPin::Pulled(image, digest) => container::unpack(image, *digest),
            RootPin::Folder(path) => self.folder(path, &[]).map(bare),
        };
        let Unpacked { archive, start } = unpacked.map_err(|failure| program.place.blame(failure))?;
        Ok((Root::Archive(archive), start))
    }

    fn debian_tree(&self, pins: &[Pin]) -> Result<Tree, Failure> {
        let mut tree = debian::root_tree(pins)?;
        if Python::of_debian(pins).is_some() {
            pypi::bytecode::for_root(&mut tree, self.sandboxes)?;
        }
        Ok(tree)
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
