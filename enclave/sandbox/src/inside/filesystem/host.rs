//! What a program with no `root` is shown of this machine.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::tree::{Folders, add};

const ENTRIES: [&str; 6] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"];
/// What `/usr` needs of `/etc`: the links into it, and settings that say nothing about the user.
const ETC_ENTRIES: [&str; 10] = [
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/mime.types",
    "/etc/os-release",
    "/etc/protocols",
    "/etc/services",
    "/etc/fonts",
    // Not all of Java's folder, where `management` may hold passwords.
    "/etc/java-*/*.cfg",
    "/etc/java-*/*.properties",
    "/etc/java-*/security",
];

/// All of `/usr` would take too long to search, so only these are looked at for lists of roots.
const JAVA_SECURITY: [&str; 2] = ["/usr/lib/jvm/*/lib/security", "/usr/lib/jvm/*/jre/lib/security"];
const PYTHON_PACKAGES: [&str; 3] =
    ["/usr/lib/python3*/*-packages", "/usr/lib64/python3*/*-packages", "/usr/local/lib/python3*/*-packages"];
/// Those of botocore, httplib2 and gRPC give way to a variable.
const IN_PYTHON_PACKAGES: [&str; 3] =
    ["certifi/cacert.pem", "pip/_vendor/certifi/cacert.pem", "stripe/data/ca-certificates.crt"];
const GEMS: [&str; 3] = ["/usr/share/rubygems-integration/*", "/usr/lib/ruby/gems/*", "/usr/local/lib/ruby/gems/*"];
const IN_GEMS: &str = "gems/stripe-*/lib/data/ca-certificates.crt";

pub(super) fn add_to(root: &Path) -> io::Result<()> {
    let entries = ENTRIES.map(|pattern| (pattern, Folders::Bound));
    for (pattern, folders) in entries.into_iter().chain(ETC_ENTRIES.map(|pattern| (pattern, Folders::Copied))) {
        for path in matching(pattern) {
            let target = root.join(path.strip_prefix("/").map_err(io::Error::other)?);
            target.parent().map_or(Ok(()), fs::create_dir_all)?;
            match add(&path, &target, folders) {
                Err(error) if folders == Folders::Copied && error.kind() == io::ErrorKind::PermissionDenied => {}
                added => added?,
            }
        }
    }
    Ok(())
}

/// The files under `/usr` that may be clients' own lists of roots.
pub(super) fn lists_of_roots() -> Vec<PathBuf> {
    let stores = JAVA_SECURITY.map(|folder| format!("{folder}/cacerts"));
    let python = PYTHON_PACKAGES.iter().flat_map(|folder| IN_PYTHON_PACKAGES.map(|file| format!("{folder}/{file}")));
    let gems = GEMS.map(|folder| format!("{folder}/{IN_GEMS}"));
    stores.into_iter().chain(python).chain(gems).flat_map(|pattern| matching(&pattern)).collect()
}

/// The paths that exist, even as a link to nothing. Each step of the pattern may have one `*`.
fn matching(pattern: &str) -> Vec<PathBuf> {
    let mut found = vec![PathBuf::from("/")];
    for step in pattern.split('/').skip(1) {
        let Some((start, end)) = step.split_once('*') else {
            found.iter_mut().for_each(|path| path.push(step));
            continue;
        };
        let fits = |name: &str| name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end));
        let entries = found.iter().filter_map(|folder| fs::read_dir(folder).ok()).flatten().flatten();
        found =
            entries.filter(|entry| entry.file_name().to_str().is_some_and(fits)).map(|entry| entry.path()).collect();
    }
    found.retain(|path| path.symlink_metadata().is_ok());
    found
}
