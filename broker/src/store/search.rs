//! Answering a question about the log in short steps, between which the store does its other work.

use std::ops::RangeInclusive;
use std::sync::Arc;

use strongroom_protocol::owner::log::{Archived, Filter};

use super::index::{Order, Window, entries_of};
use super::{Store, StoreError, Transaction};
use crate::audit::{Matcher, Summary, Term, time_ms};

const STEP_BYTES: u64 = 1 << 20;

/// Cancel-safe: a step that is dropped is made again.
pub(crate) struct Search {
    filter: Arc<Filter>,
    order: Order,
    /// The entries that are still to be looked at.
    pub(crate) rest: RangeInclusive<u64>,
    /// Set once it has passed over archived entries that might have matched.
    pub(crate) archived: Option<Archived>,
}

/// A call's time, and whether it failed.
type Tally = (u64, bool);

/// The part of `rest` that is left once all up to and with `done` has been looked at.
fn beyond(rest: &RangeInclusive<u64>, done: RangeInclusive<u64>, order: Order) -> RangeInclusive<u64> {
    match order {
        Order::OldestFirst => done.end().min(rest.end()) + 1..=*rest.end(),
        Order::NewestFirst => *rest.start()..=done.start().max(rest.start()) - 1,
    }
}

fn all_of(window: &Window) -> RangeInclusive<u64> {
    *entries_of(*window.blocks.start()).start()..=*entries_of(*window.blocks.end()).end()
}

impl Search {
    /// `entries` ends at or before the log's newest.
    pub(crate) fn new(filter: Filter, entries: RangeInclusive<u64>, order: Order) -> Self {
        let has_no_time = filter.until_ms.is_some_and(|until| until <= filter.since_ms.unwrap_or(0));
        let first = if has_no_time { entries.end() + 1 } else { *entries.start().max(&1) };
        Self { filter: Arc::new(filter), order, rest: first..=*entries.end(), archived: None }
    }

    pub(crate) fn is_done(&self) -> bool {
        self.rest.is_empty()
    }

    /// The next entries that match, each with its number. There may be none although the search is not done.
    pub(crate) async fn next_entries(&mut self, store: &Store) -> Result<Vec<(u64, String)>, StoreError> {
        let order = self.order;
        let mut lines = self.step(store, move |all, _, window, rest| all.read_candidates(window, rest, order)).await?;
        // Only the entry itself decides who is shown it. The index is no more than a hint.
        let matcher = Matcher::new(&self.filter);
        lines.retain(|(_, line)| matcher.matches(line));
        Ok(lines)
    }

    /// For a search from the oldest, whose filter has no text and takes only receipts.
    pub(crate) async fn next_calls(&mut self, store: &Store) -> Result<Vec<Tally>, StoreError> {
        self.step(store, |transaction, filter, window, rest| transaction.tally(filter, window, rest)).await
    }

    async fn step<T: Send + 'static>(
        &mut self,
        store: &Store,
        work: impl FnOnce(&mut Transaction<'_>, &Filter, Window, RangeInclusive<u64>) -> Step<T> + Send + 'static,
    ) -> Result<Vec<T>, StoreError> {
        let (filter, order, rest) = (self.filter.clone(), self.order, self.rest.clone());
        let step = store.read(move |transaction| {
            let passed = transaction.newest_archive()?.filter(|archive| archive.last >= *rest.start());
            let rest = passed.as_ref().map_or(*rest.start(), |archive| archive.last + 1)..=*rest.end();
            let archived = passed
                .filter(|archive| filter.since_ms <= time_ms(&archive.latest))
                .map(|archive| Archived { last: archive.last, latest: archive.latest });
            if rest.is_empty() {
                return Ok(((Vec::new(), rest), archived));
            }
            let window = transaction.window(&filter, &rest, order)?;
            Ok((work(transaction, &filter, window, rest)?, archived))
        });
        let ((found, rest), archived) = step.await?;
        (self.rest, self.archived) = (rest, archived.or(self.archived.take()));
        Ok(found)
    }
}

/// What was found, and the entries that are still to be looked at.
type Step<T> = Result<(Vec<T>, RangeInclusive<u64>), StoreError>;

impl Transaction<'_> {
    fn read_candidates(&mut self, window: Window, rest: RangeInclusive<u64>, order: Order) -> Step<(u64, String)> {
        let (mut found, mut room) = (Vec::new(), STEP_BYTES);
        let mut blocks = Vec::from_iter(&window.candidates);
        if order == Order::NewestFirst {
            blocks.reverse();
        }
        for (block, bits) in blocks {
            let wanted = Vec::from_iter(entries_of(*block).filter(|entry| bits.has(*entry) && rest.contains(entry)));
            found.extend(self.rows_among(&wanted, order == Order::NewestFirst, &mut room)?);
            if let (0, Some(&(last, _))) = (room, found.last()) {
                return Ok((found, beyond(&rest, last..=last, order)));
            }
        }
        Ok((found, beyond(&rest, all_of(&window), order)))
    }

    fn tally(&mut self, filter: &Filter, window: Window, rest: RangeInclusive<u64>) -> Step<Tally> {
        if !window.is_indexed {
            let (lines, rest) = self.read_candidates(window, rest, Order::OldestFirst)?;
            let matcher = Matcher::new(filter);
            let calls = lines.iter().filter(|(_, line)| matcher.matches(line)).map(|(_, line)| Summary::of(line));
            return Ok((calls.map(|call| (call.time_ms(), call.terms().contains(&Term::FAILED))).collect(), rest));
        }
        let mut calls = Vec::new();
        if let Some((first, _)) = window.candidates.first_key_value() {
            let blocks = *first..=*window.blocks.end();
            let (times, failed) = (self.times(&blocks)?, self.with_any(&[Term::FAILED], &blocks)?);
            let in_time = filter.since_ms.unwrap_or(0)..filter.until_ms.unwrap_or(u64::MAX);
            for (block, bits) in &window.candidates {
                let failed = failed.get(block).copied().unwrap_or_default();
                let timed = entries_of(*block).zip(times.get(block).into_iter().flatten());
                let own =
                    timed.filter(|(entry, time)| bits.has(*entry) && rest.contains(entry) && in_time.contains(*time));
                calls.extend(own.map(|(entry, time)| (*time, failed.has(entry))));
            }
        }
        Ok((calls, beyond(&rest, all_of(&window), Order::OldestFirst)))
    }
}
