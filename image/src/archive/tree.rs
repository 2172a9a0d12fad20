//! A file system under construction. Its names never reach this machine's file system, so no entry of a stranger's
//! archive can touch a file outside it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use tar::{EntryType, Header};

pub(crate) const MAX_ENTRIES: usize = 500_000;
pub(crate) const MAX_BYTES: u64 = 8 << 30;
const MAX_PATH_BYTES: usize = 4000;
/// As in Linux.
const MAX_LINKS_FOLLOWED: usize = 40;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    Folder,
    File(Contents),
    Link(PathBuf),
}

/// Where a file's bytes lie in the tree's spool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Contents {
    start: u64,
    size: u64,
    executable: bool,
}

pub(crate) struct Tree {
    /// By path from the root, with no link among its folders. A folder sorts just before what it holds.
    entries: BTreeMap<PathBuf, Entry>,
    spool: File,
    spooled: u64,
}

impl Tree {
    pub(crate) fn new() -> io::Result<Self> {
        let spool = tempfile::tempfile_in(crate::disk::cache("archives").map_err(io::Error::other)?)?;
        Ok(Self { entries: BTreeMap::new(), spool, spooled: 0 })
    }

    /// Owners, times and all of the mode but "executable" are dropped: they vary with who made the file, and how.
    pub(crate) fn add_file(&mut self, path: &Path, executable: bool, contents: impl Read) -> io::Result<()> {
        let start = self.spool.seek(SeekFrom::Start(self.spooled))?;
        let size = io::copy(&mut contents.take(MAX_BYTES + 1 - start), &mut self.spool)?;
        self.spooled += size;
        if self.spooled > MAX_BYTES {
            return Err(io::Error::other(format!("the files come to more than the limit of {} GiB", MAX_BYTES >> 30)));
        }
        self.add(path, Entry::File(Contents { start, size, executable }))
    }

    /// Replaces what is there, unless both are folders. Missing folders on the way are made.
    pub(crate) fn add(&mut self, path: &Path, entry: Entry) -> io::Result<()> {
        let path = self.locate(path)?;
        if path.as_os_str().is_empty() {
            return if entry == Entry::Folder { Ok(()) } else { Err(refusal(&path, "would replace the root")) };
        }
        for folder in path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty()) {
            match self.entries.get(folder) {
                Some(Entry::Folder) => break,
                Some(_) => return Err(refusal(&path, "lies under a file")),
                None => self.entries.insert(folder.into(), Entry::Folder),
            };
        }
        if entry != Entry::Folder {
            self.remove_under(&path, |_| true);
        }
        self.entries.insert(path, entry);
        if self.entries.len() > MAX_ENTRIES {
            return Err(io::Error::other(format!("there are more files than the limit of {MAX_ENTRIES}")));
        }
        Ok(())
    }

    pub(crate) fn make_executable(&mut self, path: &Path) -> io::Result<()> {
        let reached = self.follow(path)?;
        if let Some(Entry::File(contents)) = self.entries.get_mut(&reached) {
            contents.executable = true;
        }
        Ok(())
    }

    /// Removes those of a located path and all beneath it that are `doomed`.
    pub(crate) fn remove_under(&mut self, located: &Path, doomed: impl Fn(&Path) -> bool) {
        let under = self.entries.range(located.to_owned()..).map(|(path, _)| path);
        let under = under.take_while(|path| path.starts_with(located)).filter(|path| doomed(path));
        for path in under.cloned().collect::<Vec<_>>() {
            self.entries.remove(&path);
        }
    }

    /// Removes each entry that is `doomed`, given its path and whether it is a folder, with all beneath it.
    pub(crate) fn leave_out(&mut self, doomed: impl Fn(&Path, bool) -> bool) {
        let found = self.entries.iter().filter(|(path, entry)| doomed(path, **entry == Entry::Folder));
        for path in Vec::from_iter(found.map(|(path, _)| path.clone())) {
            self.remove_under(&path, |_| true);
        }
    }

    /// Where an entry of this name belongs. Links among its folders are followed as they would be under `chroot`.
    pub(crate) fn locate(&self, path: &Path) -> io::Result<PathBuf> {
        if path.components().any(|component| component == Component::ParentDir) {
            return Err(refusal(path, "has `..` in its name, which could leave the root"));
        }
        let Some((folder, name)) = path.parent().zip(path.file_name()) else { return Ok(PathBuf::new()) };
        let located = self.follow(folder)?.join(name);
        if located.as_os_str().len() > MAX_PATH_BYTES || located.as_os_str().as_bytes().contains(&0) {
            return Err(refusal(path, "has a name that is too long or holds a NUL"));
        }
        Ok(located)
    }

    /// Follows every link, the last included. None leads above the root.
    pub(crate) fn follow(&self, path: &Path) -> io::Result<PathBuf> {
        let backwards = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let (mut reached, mut pending, mut followed) = (PathBuf::new(), backwards(path), 0);
        while let Some(step) = pending.pop() {
            match step.as_bytes() {
                b"/" => reached.clear(),
                b"." => {}
                b".." => _ = reached.pop(),
                _ => {
                    reached.push(step);
                    let Some(Entry::Link(target)) = self.entries.get(&reached) else { continue };
                    followed += 1;
                    if followed > MAX_LINKS_FOLLOWED {
                        return Err(refusal(path, "leads through a loop of links"));
                    }
                    reached.pop();
                    pending.extend(backwards(target));
                }
            }
        }
        Ok(reached)
    }

    /// What stands at this path, without following a last link.
    pub(crate) fn entry(&self, path: &Path) -> io::Result<Option<&Entry>> {
        Ok(self.entries.get(&self.locate(path)?))
    }

    /// Whether the path leads to a file or a folder.
    pub(crate) fn contains(&self, path: &Path) -> bool {
        self.follow(path).is_ok_and(|reached| self.entries.contains_key(&reached))
    }

    /// The names of what a folder holds.
    pub(crate) fn names_in(&self, folder: &Path) -> Vec<OsString> {
        let Ok(folder) = self.follow(folder) else { return Vec::new() };
        let under = self.entries.range(folder.clone()..).map(|(path, _)| path);
        let inside = under.take_while(|path| path.starts_with(&folder)).filter(|path| path.parent() == Some(&folder));
        inside.filter_map(|path| Some(path.file_name()?.into())).collect()
    }

    /// What a folder holds, as a tree of its own, unless that is nothing.
    pub(crate) fn into_folder(mut self, folder: &Path) -> io::Result<Option<Self>> {
        let folder = self.follow(folder)?;
        self.entries.remove(&folder);
        let inside = |(path, entry): (PathBuf, Entry)| Some((path.strip_prefix(&folder).ok()?.into(), entry));
        self.entries = std::mem::take(&mut self.entries).into_iter().filter_map(inside).collect();
        Ok(Some(self).filter(|tree| !tree.entries.is_empty()))
    }

    /// Gives a file other contents, and keeps its mode.
    pub(crate) fn rewrite(&mut self, path: &Path, contents: impl Read) -> io::Result<()> {
        let executable = matches!(self.entry(path)?, Some(Entry::File(Contents { executable: true, .. })));
        self.add_file(path, executable, contents)
    }

    /// One file can be read at a time.
    pub(crate) fn read<'a>(&'a self, path: &Path) -> io::Result<impl Read + use<'a>> {
        match self.entries.get(&self.follow(path)?) {
            Some(Entry::File(contents)) => self.open(*contents),
            _ => Err(refusal(path, "is missing")),
        }
    }

    fn open(&self, contents: Contents) -> io::Result<impl Read + '_> {
        (&self.spool).seek(SeekFrom::Start(contents.start))?;
        Ok((&self.spool).take(contents.size))
    }

    pub(crate) fn write_tar(&self, writer: impl Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(writer);
        let mut first_names = BTreeMap::new();
        for (path, entry) in &self.entries {
            match entry {
                Entry::Folder => archive.append_data(&mut header(EntryType::Directory, 0o755, 0), path, io::empty())?,
                Entry::Link(target) => archive.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)?,
                Entry::File(contents) => {
                    let mode = if contents.executable { 0o755 } else { 0o644 };
                    let first = *first_names.entry((contents.start, contents.size, mode)).or_insert(path);
                    if first == path || contents.size == 0 {
                        let mut header = header(EntryType::Regular, mode, contents.size);
                        archive.append_data(&mut header, path, self.open(*contents)?)?;
                    } else {
                        archive.append_link(&mut header(EntryType::Link, mode, 0), path, first)?;
                    }
                }
            }
        }
        archive.finish()
    }
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

pub(super) fn refusal(path: &Path, fault: &str) -> io::Error {
    let name: String = path.to_string_lossy().chars().take(200).collect();
    io::Error::new(io::ErrorKind::InvalidData, format!("the entry `{name}` {fault}"))
}
