//! Which of the project's own files lie in a folder that tools are lent, and must be shielded from them.
//!
//! A tool that could read a secret's file would hold the secret. One that could change what a build reads would choose its
//! own grants at the next build.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use strongroom_protocol::deployment::{Keeping, LocalFolder};

use super::keys::Keys;
use crate::build::Builder;
use crate::{disk, leaks, lock};

/// Each is a mount in every sandbox that has the volume.
const MAX_GUARDED: usize = 256;

type Checked<T> = Result<T, String>;

impl Builder<'_> {
    pub(super) fn guarded(&self, declared: &LocalFolder) -> Checked<LocalFolder> {
        let manifest = self.manifest;
        let folder = Path::new(&declared.path).canonicalize().ok().filter(|folder| folder.is_dir());
        let folder = folder.ok_or_else(|| format!("{} is not a folder; make it, or correct `path`", declared.path))?;
        let lent = Lent { folder, is_writable: !declared.read_only };

        let mut secret = leaks::files_with_secrets(manifest);
        secret.push(manifest.folder().join(".strongroom"));
        secret.extend(disk::cache("archives").ok().and_then(|archives| Some(archives.parent()?.to_owned())));
        secret.extend(strongroom_local::state_folder());
        secret.extend(
            ["STRONGROOM_OWNER_KEY", "STRONGROOM_BROKER_CONFIG"]
                .map(std::env::var_os)
                .into_iter()
                .flatten()
                .map(PathBuf::from),
        );
        let keys = Keys::near(&[&lent.folder, &resolved(manifest.folder())]);
        secret.extend(keys.private);
        let mut hidden = lent.holding(&secret, "which holds Strongroom's keys or state")?;
        // A folder such as `.kube` may be lent by name.
        let mut logins = leaks::credentials_in(&lent.folder, &self.secrets);
        logins.extend(leaks::credentials_in(manifest.folder(), &self.secrets));
        logins.retain(|path| !lent.folder.starts_with(resolved(path)));
        hidden.extend(lent.holding(&logins, "which holds logins")?);

        let mut frozen = BTreeSet::new();
        if lent.is_writable {
            let mut inputs = vec![manifest.path.clone(), lock::path_of(manifest)];
            inputs.extend(keys.public);
            inputs.extend(manifest.named.iter().cloned().chain(self.out.map(PathBuf::from)));
            frozen = lent.holding(&inputs, "which the build reads, so a tool could change the next build")?;
            manifest.volumes.values().try_for_each(|other| match &other.keeping {
                Keeping::Folder(other) => lent.check_no_link(other.path.as_ref()),
                Keeping::Session | Keeping::Lasting => Ok(()),
            })?;
        }
        // What lies in a hidden folder needs no more, and has a new name at each build if it is the build's own.
        let covering = hidden.clone();
        let is_covered =
            |path: &String| Path::new(path).ancestors().skip(1).any(|above| covering.iter().any(|it| above == it));
        hidden.retain(|path| !is_covered(path));
        frozen.retain(|path| !is_covered(path) && !hidden.contains(path));
        if hidden.len() + frozen.len() > MAX_GUARDED {
            return Err(format!(
                "it holds more than {MAX_GUARDED} of the project's own files; lend a folder inside it"
            ));
        }
        Ok(LocalFolder { path: text(&lent.folder)?, read_only: declared.read_only, hidden, frozen })
    }
}

struct Lent {
    folder: PathBuf,
    is_writable: bool,
}

impl Lent {
    /// Those of `paths` that lie in the folder, from there. The folder may not lie in any of them.
    fn holding(&self, paths: &[PathBuf], which: &str) -> Checked<BTreeSet<String>> {
        let mut held = BTreeSet::new();
        for written in paths {
            self.check_no_link(written)?;
            let path = resolved(written);
            if self.folder.starts_with(&path) {
                return Err(format!("`path` is or lies in {}, {which}; lend a folder outside it", path.display()));
            }
            held.extend(path.strip_prefix(&self.folder).ok().map(text).transpose()?);
        }
        Ok(held)
    }

    /// A link in the folder is a tool's to point elsewhere.
    fn check_no_link(&self, path: &Path) -> Checked<()> {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let is_inside = |link: &Path| link.parent().is_some_and(|parent| resolved(parent).starts_with(&self.folder));
        match path.ancestors().find(|step| self.is_writable && step.is_symlink() && is_inside(step)) {
            None => Ok(()),
            Some(link) => Err(format!(
                "the project reads through the link {}, which a tool could point elsewhere; name its target instead",
                link.display()
            )),
        }
    }
}

/// Without links, as far as it exists.
fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let found = path.ancestors().find_map(|known| {
        let rest = path.strip_prefix(known).ok()?;
        Some(known.canonicalize().ok()?.components().chain(rest.components()).collect())
    });
    found.unwrap_or(path)
}

fn text(path: &Path) -> Checked<String> {
    path.to_str().map(String::from).ok_or_else(|| format!("the path {} is not UTF-8; rename it", path.display()))
}
