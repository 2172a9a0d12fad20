//! A path in a volume. The kernel resolves it, and refuses any step that would leave the volume.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, StatxAttributes, StatxFlags};
use rustix::io::Errno;
use rustix::path::Arg;
use strongroom_protocol::{Check, Failure};

use crate::volumes::volume::Volume;
use crate::volumes::walk::{MAX_DEPTH, MAX_PATH_BYTES};

const MAX_NAME_BYTES: usize = 255;
/// The kernel gives up on a link with `..` in it if anything is renamed meanwhile.
const ATTEMPTS: usize = 16;

#[derive(Clone)]
pub(super) struct Place {
    pub(super) volume: Arc<Volume>,
    /// Names joined by `/`. Empty for the top folder.
    pub(super) path: String,
}

/// A caller's path, from the top of the volume. It may begin with where a tool sees the volume.
pub(super) fn within(written: &str, mount_points: BTreeSet<&str>) -> Result<String, Failure> {
    let below = |at: &str| written.strip_prefix(at).filter(|rest| rest.is_empty() || rest.starts_with('/'));
    let path = mount_points.into_iter().rev().find_map(below).unwrap_or(written);
    let fault = |what: &str| Err(Failure::usage(Check::VolumePath, format!("the path {what}")));
    if path.len() > MAX_PATH_BYTES {
        return fault(&format!("is longer than the limit of {MAX_PATH_BYTES} bytes"));
    }
    let names = Vec::from_iter(path.split('/').filter(|name| !matches!(*name, "" | ".")));
    if names.contains(&"..") {
        fault("has `..` in it; give it from the top of the volume")
    } else if names.len() > MAX_DEPTH {
        fault(&format!("is deeper than the limit of {MAX_DEPTH} folders"))
    } else if names.iter().any(|name| name.len() > MAX_NAME_BYTES || name.contains('\0')) {
        fault(&format!("has a name with a NUL, or of more than {MAX_NAME_BYTES} bytes"))
    } else {
        Ok(names.join("/"))
    }
}

/// A handle that opens nothing. Links that stay in the volume are followed.
pub(super) fn find(top: BorrowedFd<'_>, path: &str, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let (path, resolve) =
        (if path.is_empty() { "." } else { path }, ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS);
    let attempt = |_| rustix::fs::openat2(top, path, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve);
    (0..ATTEMPTS).map(attempt).find(|found| !matches!(found, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))
}

/// A project's own files are shielded by mounts. The kernel guards those only against processes in their namespace, which
/// the runtime is not, so it must ask before it replaces or removes a name.
pub(super) fn check_not_shielded(folder: impl AsFd, name: impl Arg) -> rustix::io::Result<()> {
    match rustix::fs::statx(folder, name, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty()) {
        Ok(found) if found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) => Err(Errno::BUSY),
        Ok(_) | Err(Errno::NOENT) => Ok(()),
        Err(error) => Err(error),
    }
}

impl Place {
    /// Its folder's path, and its name.
    pub(super) fn split(&self) -> Result<(&str, &str), Failure> {
        match self.path.rsplit_once('/').unwrap_or(("", &self.path)) {
            (_, "") => Err(self.fault("is the whole volume; name something in it")),
            parts => Ok(parts),
        }
    }

    pub(super) fn fault(&self, what: &str) -> Failure {
        Failure::usage(Check::VolumePath, format!("{:?} in volume `{}` {what}", self.path, self.volume.name))
    }

    pub(super) fn failure(&self, error: impl Into<io::Error>) -> Failure {
        let error = error.into();
        self.fault(match Errno::from_io_error(&error) {
            Some(Errno::NOENT) => "does not exist",
            Some(Errno::XDEV) => "leads through a link that is absolute, or that leaves the volume",
            Some(Errno::LOOP) => "leads through too many links",
            Some(Errno::NOTDIR) => "leads through a file, as if that were a folder",
            Some(Errno::ISDIR) => "is a folder",
            Some(Errno::NOTEMPTY) => "is a folder that is not empty; delete it with `recursive`",
            Some(Errno::NAMETOOLONG) => "is too long, or holds folders that go too deep; a tool can still reach it",
            Some(Errno::ACCESS | Errno::PERM) => "is closed by its mode, or by that of a folder above it",
            Some(Errno::ROFS | Errno::BUSY) => "is read-only, or is or holds one of the project's own files",
            _ => return self.volume.failure(&error),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_path_may_begin_with_a_mount_point() {
        let cases = [
            ("/data/a/b", "a/b"),
            ("/data", ""),
            ("/database/a", "database/a"),
            ("data/a", "data/a"),
            ("./a//b/", "a/b"),
        ];
        for (written, path) in cases {
            assert_eq!(within(written, ["/data"].into()).unwrap(), path);
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn an_accepted_path_has_only_plain_names(written in "(/data|[./a\\x00é]){0,12}") {
            if let Ok(path) = within(&written, ["/data"].into()) {
                let is_plain = |name| !matches!(name, "" | "." | "..") && !name.contains('\0');
                prop_assert!(path.is_empty() || path.split('/').all(is_plain));
            }
        }
    }
}
