//! A root file system from packages. They are unpacked and never configured, so no maintainer's script runs.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use strongroom_protocol::{Check, Failure};

use super::configure::{self, Alternatives};
use super::deb::{self, Part};
use super::{Request, Take};
use crate::archive::{self, Entry, Overlay, Tree};
use crate::lock::Pin;
use crate::{disk, downloads, progress};

pub(crate) const DEFAULT_SUITE: &str = "trixie";
/// What scripts take for granted. Debian calls these essential, so no package declares that it needs them.
const BASE: &[&str] =
    &["base-files", "bash", "coreutils", "dash", "findutils", "grep", "gzip", "libc-bin", "mawk", "sed", "tar"];
/// A root lives in the guest's RAM, and no tool reads these.
const UNREAD: &[&str] = &["usr/share/doc", "usr/share/man", "usr/share/info", "usr/share/locale", "usr/share/lintian"];
/// Packages that are decompressed side by side, each to an open file.
const BATCH: usize = 64;

pub(crate) fn root_request(suite: &str, packages: &BTreeSet<String>) -> Request {
    let packages = BASE.iter().map(|name| name.to_string()).chain(packages.iter().cloned()).collect();
    Request { suite: suite.into(), packages, take: Take::Closure }
}

pub(crate) fn root_tree(pins: &[Pin]) -> Result<Tree, Failure> {
    let debs = super::fetch(pins)?;
    let progress = progress::begin(format!("unpacking {} Debian packages", pins.len()), pins.len());
    let mut tree = merged_usr().map_err(|error| Failure::unavailable(Check::Cache, error))?;
    let mut alternatives = Alternatives::default();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    for batch in Vec::from_iter(pins.iter().zip(&debs)).chunks(BATCH) {
        let open = |(pin, deb): &(&Pin, &PathBuf)| opened(deb).map_err(|error| downloads::malformed(pin, error));
        for ((pin, _), (data, script)) in batch.iter().zip(downloads::side_by_side(batch, cores, open)?) {
            tree.unpack(BufReader::new(data), Overlay::Package).map_err(|error| downloads::malformed(pin, error))?;
            alternatives.note(&script);
            progress.inc(1);
        }
    }
    for folder in UNREAD {
        // Licences stay, as a root is copied to the host.
        let licences =
            |path: &Path| path.ends_with("copyright") || path.starts_with("usr/share/doc") && path.iter().count() <= 4;
        tree.remove_under(Path::new(folder), |path| !licences(path));
    }
    configure::apply(&mut tree, alternatives, pins).map_err(|error| Failure::usage(Check::Package, error))?;
    Ok(tree)
}

/// A package's files as a plain tar archive, and its `postinst`. Undoing xz is most of the work of making a root.
fn opened(deb: &Path) -> io::Result<(File, String)> {
    let mut plain = tempfile::tempfile_in(disk::cache("archives").map_err(io::Error::other)?)?;
    deb::read(deb, Part::Data, |data| io::copy(&mut data.take(archive::MAX_BYTES), &mut plain))?;
    plain.rewind()?;
    Ok((plain, deb::read(deb, Part::Control, configure::postinst)?))
}

/// Before trixie, packages have files under both /lib and /usr/lib, and the installer joins the two.
fn merged_usr() -> io::Result<Tree> {
    let mut tree = Tree::new()?;
    for name in ["bin", "sbin", "lib", "lib64"] {
        tree.add(&Path::new("usr").join(name), Entry::Folder)?;
        tree.add(Path::new(name), Entry::Link(Path::new("usr").join(name)))?;
    }
    Ok(tree)
}
