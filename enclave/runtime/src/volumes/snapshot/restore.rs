//! Makes a stored tree again, in an empty volume that no sandbox has seen.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Timespec, Timestamps};
use tokio::runtime::Handle;

use super::index::{Index, Kind};
use super::stock::{BLOCKS_AT_ONCE, Place, Stock};
use crate::sealed::{BlockId, Store};

const WRITING: OFlags = OFlags::WRONLY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// An entry's number, an offset in that file, and the piece that belongs there.
type Use = (usize, u64, Place);

pub(super) fn run(top: BorrowedFd<'_>, index: &Index, store: &Arc<Store>, stock: &mut Stock) -> io::Result<()> {
    let mut uses = BTreeMap::<BlockId, Vec<Use>>::from_iter(index.blocks.keys().map(|id| (*id, Vec::new())));
    for (number, entry) in index.entries.iter().enumerate() {
        create(top, index, number)?;
        entry
            .pieces
            .iter()
            .for_each(|(offset, place)| uses.entry(place.block()).or_default().push((number, *offset, *place)));
    }
    let mut unread = uses.into_iter().map(|(id, uses)| {
        let (store, known) = (store.clone(), index.blocks.get(&id).cloned());
        let read = async move { if let Some(block) = known { Ok(block) } else { store.blocks().read(id).await } };
        (id, uses, tokio::spawn(read))
    });
    let mut reading = VecDeque::from_iter(unread.by_ref().take(BLOCKS_AT_ONCE));
    while let Some((id, uses, read)) = reading.pop_front() {
        let block = Handle::current().block_on(read)?.map_err(io::Error::other)?;
        reading.extend(unread.next());
        fill(top, index, &block, &uses)?;
        let parts = index.parts.iter().copied().filter(|part| part.block() == id);
        let places = HashSet::from_iter(uses.iter().map(|(.., place)| *place).chain(parts));
        stock.recall(id, &block, places).map_err(io::Error::other)?;
    }
    // A folder comes last, as its mode may shut us out.
    (0..index.entries.len()).rev().try_for_each(|number| finish(top, index, number))
}

fn create(top: BorrowedFd<'_>, index: &Index, number: usize) -> rustix::io::Result<()> {
    let path = index.path(number);
    match &index.entries[number].head.kind {
        Kind::Folder => rustix::fs::mkdirat(top, path, Mode::RWXU),
        Kind::File(size) => rustix::fs::ftruncate(
            rustix::fs::openat(top, path, WRITING | OFlags::CREATE | OFlags::EXCL, Mode::RWXU)?,
            *size,
        ),
        Kind::Link(target) => rustix::fs::symlinkat(&target[..], top, path),
        Kind::Pipe => rustix::fs::mknodat(top, path, FileType::Fifo, Mode::RWXU, 0),
        Kind::Same(first) => rustix::fs::linkat(top, index.path(*first), top, path, AtFlags::empty()),
    }
}

fn fill(top: BorrowedFd<'_>, index: &Index, block: &[u8], uses: &[Use]) -> io::Result<()> {
    uses.chunk_by(|one, next| one.0 == next.0).try_for_each(|of_one_file| {
        let file = File::from(rustix::fs::openat(top, index.path(of_one_file[0].0), WRITING, Mode::empty())?);
        of_one_file.iter().try_for_each(|(_, offset, place)| {
            file.write_all_at(place.within(block).map_err(io::Error::other)?, *offset)
        })
    })
}

fn finish(top: BorrowedFd<'_>, index: &Index, number: usize) -> io::Result<()> {
    let (head, path) = (&index.entries[number].head, index.path(number));
    let time = Timespec { tv_sec: head.time.0, tv_nsec: head.time.1.into() };
    rustix::fs::utimensat(
        top,
        &path,
        &Timestamps { last_access: time, last_modification: time },
        AtFlags::SYMLINK_NOFOLLOW,
    )?;
    if !matches!(head.kind, Kind::Link(_) | Kind::Same(_)) {
        rustix::fs::chmodat(top, &path, Mode::from_raw_mode(head.mode), AtFlags::empty())?;
    }
    Ok(())
}
