//! A stored tree as a tar archive, for its owner. Nothing is mounted.

use std::collections::VecDeque;
use std::io;

use strongroom_protocol::{Check, Failure};
use tar::{EntryType, GnuExtSparseHeader, GnuSparseHeader, Header};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::index::{Entry, Index, Kind};
use super::stock::{BLOCKS_AT_ONCE, Place};
use crate::sealed::{BlockId, Blocks};

const RECORD_BYTES: u64 = 512;

pub(crate) async fn export(blocks: &Blocks, out: &mut (impl AsyncWrite + Unpin + Send)) -> Result<(), Failure> {
    let unsent =
        |error: io::Error| Failure::unavailable(Check::Volume, format!("the volume cannot be exported: {error}"));
    let (index, mut recent) = (Index::read(blocks).await?, VecDeque::<(BlockId, Vec<u8>)>::new());
    for (number, entry) in index.entries.iter().enumerate() {
        out.write_all(&headers(&index, number)).await.map_err(unsent)?;
        for (_, place) in &entry.pieces {
            let known = recent.iter().position(|(id, _)| *id == place.block()).and_then(|at| recent.remove(at));
            let block = if let Some((_, block)) = known { block } else { blocks.read(place.block()).await? };
            out.write_all(place.within(&block)?).await.map_err(unsent)?;
            recent.push_front((place.block(), block));
            recent.truncate(BLOCKS_AT_ONCE);
        }
        let padding = stored_bytes(entry).next_multiple_of(RECORD_BYTES) - stored_bytes(entry);
        out.write_all(&vec![0; padding as usize]).await.map_err(unsent)?;
    }
    out.write_all(&[0; 2 * RECORD_BYTES as usize]).await.map_err(unsent)?;
    out.flush().await.map_err(unsent)
}

fn stored_bytes(entry: &Entry<Place>) -> u64 {
    entry.pieces.iter().map(|(_, place)| place.length()).sum()
}

/// All that comes before an entry's content.
fn headers(index: &Index, number: usize) -> Vec<u8> {
    let (entry, mut header) = (&index.entries[number], Header::new_gnu());
    // A tool chose the mode, and root may be the one who unpacks.
    header.set_mode(entry.head.mode & 0o777);
    header.set_mtime(entry.head.time.0.max(0) as u64);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(stored_bytes(entry));
    let (kind, target) = match &entry.head.kind {
        Kind::Folder => (EntryType::Directory, None),
        Kind::File(size) if *size == stored_bytes(entry) => (EntryType::Regular, None),
        Kind::File(_) => (EntryType::GNUSparse, None),
        Kind::Link(target) => (EntryType::Symlink, Some(target.to_vec())),
        Kind::Pipe => (EntryType::Fifo, None),
        Kind::Same(first) => (EntryType::Link, Some(index.path(*first))),
    };
    header.set_entry_type(kind);
    let holes = match entry.head.kind {
        Kind::File(size) if kind == EntryType::GNUSparse => map_holes(&mut header, entry, size),
        _ => Vec::new(),
    };
    let fields = header.as_old_mut();
    let long_target = set_name(&mut fields.linkname, &target.unwrap_or_default(), EntryType::GNULongLink);
    let long_path = set_name(&mut fields.name, &index.path(number), EntryType::GNULongName);
    header.set_cksum();
    [&long_target, &long_path, &header.as_bytes()[..], &holes].concat()
}

/// Returns GNU tar's record for a name that does not fit. The `tar` crate would tidy a name, and takes it for text.
fn set_name(field: &mut [u8; 100], name: &[u8], kind: EntryType) -> Vec<u8> {
    const LABEL: &[u8] = b"././@LongLink";
    field.iter_mut().zip(name).for_each(|(place, byte)| *place = *byte);
    if name.len() <= field.len() {
        return Vec::new();
    }
    let (mut header, size) = (Header::new_gnu(), name.len() as u64 + 1);
    header.as_old_mut().name[..LABEL.len()].copy_from_slice(LABEL);
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    let mut record = [header.as_bytes(), name].concat();
    record.resize((RECORD_BYTES + size.next_multiple_of(RECORD_BYTES)) as usize, 0);
    record
}

/// GNU tar's list of where a sparse file has content. Returns the part that does not fit in the header.
fn map_holes(header: &mut Header, entry: &Entry<Place>, size: u64) -> Vec<u8> {
    let spans = entry.pieces.iter().map(|(offset, place)| (*offset, place.length()));
    let ends_in_hole = entry.pieces.last().is_none_or(|(offset, place)| offset + place.length() < size);
    let mut spans = spans.chain(ends_in_hole.then_some((size, 0))).peekable();
    // True if more are left.
    let mut fill = |slots: &mut [GnuSparseHeader]| {
        for (slot, (offset, length)) in slots.iter_mut().zip(&mut spans) {
            slot.set_offset(offset);
            slot.set_length(length);
        }
        spans.peek().is_some()
    };
    let gnu = header.as_gnu_mut().expect("the header is GNU's");
    let (mut has_more, mut rest) = (fill(&mut gnu.sparse), Vec::new());
    gnu.set_real_size(size);
    gnu.set_is_extended(has_more);
    while has_more {
        let mut extension = GnuExtSparseHeader::new();
        has_more = fill(extension.sparse_mut());
        extension.set_is_extended(has_more);
        rest.extend(extension.as_bytes());
    }
    rest
}
