//! Reading exports and archives.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use strongroom_broker::audit::{LogError, Verifier};
use strongroom_client::owner::log::Archive;
use strongroom_local::files;
use strongroom_protocol::{Check, Digest, Failure};

const MAX_LINE_BYTES: u64 = 64 << 20;
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

/// Puts a folder's archives, oldest first, in the place of each folder.
pub(crate) fn expand(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Failure> {
    let mut all = Vec::new();
    for path in paths {
        all.extend(if path.is_dir() { archives_in(path)? } else { vec![path.clone()] });
    }
    Ok(all)
}

pub(super) fn archives_in(folder: &Path) -> Result<Vec<PathBuf>, Failure> {
    let listed = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = listed.map_err(|error| files::unreadable(folder, error))?;
    paths.retain(|path| named_range(path).is_some());
    paths.sort();
    Ok(paths)
}

/// The first and the last entry that an archive's name claims.
pub(super) fn named_range(path: &Path) -> Option<(u64, u64)> {
    let (first, last) = path.file_name()?.to_str()?.strip_suffix(Archive::ENDING)?.split_once('-')?;
    Some((first.parse().ok()?, last.parse().ok()?))
}

/// Gives `take` the lines of an export or an archive, without blank space around them.
pub(crate) fn each_line<E: From<Failure>>(path: &Path, mut take: impl FnMut(&str) -> Result<(), E>) -> Result<(), E> {
    let unreadable = |error: io::Error| files::unreadable(path, error);
    let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
    let is_compressed = file.fill_buf().map_err(unreadable)?.starts_with(&ZSTD_MAGIC) || named_range(path).is_some();
    let mut lines: Box<dyn BufRead> = match is_compressed {
        true => Box::new(BufReader::new(zstd::Decoder::with_buffer(file).map_err(unreadable)?)),
        false => Box::new(file),
    };
    let failed = |error| if is_compressed { damaged(path, error) } else { unreadable(error) };
    let mut line = String::new();
    while lines.by_ref().take(MAX_LINE_BYTES).read_line(&mut line).map_err(failed)? > 0 {
        match line.trim_start_matches('\u{feff}').trim_ascii() {
            "" => {}
            entry => take(entry)?,
        }
        line.clear();
    }
    Ok(())
}

pub(super) fn damaged(path: &Path, cause: impl ToString) -> Failure {
    let (path, cause) = (path.display(), cause.to_string());
    Failure::refused(Check::Archive, format!("the archive {path} is damaged: {cause}; use another copy of it"))
}

pub(super) fn digest_of(path: &Path) -> Result<Digest, Failure> {
    File::open(path).and_then(Digest::of_reader).map_err(|error| files::unreadable(path, error))
}

/// For the first line after an archive, which must go on from that archive's last.
pub(super) fn does_not_continue(what: impl ToString, error: LogError) -> Failure {
    let cause = match error {
        LogError::Order { expected, found } if expected < found => {
            format!("entries {expected} to {} are not before it; give every archive, oldest first", found - 1)
        }
        LogError::Order { found, .. } => format!("it goes back to entry {found}; give each archive once, oldest first"),
        LogError::Edited(entry) => {
            format!("it has another entry {entry} before it; one was changed, or the store was restored in between")
        }
        other => return other.into(),
    };
    Failure::refused(Check::Archive, format!("{} does not continue the archives: {cause}", what.to_string()))
}

/// Has `verifier` follow one archive, and gives `take` each entry with its number. Returns the first and last numbers.
pub(super) fn follow_archive<E: From<Failure>>(
    path: &Path,
    verifier: &mut Verifier,
    mut take: impl FnMut(u64, &str) -> Result<(), E>,
) -> Result<(u64, u64), E> {
    let mut first = None;
    each_line(path, |line| {
        verifier.take(line).map_err(|error| match error {
            LogError::Order { .. } | LogError::Edited(_) if first.is_none() => does_not_continue(path.display(), error),
            LogError::Order { .. } | LogError::Edited(_) | LogError::Malformed(_) => damaged(path, error),
            other => other.into(),
        })?;
        let (sequence, _) = verifier.end();
        first.get_or_insert(sequence);
        take(sequence, line)
    })?;
    let (first, last) = (first.ok_or_else(|| damaged(path, "it has no entries"))?, verifier.end().0);
    match named_range(path) {
        Some(named) if named != (first, last) => Err(damaged(path, format!("it has entries {first} to {last}")).into()),
        _ => Ok((first, last)),
    }
}
