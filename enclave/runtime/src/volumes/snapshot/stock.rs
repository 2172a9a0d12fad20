//! The pieces that a volume has in storage, known by their content and packed into blocks. Its methods block.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::sync::Arc;

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use serde::{Deserialize, Serialize};
use strongroom_protocol::{Failure, random};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::index::malformed;
use crate::sealed::{BlockId, Store};

/// Files are cut at multiples of this.
pub(super) const PIECE_BYTES: u64 = 256 << 10;
/// A block is closed once it has this much.
const BLOCK_BYTES: usize = 1 << 20;
pub(super) const BLOCKS_AT_ONCE: usize = 8;
/// Each commit leaves a block or two that is far from full. Once there are more than this, they are merged.
const MAX_SMALL_BLOCKS: usize = 64;
const SMALL_BLOCK_BYTES: usize = 64 << 10;

type Writing = JoinHandle<Result<BlockId, Failure>>;

/// A block, and the start and the length of a piece in it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Place(BlockId, u32, u32);

impl Place {
    pub(super) fn block(self) -> BlockId {
        self.0
    }

    pub(super) fn length(self) -> u64 {
        self.2.into()
    }

    pub(super) fn within(self, block: &[u8]) -> Result<&[u8], Failure> {
        block.get(self.1 as usize..self.1 as usize + self.2 as usize).ok_or_else(malformed)
    }
}

/// Stands for a piece's content, until the volume is closed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint([u8; 16]);

/// GMAC under a random key, which is several times as fast as SHA-256. Two pieces collide with a chance below 2^-110,
/// whoever chose them. One nonce serves for all, as neither key nor fingerprint is ever stored or shown.
pub(super) struct Fingerprints(LessSafeKey);

impl Fingerprints {
    pub(super) fn of(&self, piece: &[u8]) -> Fingerprint {
        let tag = self.0.seal_in_place_separate_tag(Nonce::assume_unique_for_key([0; 12]), Aad::from(piece), &mut []);
        Fingerprint(tag.expect("a piece is within GCM's limit").as_ref().try_into().expect("GCM's tag has 16 bytes"))
    }
}

pub(super) struct Stock {
    store: Arc<Store>,
    pub(super) fingerprints: Fingerprints,
    /// A block's number, and the start and the length in it.
    pieces: HashMap<Fingerprint, (u64, u32, u32)>,
    /// By number, with their sizes. A block has an id only once it is written.
    blocks: HashMap<u64, (BlockId, usize)>,
    writing: VecDeque<(u64, usize, Writing)>,
    /// The block that is being filled, and its number.
    open: (u64, Vec<u8>),
}

impl Stock {
    pub(super) fn new(store: Arc<Store>) -> Self {
        let key = UnboundKey::new(&AES_128_GCM, &random::<16>()).expect("the key has the right length");
        let (pieces, blocks, writing, open) = Default::default();
        Self { store, fingerprints: Fingerprints(LessSafeKey::new(key)), pieces, blocks, writing, open }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    pub(super) fn has(&self, piece: Fingerprint) -> bool {
        self.pieces.contains_key(&piece)
    }

    /// Of a piece that it has.
    pub(super) fn length(&self, piece: Fingerprint) -> u64 {
        self.pieces[&piece].2.into()
    }

    pub(super) fn block_ids(&self) -> impl Iterator<Item = BlockId> {
        self.blocks.values().map(|(id, _)| *id)
    }

    /// Takes note of a block that was stored earlier, and of those of its pieces that are in use.
    pub(super) fn recall(&mut self, id: BlockId, block: &[u8], places: HashSet<Place>) -> Result<(), Failure> {
        let number = self.open.0;
        self.open.0 += 1;
        self.blocks.insert(number, (id, block.len()));
        for place in places {
            self.pieces.insert(self.fingerprints.of(place.within(block)?), (number, place.1, place.2));
        }
        Ok(())
    }

    /// Stores the piece, unless the same is there already.
    pub(super) fn add(&mut self, piece: &[u8]) -> io::Result<Fingerprint> {
        let fingerprint = self.fingerprints.of(piece);
        if !self.has(fingerprint) {
            let (number, block) = &mut self.open;
            self.pieces.insert(fingerprint, (*number, block.len() as u32, piece.len() as u32));
            if piece.len() as u64 >= PIECE_BYTES {
                block.reserve(BLOCK_BYTES.saturating_sub(block.len()));
            }
            block.extend_from_slice(piece);
            if block.len() >= BLOCK_BYTES {
                self.write_open_block(BLOCKS_AT_ONCE)?;
            }
        }
        Ok(fingerprint)
    }

    /// Returns once the host has every piece.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.write_open_block(0)
    }

    /// Waits until no more than `under_way` blocks are being written.
    fn write_open_block(&mut self, under_way: usize) -> io::Result<()> {
        if !self.open.1.is_empty() {
            let (store, next) = (self.store.clone(), (self.open.0 + 1, Vec::new()));
            let (number, block) = std::mem::replace(&mut self.open, next);
            self.writing.push_back((number, block.len(), tokio::spawn(async move { store.write(block).await })));
        }
        while self.writing.len() > under_way {
            let Some((number, size, writing)) = self.writing.pop_front() else { break };
            self.blocks.insert(number, (Handle::current().block_on(writing)?.map_err(io::Error::other)?, size));
        }
        Ok(())
    }

    /// Of a piece that was added before the last flush.
    pub(super) fn place(&self, piece: Fingerprint) -> Place {
        let (number, start, length) = self.pieces[&piece];
        Place(self.blocks[&number].0, start, length)
    }

    /// Returns the blocks that hold none of these pieces.
    ///
    /// It also forgets the pieces of blocks that are mostly waste, or small and many. The next commit then stores those anew.
    pub(super) fn keep_only(&mut self, needed: &HashSet<Fingerprint>) -> Vec<BlockId> {
        let mut used = HashMap::<u64, usize>::new();
        self.pieces.retain(|piece, _| needed.contains(piece));
        self.pieces.values().for_each(|(number, _, length)| *used.entry(*number).or_default() += *length as usize);
        let unneeded = self.blocks.extract_if(|number, _| !used.contains_key(number)).map(|(_, (id, _))| id).collect();
        let is_crowded = self.blocks.values().filter(|(_, size)| *size < SMALL_BLOCK_BYTES).count() > MAX_SMALL_BLOCKS;
        self.pieces.retain(|_, (number, ..)| match self.blocks[number].1 {
            ..SMALL_BLOCK_BYTES => !is_crowded,
            size => used[number] * 2 >= size,
        });
        unneeded
    }
}
