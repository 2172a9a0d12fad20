//! Remembers results by what they were made from, so that a build with nothing new reads no file's contents.

use std::fs::{File, Metadata};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;
use strongroom_protocol::{Digest, Failure};

use crate::disk;

/// Raise this when the same inputs come to give another archive.
const RECIPE_VERSION: u32 = 3;
/// File times are coarse, so a file that changed this recently could change again and keep its times.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const MAX_NOTE_BYTES: u64 = 16 << 20;

/// Everything that a result depends on.
pub(crate) struct Recipe {
    parts: Vec<u8>,
    settled: bool,
}

impl Recipe {
    pub(crate) fn new(inputs: impl Serialize) -> Self {
        let mut recipe = Self { parts: Vec::new(), settled: true };
        recipe.add((RECIPE_VERSION, inputs));
        recipe
    }

    pub(crate) fn add(&mut self, input: impl Serialize) {
        serde_json::to_writer(&mut self.parts, &input).expect("a recipe's inputs can be encoded");
    }

    /// Stands for a file's contents. The kernel moves the change time at each write, and no user can set it.
    pub(crate) fn add_file(&mut self, file: &Metadata) {
        self.add((
            file.dev(),
            file.ino(),
            file.len(),
            file.mtime(),
            file.mtime_nsec(),
            file.ctime(),
            file.ctime_nsec(),
        ));
        let changed = SystemTime::UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
        self.settled &= changed.elapsed().is_ok_and(|age| age > SETTLING_TIME);
    }

    /// What names the recipe, unless one of its files has yet to settle.
    pub(crate) fn key(&self) -> Option<Digest> {
        self.settled.then(|| Digest::of(&self.parts))
    }

    /// The remembered result if it is still `usable`, or else a new one from `make`.
    pub(crate) fn remember<T: Serialize + DeserializeOwned>(
        self,
        usable: impl Fn(&T) -> bool,
        make: impl FnOnce() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let Some(key) = self.key() else { return make() };
        let path = disk::cache("memo")?.join(key.to_string());
        let unwritable = |error| disk::unwritable(&path, error);
        let open = || File::options().read(true).append(true).create(true).open(&path);
        let opened = open().or_else(|_| {
            disk::discard(&path);
            open()
        });
        let mut note = opened.map_err(unwritable)?;
        // Another build that needs the same result waits for ours.
        note.lock().map_err(unwritable)?;
        if let Some(remembered) = read(&key, &note).filter(usable) {
            return Ok(remembered);
        }
        let made = make()?;
        let encoded = serde_json::to_vec(&made).expect("a result can be encoded");
        note.set_len(0)
            .and_then(|()| note.write_all(&[&checksum(&key, &encoded)[..], &encoded].concat()))
            .map_err(unwritable)?;
        Ok(made)
    }

    /// The remembered result, for a caller that makes the missing ones all at once.
    pub(crate) fn recall<T: DeserializeOwned>(&self) -> Option<T> {
        let key = self.key()?;
        read(&key, &File::open(disk::cache("memo").ok()?.join(key.to_string())).ok()?)
    }
}

/// A note is a checksum and then the result, so that damage cannot pass for another result.
fn read<T: DeserializeOwned>(key: &Digest, note: &File) -> Option<T> {
    let written = disk::read_all(note, MAX_NOTE_BYTES).ok()?;
    let (_, encoded) = written.split_first_chunk().filter(|(stated, encoded)| **stated == checksum(key, encoded))?;
    serde_json::from_slice(encoded).ok()
}

fn checksum(key: &Digest, encoded: &[u8]) -> [u8; 32] {
    Digest::of_parts([&key.0[..], encoded]).0
}

pub(crate) fn file_digest(path: &Path) -> Result<Digest, Failure> {
    let unreadable = |error| disk::unreadable(path, error);
    let file = File::open(path).map_err(unreadable)?;
    let mut recipe = Recipe::new("file");
    recipe.add_file(&file.metadata().map_err(unreadable)?);
    recipe.remember(|_| true, || Digest::of_reader(file).map_err(unreadable))
}
