//! The log's index. It is made from the entries alone and behind them, so a write never waits for it, and the entries
//! of an older store or of a backup get theirs in the same way as new ones.
//!
//! The log is cut into blocks of 256 entries. Once a block is full it gets a row with its range of times, and a row for
//! each term in it, with one bit for each entry. Blocks that have no rows yet are read whole.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use strongroom_protocol::Digest;
use strongroom_protocol::owner::log::Filter;

use super::sql::{Value, wrong_type};
use super::uses::Uses;
use super::{StoreError, Transaction};
use crate::audit::{Summary, Term};

/// Block `n` starts at entry `n * BLOCK`.
pub(super) const BLOCK: u64 = 256;
/// How many blocks one step of a search looks at. The store does nothing else meanwhile.
const WINDOW: u64 = 64;
/// No entry has this term. Its row holds the times of the block's entries in place of bits.
const TIMES: Term<'static> = Term { field: "times", name: "" };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    OldestFirst,
    NewestFirst,
}

/// Some of a block's entries.
#[derive(Clone, Copy, Default)]
pub(super) struct Bits([u8; BLOCK as usize / 8]);

impl Bits {
    const ALL: Self = Self([u8::MAX; BLOCK as usize / 8]);

    fn set(&mut self, entry: u64) {
        self.0[(entry % BLOCK / 8) as usize] |= 1 << (entry % 8);
    }

    pub(super) fn has(&self, entry: u64) -> bool {
        self.0[(entry % BLOCK / 8) as usize] & (1 << (entry % 8)) != 0
    }

    fn join(&mut self, other: Self, how: fn(u8, u8) -> u8) {
        self.0.iter_mut().zip(other.0).for_each(|(own, theirs)| *own = how(*own, theirs));
    }
}

/// The blocks at one end of a range that may have a match.
pub(super) struct Window {
    /// The blocks that were looked at.
    pub(super) blocks: RangeInclusive<u64>,
    pub(super) is_indexed: bool,
    pub(super) candidates: BTreeMap<u64, Bits>,
}

pub(super) fn entries_of(block: u64) -> RangeInclusive<u64> {
    block * BLOCK..=block * BLOCK + (BLOCK - 1)
}

/// Names can be long and hold any character, so rows are keyed by a digest.
fn key(Term { field, name }: Term<'_>) -> Vec<u8> {
    Digest::of_parts([field.as_bytes(), b"=", name.as_bytes()]).0[..16].to_vec()
}

impl Transaction<'_> {
    /// Every block before this one is indexed or archived.
    pub(super) fn first_unindexed_block(&mut self) -> Result<u64, StoreError> {
        let newest = self.database.run("SELECT block FROM log_blocks ORDER BY block DESC LIMIT 1", &[])?.pop();
        if let Some(mut newest) = newest {
            return Ok(newest.integer()? + 1);
        }
        Ok(self.oldest_row()?.unwrap_or(self.view.head.sequence) / BLOCK)
    }

    pub(super) fn index_block(&mut self, block: u64) -> Result<(), StoreError> {
        let (mut terms, mut uses) = (BTreeMap::<_, Bits>::new(), Uses::default());
        let (mut times, mut earliest, mut latest) = ([0; BLOCK as usize], u64::MAX, 0);
        self.each_row(entries_of(block), |sequence, line| {
            let summary = Summary::of(line);
            let time = summary.time_ms();
            times[(sequence % BLOCK) as usize] = time;
            (earliest, latest) = (earliest.min(time), latest.max(time));
            for Term { field, name } in summary.terms() {
                terms.entry((field, name.to_owned())).or_default().set(sequence);
            }
            uses.take(&summary);
        })?;
        let rows = terms.iter().map(|((field, name), bits)| (Term { field, name }, bits.0.to_vec()));
        for (term, data) in rows.chain([(TIMES, times.map(u64::to_be_bytes).concat())]) {
            let statement = "INSERT INTO log_terms (term, block, data) VALUES ($1, $2, $3) \
                             ON CONFLICT (term, block) DO UPDATE SET data = $3";
            self.database.run(statement, &[key(term).into(), block.into(), data.into()])?;
        }
        let statement = "INSERT INTO log_blocks (block, earliest, latest) VALUES ($1, $2, $3)";
        self.database.run(statement, &[block.into(), earliest.into(), latest.into()])?;
        self.put_uses(uses)
    }

    pub(super) fn forget_blocks_before(&mut self, block: u64) -> Result<(), StoreError> {
        self.database.run("DELETE FROM log_terms WHERE block < $1", &[block.into()])?;
        self.database.run("DELETE FROM log_blocks WHERE block < $1", &[block.into()]).map(drop)
    }

    /// `entries` is not empty. Times are compared only by the block, and a text not at all.
    pub(super) fn window(
        &mut self,
        filter: &Filter,
        entries: &RangeInclusive<u64>,
        order: Order,
    ) -> Result<Window, StoreError> {
        let (low, high, unindexed) = (entries.start() / BLOCK, entries.end() / BLOCK, self.first_unindexed_block()?);
        let is_indexed = if order == Order::OldestFirst { low < unindexed } else { high < unindexed };
        let (low, high) = if is_indexed { (low, high.min(unindexed - 1)) } else { (low.max(unindexed), high) };
        let end_of = |low: u64, high: u64| match order {
            Order::OldestFirst => low..=high.min(low + WINDOW - 1),
            Order::NewestFirst => low.max(high.saturating_sub(WINDOW - 1))..=high,
        };
        if !is_indexed {
            let candidates = end_of(low, high).map(|block| (block, Bits::ALL)).collect();
            return Ok(Window { blocks: end_of(low, high), is_indexed, candidates });
        }
        let in_time = self.blocks_in_time(filter, low..=high, order)?;
        let (near, blocks) = match (in_time.first(), order) {
            (None, _) => return Ok(Window { blocks: low..=high, is_indexed, candidates: BTreeMap::new() }),
            (Some(&first), Order::OldestFirst) => (end_of(first, high), low..=*end_of(first, high).end()),
            (Some(&first), Order::NewestFirst) => (end_of(low, first), *end_of(low, first).start()..=high),
        };
        let in_window = in_time.into_iter().filter(|block| near.contains(block));
        let mut candidates = BTreeMap::from_iter(in_window.map(|block| (block, Bits::ALL)));
        let mut narrow = |terms: &[Term<'_>], how| {
            let found = self.with_any(terms, &near)?;
            for (block, bits) in &mut candidates {
                bits.join(found.get(block).copied().unwrap_or_default(), how);
            }
            Ok::<_, StoreError>(())
        };
        Term::wanted_by(filter).iter().try_for_each(|list| narrow(list, |own, found| own & found))?;
        narrow(&Term::unwanted_by(filter), |own, found| own & !found)?;
        Ok(Window { blocks, is_indexed, candidates })
    }

    /// Clocks step, and differ between brokers, so times need not rise from block to block.
    fn blocks_in_time(
        &mut self,
        filter: &Filter,
        blocks: RangeInclusive<u64>,
        order: Order,
    ) -> Result<Vec<u64>, StoreError> {
        let statement = match order {
            Order::OldestFirst => {
                "SELECT block FROM log_blocks WHERE block BETWEEN $1 AND $2 AND latest >= $3 AND earliest < $4 \
                 ORDER BY block LIMIT $5"
            }
            Order::NewestFirst => {
                "SELECT block FROM log_blocks WHERE block BETWEEN $1 AND $2 AND latest >= $3 AND earliest < $4 \
                 ORDER BY block DESC LIMIT $5"
            }
        };
        let (since, until) = (filter.since_ms.unwrap_or(0), filter.until_ms.unwrap_or(u64::MAX));
        let values = [*blocks.start(), *blocks.end(), since, until, WINDOW].map(Value::from);
        self.database.run(statement, &values)?.into_iter().map(|mut row| row.integer()).collect()
    }

    fn rows_of(&mut self, term: Term<'_>, blocks: &RangeInclusive<u64>) -> Result<Vec<(u64, Vec<u8>)>, StoreError> {
        let statement = "SELECT block, data FROM log_terms WHERE term = $1 AND block BETWEEN $2 AND $3";
        let rows =
            self.database.run(statement, &[key(term).into(), (*blocks.start()).into(), (*blocks.end()).into()])?;
        rows.into_iter().map(|mut row| Ok((row.integer()?, row.bytes()?))).collect()
    }

    pub(super) fn with_any(
        &mut self,
        terms: &[Term<'_>],
        blocks: &RangeInclusive<u64>,
    ) -> Result<BTreeMap<u64, Bits>, StoreError> {
        let mut found = BTreeMap::<_, Bits>::new();
        for term in terms {
            for (block, data) in self.rows_of(*term, blocks)? {
                let bits = Bits(data.try_into().map_err(|_| wrong_type())?);
                found.entry(block).or_default().join(bits, |own, more| own | more);
            }
        }
        Ok(found)
    }

    /// The time of each entry, by block.
    pub(super) fn times(&mut self, blocks: &RangeInclusive<u64>) -> Result<BTreeMap<u64, Vec<u64>>, StoreError> {
        let decode = |data: Vec<u8>| data.as_chunks().0.iter().copied().map(u64::from_be_bytes).collect();
        Ok(self.rows_of(TIMES, blocks)?.into_iter().map(|(block, data)| (block, decode(data))).collect())
    }
}
