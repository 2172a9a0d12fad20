//! Reading and writing the user's files, with limits and with errors that name the path.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::de::DeserializeOwned;
use strongroom_protocol::{Check, Failure, PublicKey, SigningKey, from_versioned_json};
use zeroize::Zeroizing;

const MAX_KEY_BYTES: usize = 16 << 10;
const MAX_JSON_BYTES: usize = 16 << 20;

/// Reads no more than `limit` bytes, so that a huge file or a device is refused at once.
pub fn read_all(reader: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!("it is larger than the limit of {limit} bytes")));
    }
    Ok(bytes)
}

pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

pub fn unreadable(path: &Path, cause: impl ToString) -> Failure {
    Failure::usage(Check::Input, format!("cannot read {}: {}", path.display(), cause.to_string()))
}

pub fn unwritable(path: &Path, cause: impl ToString) -> Failure {
    Failure::unavailable(Check::OutputFile, format!("cannot write {}: {}", path.display(), cause.to_string()))
}

pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>, Failure> {
    File::open(path).and_then(|file| read_all(file, limit as u64)).map_err(|error| unreadable(path, error))
}

pub fn read_versioned<T: DeserializeOwned>(path: &Path, version: u32) -> Result<T, Failure> {
    from_versioned_json(&read(path, MAX_JSON_BYTES)?, version).map_err(|error| unreadable(path, error))
}

/// Looks at `version` first, so that a newer file is named as such.
pub fn read_versioned_toml<T: DeserializeOwned>(path: &Path, version: u32) -> Result<T, Failure> {
    let text = String::from_utf8(read(path, MAX_JSON_BYTES)?).map_err(|_| unreadable(path, "save it as UTF-8"))?;
    // The parser's own rendering quotes the line, which may hold a password.
    let located = |error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        unreadable(path, format!("line {}: {}", 1 + before.matches('\n').count(), error.message()))
    };
    match text.parse::<toml::Table>().map_err(located)?.get("version").and_then(toml::Value::as_integer) {
        Some(found) if found == i64::from(version) => toml::from_str(&text).map_err(located),
        _ => Err(unreadable(path, format!("this release reads files with `version = {version}`"))),
    }
}

/// `given` is a key as `ed25519:…`, or a path from `folder`.
pub fn public_key_at(given: &str, folder: &Path) -> Result<PublicKey, Failure> {
    match given.starts_with("ed25519:") {
        true => given.parse().map_err(|error| Failure::usage(Check::Input, format!("{given} is {error}"))),
        false => read_public_key(&folder.join(given)),
    }
}

pub fn read_signing_key(path: &Path) -> Result<SigningKey, Failure> {
    SigningKey::from_file_bytes(&Zeroizing::new(read(path, MAX_KEY_BYTES)?)).map_err(|error| unreadable(path, error))
}

pub fn read_public_key(path: &Path) -> Result<PublicKey, Failure> {
    PublicKey::from_file_bytes(&read(path, MAX_KEY_BYTES)?).map_err(|error| unreadable(path, error))
}

/// Replaces the file in one step, so that no reader and no crash sees half of it.
pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> Result<(), Failure> {
    let replaced = staged(path, bytes, mode).and_then(|file| Ok(file.persist(path)?));
    replaced.map(drop).map_err(|error| unwritable(path, error))
}

/// Makes the file in one step. Returns false, and changes nothing, if it exists.
pub fn create(path: &Path, bytes: &[u8], mode: u32) -> Result<bool, Failure> {
    match staged(path, bytes, mode).and_then(|file| Ok(file.persist_noclobber(path)?)) {
        Ok(_) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(error) => Err(unwritable(path, error)),
    }
}

/// As [`create`], for a file that only its owner may read and that git must not take.
pub fn create_private(path: &Path, bytes: &[u8]) -> Result<bool, Failure> {
    keep_out_of_git(path)?;
    create(path, bytes, 0o600)
}

/// Lists the file in the `.gitignore` beside it. The folder need not be in a repository yet.
pub fn keep_out_of_git(path: &Path) -> Result<(), Failure> {
    let name = path.file_name().ok_or_else(|| unwritable(path, "it names no file"))?;
    ignore_in(folder_of(path), Path::new(name))
}

/// Lists a path from `folder` in that folder's `.gitignore`, unless it is there.
pub fn ignore_in(folder: &Path, relative: &Path) -> Result<(), Failure> {
    let (list, pattern) = (folder.join(".gitignore"), git_pattern(relative));
    let append = || {
        std::fs::create_dir_all(folder)?;
        let present = match File::open(&list) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            opened => read_all(opened?, MAX_JSON_BYTES as u64)?,
        };
        let mut lines = without_bom(&present).split(|byte| *byte == b'\n');
        if lines.any(|line| line.strip_suffix(b"\r").unwrap_or(line) == pattern) {
            return Ok(());
        }
        let break_first: &[u8] = if present.is_empty() || present.ends_with(b"\n") { b"" } else { b"\n" };
        File::options().append(true).create(true).open(&list)?.write_all(&[break_first, &pattern, b"\n"].concat())
    };
    append().map_err(|error| unwritable(&list, error))
}

/// The line that matches this path, as gitignore(5) reads it.
fn git_pattern(relative: &Path) -> Vec<u8> {
    let mut pattern = vec![b'/'];
    for byte in relative.as_os_str().as_bytes() {
        match byte {
            b'\\' | b'*' | b'?' | b'[' | b' ' => pattern.extend([b'\\', *byte]),
            b'\n' | b'\r' => pattern.push(b'?'),
            _ => pattern.push(*byte),
        }
    }
    pattern
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn staged(path: &Path, bytes: &[u8], mode: u32) -> io::Result<tempfile::NamedTempFile> {
    let folder = folder_of(path);
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file)
}
