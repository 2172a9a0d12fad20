//! The audit log's table.

use std::ops::RangeInclusive;

use strongroom_protocol::Digest;
use strongroom_protocol::owner::Refusal;

use super::sql::Value;
use super::{StoreError, Transaction};
use crate::audit::{self, Entry, Event};
use crate::clock;

const PAGE_ENTRIES: u64 = 1000;
const PAGE_BYTES: u64 = 4 << 20;

impl Transaction<'_> {
    /// Appends to the log, in the same commit as the change that the entry describes.
    pub(crate) fn record(&mut self, deployment: Option<&str>, event: Event) -> Result<(), StoreError> {
        // The log now says that this enclave's lease is over, so it must tell of the next one.
        if let Event::Refusal(Refusal { enclave, .. }) | Event::EnclaveFinished { enclave, .. } = &event {
            self.database.run("DELETE FROM logged_leases WHERE enclave = $1", &[enclave.as_str().into()])?;
        }
        let head = &mut self.view.head;
        let (sequence, previous, time) = (head.sequence + 1, head.digest, clock::rfc3339(self.now_ms));
        let entry =
            Entry { version: audit::VERSION, sequence, previous, time, broker: self.instance, deployment, event };
        let line = entry.to_line();
        (head.sequence, head.digest) = (sequence, Digest::of(line.as_bytes()));
        self.insert_line(sequence, matches!(entry.event, Event::Refusal(_)), line)
    }

    pub(super) fn insert_line(&mut self, sequence: u64, is_refusal: bool, line: String) -> Result<(), StoreError> {
        let statement = "INSERT INTO log (sequence, refusal, size, entry) VALUES ($1, $2, $3, $4)";
        let values = [sequence.into(), u64::from(is_refusal).into(), (line.len() as u64).into(), line.into()];
        self.database.run(statement, &values).map(drop)
    }

    /// The next page of entries after this one that are not archived, each with its number.
    pub(crate) fn log_after(&mut self, after: u64) -> Result<Vec<(u64, String)>, StoreError> {
        let after = after.max(self.last_archived()?);
        self.page(after, u64::MAX)
    }

    fn page(&mut self, after: u64, through: u64) -> Result<Vec<(u64, String)>, StoreError> {
        let statement =
            "SELECT sequence, size FROM log WHERE sequence > $1 AND sequence <= $2 ORDER BY sequence LIMIT $3";
        let (mut last, mut bytes) = (after, 0);
        for mut row in self.database.run(statement, &[after, through, PAGE_ENTRIES].map(Value::from))? {
            last = row.integer()?;
            bytes = row.integer()?.saturating_add(bytes);
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        let statement = "SELECT sequence, entry FROM log WHERE sequence > $1 AND sequence <= $2 ORDER BY sequence";
        let rows = self.database.run(statement, &[after.into(), last.into()])?;
        rows.into_iter().map(|mut row| Ok((row.integer()?, row.text()?))).collect()
    }

    pub(super) fn each_row(
        &mut self,
        entries: RangeInclusive<u64>,
        mut take: impl FnMut(u64, &str),
    ) -> Result<(), StoreError> {
        let mut after = entries.start().saturating_sub(1);
        while after < *entries.end() {
            let page = self.page(after, *entries.end())?;
            page.iter().for_each(|(sequence, line)| take(*sequence, line));
            after = page.last().map_or(u64::MAX, |(sequence, _)| *sequence);
        }
        Ok(())
    }

    /// Reads these entries from one end, until they have used up `room` bytes. Their numbers rise, within a block.
    pub(super) fn rows_among(
        &mut self,
        entries: &[u64],
        backwards: bool,
        room: &mut u64,
    ) -> Result<Vec<(u64, String)>, StoreError> {
        // The two databases have no lists in common, so the entries are marked in a text.
        let marked = |entries: &[u64]| {
            let (&first, &last) = entries.first().zip(entries.last())?;
            let mark = |entry| if entries.binary_search(&entry).is_ok() { 'x' } else { '-' };
            Some([first.into(), last.into(), Value::Text((first..=last).map(mark).collect())])
        };
        let Some(values) = marked(entries) else { return Ok(Vec::new()) };
        let statement = "SELECT sequence, size FROM log WHERE sequence BETWEEN $1 AND $2 \
                         AND substr(CAST($3 AS TEXT), CAST(sequence - $1 + 1 AS INTEGER), 1) = 'x' ORDER BY sequence";
        let (mut sizes, mut fitting) = (self.database.run(statement, &values)?, Vec::new());
        if backwards {
            sizes.reverse();
        }
        for mut row in sizes {
            fitting.push(row.integer()?);
            *room = room.saturating_sub(row.integer()?);
            if *room == 0 {
                break;
            }
        }
        fitting.sort_unstable();
        let Some(values) = marked(&fitting) else { return Ok(Vec::new()) };
        let statement = "SELECT sequence, entry FROM log WHERE sequence BETWEEN $1 AND $2 \
                         AND substr(CAST($3 AS TEXT), CAST(sequence - $1 + 1 AS INTEGER), 1) = 'x' ORDER BY sequence";
        let mut rows = self.database.run(statement, &values)?;
        if backwards {
            rows.reverse();
        }
        rows.into_iter().map(|mut row| Ok((row.integer()?, row.text()?))).collect()
    }

    /// `None` for an entry that the store does not have.
    pub(crate) fn digest_at(&mut self, entry: u64) -> Result<Option<Digest>, StoreError> {
        if entry == self.view.head.sequence {
            return Ok(Some(self.view.head.digest));
        }
        if let Some(archive) = self.newest_archive()?.filter(|archive| archive.last == entry) {
            return Ok(Some(archive.last_digest));
        }
        Ok(self.rows_among(&[entry], false, &mut 1)?.pop().map(|(_, line)| Digest::of(line.as_bytes())))
    }

    pub(super) fn oldest_row(&mut self) -> Result<Option<u64>, StoreError> {
        let oldest = self.database.run("SELECT sequence FROM log ORDER BY sequence LIMIT 1", &[])?.pop();
        oldest.map(|mut row| row.integer()).transpose()
    }

    /// Newest first.
    pub(crate) fn latest_refusals(&mut self, count: u64) -> Result<Vec<String>, StoreError> {
        let statement = "SELECT entry FROM log WHERE refusal = 1 ORDER BY sequence DESC LIMIT $1";
        self.database.run(statement, &[count.into()])?.into_iter().map(|mut row| row.text()).collect()
    }
}
