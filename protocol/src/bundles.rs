//! Tells which of a tool's files are lists of trusted roots, and so must get the gateway's authority.

use std::path::Path;

/// A file with one of these names is a list of roots, however short.
const NAMES: [&str; 6] =
    ["cacert.pem", "cacerts.pem", "cacerts.txt", "ca-bundle.crt", "ca-certificates.crt", "roots.pem"];
/// Any other `.pem` or `.crt` is one if it is longer than a chain would be.
const MIN_ROOTS: usize = 10;
const MAX_BYTES: u64 = 4 << 20;

/// Whatever has this name is replaced, even a link.
pub fn is_java_store(path: &Path) -> bool {
    ["security/cacerts", "security/jssecacerts", "java/cacerts"].iter().any(|end| path.ends_with(end))
}

/// Whether a file is worth reading for [`is_pem`].
pub fn may_be_pem(path: &Path, size: impl FnOnce() -> u64) -> bool {
    (has_known_name(path) || path.extension().is_some_and(|extension| extension == "pem" || extension == "crt"))
        && size() <= MAX_BYTES
}

pub fn is_pem(path: &Path, text: &str) -> bool {
    let enough = if has_known_name(path) { 1 } else { MIN_ROOTS };
    text.matches("CERTIFICATE-----").count() >= 2 * enough && !text.contains("PRIVATE KEY-----")
}

fn has_known_name(path: &Path) -> bool {
    path.file_name().is_some_and(|name| NAMES.iter().any(|known| name == *known))
}
