//! What one of our own tar archives holds.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use serde::Serialize;
use strongroom_protocol::{Digest, bundles};
use tar::EntryType;

use crate::archive::MAX_BYTES;
use crate::archive::tree::refusal;

/// As in Linux.
const MAX_NAME_BYTES: usize = 255;
/// The most that the reader of layers takes.
const MAX_TARGET_BYTES: usize = 255;
/// A file is compressed again for each of its hard links.
const MAX_BYTES_WITH_LINKS: u64 = 4 * MAX_BYTES;

#[derive(Default)]
pub(super) struct Listing {
    /// A folder sorts just before what it holds.
    pub(super) entries: BTreeMap<PathBuf, Item>,
    /// See [`strongroom_protocol::deployment::Layered::bundles`].
    pub(super) bundles: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub(super) enum Item {
    Folder,
    File(Contents),
    Link(OsString),
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Contents {
    pub(super) digest: Digest,
    pub(super) size: u64,
    pub(super) executable: bool,
    /// Where they lie in the archive.
    #[serde(skip)]
    pub(super) start: u64,
}

impl Listing {
    pub(super) fn of(archive: &File) -> io::Result<Self> {
        let (mut this, mut total) = (Self::default(), 0);
        for entry in tar::Archive::new(archive).entries_with_seek()? {
            let entry = entry?;
            // Collecting drops a folder's last slash.
            let path = PathBuf::from_iter(entry.path()?.components());
            if path.file_name().is_none_or(|name| name.len() > MAX_NAME_BYTES) {
                return Err(refusal(&path, "has a name that is too long for Linux"));
            }
            let target = entry.link_name()?.unwrap_or_default().into_owned();
            let item = match entry.header().entry_type() {
                EntryType::Directory => Item::Folder,
                EntryType::Symlink if target.as_os_str().len() > MAX_TARGET_BYTES => {
                    let fault = format!("is a link whose target passes {MAX_TARGET_BYTES} bytes; shorten or remove it");
                    return Err(refusal(&path, &fault));
                }
                EntryType::Symlink => Item::Link(target.into()),
                EntryType::Link => {
                    this.entries.get(&target).cloned().ok_or_else(|| refusal(&path, "is a link to nothing"))?
                }
                _ => {
                    let (start, size) = (entry.raw_file_position(), entry.size());
                    let executable = entry.header().mode()? & 0o100 != 0;
                    Item::File(Contents { digest: Digest::of_reader(entry)?, size, executable, start })
                }
            };
            total += if let Item::File(contents) = &item { contents.size } else { 0 };
            if total > MAX_BYTES_WITH_LINKS {
                let limit = MAX_BYTES_WITH_LINKS >> 30;
                return Err(io::Error::other(format!(
                    "with their hard links, the files pass the limit of {limit} GiB"
                )));
            }
            let is_bundle = match &item {
                Item::Folder => false,
                _ if bundles::is_java_store(&path) => true,
                Item::File(contents) if bundles::may_be_pem(&path, || contents.size) => {
                    let bytes = crate::disk::read_all(contents.in_archive(archive), contents.size)?;
                    bundles::is_pem(&path, &String::from_utf8_lossy(&bytes))
                }
                _ => false,
            };
            this.bundles.extend(path.to_str().filter(|_| is_bundle).map(String::from));
            // A root keeps a licence even where it drops the folders above it.
            for folder in path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty()) {
                if this.entries.contains_key(folder) {
                    break;
                }
                this.entries.insert(folder.into(), Item::Folder);
            }
            this.entries.insert(path, item);
        }
        Ok(this)
    }
}

impl Contents {
    /// Any number can be read at once.
    pub(super) fn in_archive(self, archive: &File) -> impl Read {
        ReadFrom { file: archive, position: self.start }.take(self.size)
    }
}

struct ReadFrom<'a> {
    file: &'a File,
    position: u64,
}

impl Read for ReadFrom<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.position).inspect(|read| self.position += *read as u64)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Seek;

    use super::*;

    /// Each entry is a kind, a path and, for a link, its target.
    fn listing(entries: &[(EntryType, &str, &str)]) -> io::Result<Listing> {
        let mut archive = tar::Builder::new(tempfile::tempfile()?);
        for &(kind, path, target) in entries {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(kind);
            header.set_mode(0o755);
            header.set_size(if kind.is_file() { 4 } else { 0 });
            match kind {
                EntryType::Regular => archive.append_data(&mut header, path, &b"text"[..])?,
                _ => archive.append_link(&mut header, path, target)?,
            }
        }
        let mut file = archive.into_inner()?;
        file.rewind().and_then(|()| Listing::of(&file))
    }

    #[test]
    fn missing_folders_are_made_and_a_hard_link_is_its_file() {
        let Listing { entries, .. } =
            listing(&[(EntryType::Regular, "a/b/file", ""), (EntryType::Link, "link", "a/b/file")]).unwrap();
        let [a, b, file, link] = ["a", "a/b", "a/b/file", "link"].map(|path| &entries[&PathBuf::from(path)]);
        assert!(matches!((a, b), (Item::Folder, Item::Folder)) && entries.len() == 4);
        let is_text = |item: &Item| matches!(item, Item::File(file) if file.digest == Digest::of(b"text"));
        assert!(is_text(file) && is_text(link));
    }

    #[test]
    fn a_name_or_a_target_over_its_limit_is_refused() {
        let link = |name, target| listing(&[(EntryType::Symlink, &"n".repeat(name), &"t".repeat(target))]).map(drop);
        link(MAX_NAME_BYTES, MAX_TARGET_BYTES).unwrap();
        assert!(link(MAX_NAME_BYTES + 1, 1).unwrap_err().to_string().contains("a name that is too long"));
        assert!(link(1, MAX_TARGET_BYTES + 1).unwrap_err().to_string().contains("whose target passes 255 bytes"));
    }
}
