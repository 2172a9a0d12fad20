//! Reads a volume's tree, and adds to the stock the pieces that it lacks.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{FileType, SeekFrom, Stat};
use rustix::io::Errno;
use strongroom_protocol::deployment::{PAGE_BYTES, Volume};
use strongroom_protocol::{Check, Failure};

use super::index::{Entry, Head, Kind};
use super::stock::{Fingerprint, Fingerprints, PIECE_BYTES, Stock};
use super::untouched::{Content, Untouched};
use crate::volumes::walk::{self, Found, Locked, MAX_DEPTH, MAX_PATH_BYTES, Next, Unlocked};

/// A tree that changes while it is read is read again, this often in all. A server may never stop writing.
const PASSES: usize = 4;
/// A file with this many pieces is compared on several threads.
const MANY_PIECES: usize = 32;
const MAX_THREADS: usize = 4;
/// tmpfs keeps a shorter link in its inode.
const LONG_LINK_BYTES: usize = 128;
/// For each file that the volume may hold. Links are held in the index too, which the volume's room must cover.
const LINK_BYTES: u64 = 128;

/// A piece's offset and length.
type Span = (u64, usize);

pub(super) fn run(
    top: BorrowedFd<'_>,
    declared: &Volume,
    stock: &mut Stock,
    untouched: &mut Untouched,
) -> io::Result<Vec<Entry<Fingerprint>>> {
    let mut best = Err(io::ErrorKind::Other.into());
    for _ in 0..PASSES {
        untouched.refresh();
        // What would not fit again must not be stored. Only a tree that changes can seem to hold that much.
        let (pages, files) = (declared.size / PAGE_BYTES + 1, declared.max_files() + 1);
        let (entries, named, buffer) = Default::default();
        let mut scan = Scan { stock, untouched, entries, named, pages, link_bytes: files * LINK_BYTES, buffer };
        let mut look = || {
            let before = outline(top, files, &mut |found| scan.visit(found))?;
            io::Result::Ok(before == outline(top, files, &mut |_| Ok(()))?)
        };
        match look() {
            Ok(true) => return Ok(scan.entries),
            Ok(false) => best = Ok(scan.entries),
            Err(error) if Errno::from_io_error(&error).is_some() => best = best.or(Err(error)),
            Err(error) => return Err(error),
        }
    }
    best
}

/// Visits the tree, and returns a sum of how it looked.
fn outline(
    top: BorrowedFd<'_>,
    mut files: u64,
    visit: &mut dyn FnMut(&Found<'_>) -> io::Result<()>,
) -> io::Result<u64> {
    let mut sum = DefaultHasher::new();
    walk::walk(top, Locked::Open, &mut |found| {
        let Stat { st_ino, st_mode, st_size, st_mtime, st_mtime_nsec, .. } = found.stat;
        (found.depth, found.name, st_ino, st_mode, st_size, st_mtime, st_mtime_nsec).hash(&mut sum);
        files = files.checked_sub(1).ok_or(Errno::NOSPC)?;
        visit(found).map(|()| Next::Enter)
    })?;
    Ok(sum.finish())
}

fn not_stored(limit: &str) -> io::Error {
    let message =
        format!("a lasting volume keeps up to {limit}, so it has gone back to what was stored before this call");
    io::Error::other(Failure::tool(Check::VolumePath, message))
}

struct Scan<'a> {
    stock: &'a mut Stock,
    untouched: &'a mut Untouched,
    entries: Vec<Entry<Fingerprint>>,
    /// The first entry of each file that has several names, by inode.
    named: HashMap<u64, usize>,
    /// How many more the volume has room for.
    pages: u64,
    link_bytes: u64,
    buffer: Vec<u8>,
}

impl Scan<'_> {
    fn visit(&mut self, found: &Found<'_>) -> io::Result<()> {
        if found.is_too_deep() {
            return Err(not_stored(&format!("{MAX_DEPTH} folders or {MAX_PATH_BYTES} bytes in a path")));
        }
        let (stat, mut pieces) = (&found.stat, Vec::new());
        let kind = match found.kind() {
            FileType::Directory => Kind::Folder,
            FileType::Fifo => Kind::Pipe,
            _ if self.named.contains_key(&stat.st_ino) => Kind::Same(self.named[&stat.st_ino]),
            FileType::Symlink => {
                let target = rustix::fs::readlinkat(found.folder, found.name, Vec::new())?.into_bytes();
                self.take_pages((target.len() >= LONG_LINK_BYTES).into())?;
                let too_many =
                    || not_stored(&format!("{LINK_BYTES} bytes of symbolic links for each file that it may hold"));
                self.link_bytes = self.link_bytes.checked_sub(target.len() as u64).ok_or_else(too_many)?;
                Kind::Link(target.into())
            }
            FileType::RegularFile => {
                let Some((size, its_pieces)) = self.content(found)? else { return Ok(()) };
                pieces = its_pieces;
                Kind::File(size)
            }
            // A socket means nothing without the process that listens on it.
            _ => return Ok(()),
        };
        if matches!(kind, Kind::File(_) | Kind::Link(_)) && stat.st_nlink > 1 {
            self.named.insert(stat.st_ino, self.entries.len());
        }
        let (name, time) = (found.name.to_bytes().into(), (stat.st_mtime, stat.st_mtime_nsec as u32));
        self.entries
            .push(Entry { head: Head { depth: found.depth, name, mode: stat.st_mode & 0o7777, time, kind }, pieces });
        Ok(())
    }

    fn take_pages(&mut self, pages: u64) -> io::Result<()> {
        self.pages = self.pages.checked_sub(pages).ok_or(Errno::NOSPC)?;
        Ok(())
    }

    /// `None` if the file has gone meanwhile.
    fn content(&mut self, found: &Found<'_>) -> io::Result<Option<Content>> {
        let known = self.untouched.content(found.stat.st_ino);
        if let Some(content) =
            known.filter(|(_, pieces)| pieces.iter().all(|(_, piece)| self.stock.has(*piece))).cloned()
        {
            self.take_pages(content.1.iter().map(|(_, piece)| self.stock.length(*piece).div_ceil(PAGE_BYTES)).sum())?;
            return Ok(Some(content));
        }
        let Some((handle, _)) = walk::pin(found.folder, found.name, FileType::RegularFile)? else { return Ok(None) };
        let unlocked = Unlocked::new(handle.as_fd(), 0o400)?;
        let file = walk::read(&handle)?;
        let watch = self.untouched.watch(&file);
        drop(unlocked);
        let stat = rustix::fs::fstat(&file)?;
        let spans = self.spans(&file, &stat)?;
        let mut compared = Vec::new();
        if spans.len() >= MANY_PIECES && !self.stock.is_empty() {
            compared = fingerprints(&file, &spans, &self.stock.fingerprints)?;
        }
        let mut pieces = Vec::with_capacity(spans.len());
        for (number, span) in spans.into_iter().enumerate() {
            let piece = match compared.get(number) {
                Some(piece) if self.stock.has(*piece) => *piece,
                _ => self.stock.add(read(&file, span, &mut self.buffer)?)?,
            };
            pieces.push((span.0, piece));
        }
        let content = (stat.st_size as u64, pieces);
        watch.into_iter().for_each(|watch| self.untouched.remember(stat.st_ino, watch, content.clone()));
        Ok(Some(content))
    }

    /// Leaves out the holes, which may be far larger than the volume.
    fn spans(&mut self, file: &File, stat: &Stat) -> io::Result<Vec<Span>> {
        let (size, mut at, mut spans) = (stat.st_size as u64, 0, Vec::new());
        let is_dense = stat.st_blocks as u64 * 512 >= size;
        while at < size {
            let mut end = size;
            if !is_dense {
                at = match rustix::fs::seek(file, SeekFrom::Data(at)) {
                    Err(Errno::NXIO) => break,
                    start => start?,
                };
                end = rustix::fs::seek(file, SeekFrom::Hole(at))?.max(at + PAGE_BYTES).min(size);
            }
            self.take_pages(end.saturating_sub(at).div_ceil(PAGE_BYTES))?;
            while at < end {
                let next = (at + 1).next_multiple_of(PIECE_BYTES).min(end);
                spans.push((at, (next - at) as usize));
                at = next;
            }
        }
        Ok(spans)
    }
}

/// What has been cut off meanwhile reads as zeros.
fn read<'a>(file: &File, (offset, length): Span, buffer: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
    if buffer.is_empty() {
        *buffer = vec![0; PIECE_BYTES as usize];
    }
    let (piece, mut filled) = (&mut buffer[..length], 0);
    while filled < length {
        match file.read_at(&mut piece[filled..], offset + filled as u64)? {
            0 => break,
            read => filled += read,
        }
    }
    piece[filled..].fill(0);
    Ok(piece)
}

fn fingerprints(file: &File, spans: &[Span], key: &Fingerprints) -> io::Result<Vec<Fingerprint>> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let of_some = |spans: &[Span]| {
        let mut buffer = Vec::new();
        spans.iter().map(|span| Ok(key.of(read(file, *span, &mut buffer)?))).collect::<io::Result<Vec<_>>>()
    };
    std::thread::scope(|scope| {
        let start = |spans| std::thread::Builder::new().spawn_scoped(scope, move || of_some(spans));
        let started = spans.chunks(spans.len().div_ceil(threads)).map(start).collect::<io::Result<Vec<_>>>()?;
        let done = started.into_iter().map(|thread| thread.join().expect("reading a file does not panic"));
        Ok(done.collect::<io::Result<Vec<_>>>()?.concat())
    })
}
