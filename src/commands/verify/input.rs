//! Reads evidence from files, with errors that name the option and the path.

use std::path::Path;

use strongroom_attestation::InputError;
use strongroom_local::files;
use strongroom_protocol::Failure;

/// The largest of the parsers' own limits.
const MAX_BYTES: usize = 4 << 20;

pub(super) fn read(path: &Path) -> Result<Vec<u8>, Failure> {
    files::read(path, MAX_BYTES)
}

pub(super) fn parse<T>(
    option: &str,
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, InputError>,
) -> Result<T, Failure> {
    parse(&read(path)?).map_err(|error| unusable(option, path, &error))
}

pub(super) fn unusable(option: &str, path: &Path, error: &InputError) -> Failure {
    Failure::usage(error.check().into(), format!("{option} {}: {error}", path.display()).trim_start())
}
