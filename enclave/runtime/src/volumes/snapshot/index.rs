//! The stored form of a tree. It is a format that users keep: a change to it takes a new [`VERSION`] and a migration.
//!
//! A tree is a list of [`Record`]s, in CBOR. A folder comes before what it holds, and a file before its pieces. A long list
//! is cut into parts that are stored as pieces themselves, where names say and not counts, so that a change rewrites few.

use std::collections::{HashMap, HashSet, hash_map};
use std::io;

use serde::{Deserialize, Serialize};
use strongroom_protocol::labels::Labels;
use strongroom_protocol::{Blob, Check, Failure, wire};

use super::stock::{Fingerprint, Place, Stock};
use crate::sealed::{BlockId, Blocks, MAX_ROOT_BYTES};

const VERSION: u32 = 1;
/// Records in a part. The most are within a block's limit though each is a long link.
const PART: (usize, u64, usize) = (16, 128, 512);

#[derive(Serialize, Deserialize)]
struct Root<R> {
    version: u32,
    records: R,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    labels: Labels,
}

#[derive(Serialize, Deserialize)]
enum Record {
    Entry(Head),
    /// Of the file before, at this offset. What no piece covers is a hole.
    Piece(u64, Place),
    /// Stands for the list of records that is stored there.
    Part(Place),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Head {
    /// 0 in the top folder.
    pub(super) depth: usize,
    pub(super) name: Blob,
    pub(super) mode: u32,
    /// Seconds since 1970, and nanoseconds.
    pub(super) time: (i64, u32),
    pub(super) kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Kind {
    Folder,
    /// With its size.
    File(u64),
    Link(Blob),
    Pipe,
    /// Another name of the file that is the entry with this number.
    Same(usize),
}

pub(super) struct Entry<P> {
    pub(super) head: Head,
    /// Each with its offset, in order.
    pub(super) pieces: Vec<(u64, P)>,
}

/// Stores the parts that are new. Returns the root, and every piece that it needs.
pub(super) fn write(
    entries: Vec<Entry<Fingerprint>>,
    labels: Labels,
    stock: &mut Stock,
) -> io::Result<(Vec<u8>, HashSet<Fingerprint>)> {
    stock.flush()?;
    let (mut records, mut needed) = (Vec::new(), HashSet::new());
    for Entry { head, pieces } in entries {
        records.push(Record::Entry(head));
        records.extend(pieces.iter().map(|(offset, piece)| Record::Piece(*offset, stock.place(*piece))));
        needed.extend(pieces.iter().map(|(_, piece)| piece));
    }
    loop {
        let root =
            (records.len() <= PART.2).then(|| wire::encode(&Root { version: VERSION, records: &records, labels }));
        if let Some(root) = root.filter(|root| root.len() <= MAX_ROOT_BYTES) {
            return Ok((root, needed));
        }
        let stored = parts(&records).map(|part| stock.add(&wire::encode(&part))).collect::<io::Result<Vec<_>>>()?;
        stock.flush()?;
        records = stored.iter().map(|part| Record::Part(stock.place(*part))).collect();
        needed.extend(stored);
    }
}

fn parts(mut records: &[Record]) -> impl Iterator<Item = &[Record]> {
    let (fewest, usual, most) = PART;
    let mix = |bytes: &[u8]| {
        bytes.iter().fold(0u64, |sum, byte| (sum ^ u64::from(*byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    };
    let begins_part = move |record: &Record| match record {
        Record::Entry(head) => (mix(&head.name) >> 32) % usual == 0,
        Record::Piece(offset, _) => *offset > 0 && (mix(&offset.to_be_bytes()) >> 32) % usual == 0,
        Record::Part(_) => false,
    };
    std::iter::from_fn(move || {
        let limit = records.len().min(most);
        let length = (fewest..limit).find(|at| begins_part(&records[*at])).unwrap_or(limit);
        records.split_off(..length).filter(|part| !part.is_empty())
    })
}

/// A stored tree, without its files' content.
#[derive(Default)]
pub(crate) struct Index {
    pub(crate) labels: Labels,
    pub(super) entries: Vec<Entry<Place>>,
    /// The number of each entry's folder.
    parents: Vec<Option<usize>>,
    /// Where the index itself is stored, and those blocks.
    pub(super) parts: Vec<Place>,
    pub(super) blocks: HashMap<BlockId, Vec<u8>>,
}

impl Index {
    pub(crate) async fn read(blocks: &Blocks) -> Result<Self, Failure> {
        let root = blocks.root().map(read_root).transpose()?;
        let labels = root.as_ref().map(|root| root.labels).unwrap_or_default();
        let (mut index, mut open_folders) = (Self { labels, ..Self::default() }, Vec::new());
        let mut pending = Vec::from_iter(root.map(|root| root.records.into_iter()));
        while let Some(records) = pending.last_mut() {
            match records.next() {
                None => drop(pending.pop()),
                Some(Record::Entry(head)) => index.push(head, &mut open_folders).ok_or_else(malformed)?,
                Some(Record::Piece(offset, place)) => {
                    index.entries.last_mut().ok_or_else(malformed)?.pieces.push((offset, place))
                }
                Some(Record::Part(place)) => {
                    let block = match index.blocks.entry(place.block()) {
                        hash_map::Entry::Occupied(known) => known.into_mut(),
                        hash_map::Entry::Vacant(new) => new.insert(blocks.read(place.block()).await?),
                    };
                    let part: Vec<Record> = wire::decode(place.within(block)?).map_err(|_| malformed())?;
                    pending.push(part.into_iter());
                    index.parts.push(place);
                }
            }
        }
        Ok(index)
    }

    /// `None` for an entry that would not be a new name in one of the folders before it.
    fn push(&mut self, head: Head, open_folders: &mut Vec<usize>) -> Option<()> {
        let is_name =
            !matches!(&head.name[..], b"" | b"." | b"..") && !head.name.iter().any(|byte| b"/\0".contains(byte));
        let is_ahead = matches!(head.kind, Kind::Same(first) if first >= self.entries.len());
        if !is_name || is_ahead || head.depth > open_folders.len() {
            return None;
        }
        open_folders.truncate(head.depth);
        self.parents.push(open_folders.last().copied());
        open_folders.extend((head.kind == Kind::Folder).then_some(self.entries.len()));
        self.entries.push(Entry { head, pieces: Vec::new() });
        Some(())
    }

    /// From the top of the volume.
    pub(super) fn path(&self, number: usize) -> Vec<u8> {
        let upwards = std::iter::successors(Some(number), |number| self.parents[*number]);
        let mut names = Vec::from_iter(upwards.map(|number| &self.entries[number].head.name[..]));
        names.reverse();
        names.join(&b'/')
    }
}

fn read_root(root: &[u8]) -> Result<Root<Vec<Record>>, Failure> {
    let Root { version, .. } = wire::decode::<Root<serde::de::IgnoredAny>>(root).map_err(|_| malformed())?;
    if version != VERSION {
        let message =
            format!("the volume is stored in format {version}, and this release reads {VERSION}; use a newer release");
        return Err(Failure::unavailable(Check::Volume, message));
    }
    wire::decode(root).map_err(|_| malformed())
}

/// Blocks are authenticated, so only an enclave that held the key can have written this.
pub(super) fn malformed() -> Failure {
    Failure::refused(Check::VolumeAltered, "the volume's stored list of files is malformed")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn head(depth: usize, name: &[u8], kind: Kind) -> Head {
        Head { depth, name: name.into(), mode: 0o644, time: (1, 2), kind }
    }

    #[test]
    fn a_root_of_format_1_opens_and_a_later_one_is_named() {
        let stored = b"\xa2gversion\x01grecords\x81\xa1eEntry\xa5edepth\x00dnameAadmode\x19\x01\xa4dtime\x82\x01\x02dkind\xa1dFile\x07";
        let records = read_root(stored).unwrap().records;
        assert!(matches!(&records[..], [Record::Entry(read)] if *read == head(0, b"a", Kind::File(7))));
        let later =
            read_root(&wire::encode(&Root { version: 2, records: "other", labels: Labels::NONE })).err().unwrap();
        assert!(later.check == Check::Volume && later.message.contains("format 2"));
    }

    #[test]
    fn a_new_file_changes_few_parts() {
        let listing = |added: Option<u32>| {
            let names = (0..20_000).filter(|number| number % 2 == 0 || Some(*number) == added);
            let records = Vec::from_iter(
                names.map(|number| Record::Entry(head(0, format!("{number:05}").as_bytes(), Kind::Pipe))),
            );
            assert_eq!(parts(&records).map(<[Record]>::len).sum::<usize>(), records.len());
            HashSet::<Vec<u8>>::from_iter(parts(&records).map(|part| wire::encode(&part)))
        };
        let (before, after) = (listing(None), listing(Some(101)));
        assert!(before.len() > 30 && after.difference(&before).count() <= 3);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_accepted_entry_lies_outside_or_below_a_link(heads in prop::collection::vec((0..3usize, "[a./]{0,2}", any::<bool>()), 0..12)) {
            let (mut index, mut open_folders) = (Index::default(), Vec::new());
            for (depth, name, is_folder) in heads {
                let kind = if is_folder { Kind::Folder } else { Kind::Link(b"/"[..].into()) };
                if index.push(head(depth, name.as_bytes(), kind), &mut open_folders).is_some() {
                    let number = index.entries.len() - 1;
                    prop_assert!(index.path(number).split(|byte| *byte == b'/').all(|name| !matches!(name, b"" | b"." | b"..")));
                    prop_assert!(index.parents[number].is_none_or(|parent| index.entries[parent].head.kind == Kind::Folder));
                }
            }
        }
    }
}
