//! Which entries have been moved to archives. The log's own `archived` entries vouch for this table.

use strongroom_protocol::owner::log::Archive;
use strongroom_protocol::{Check, Digest, Failure};

use super::sql::Row;
use super::{StoreError, Transaction};
use crate::audit::Event;

fn archive(mut row: Row) -> Result<Archive, StoreError> {
    serde_json::from_str(&row.text()?).map_err(|_| StoreError::Unreadable("record of an archive".into()))
}

impl Transaction<'_> {
    /// Oldest first.
    pub(crate) fn archives(&mut self) -> Result<Vec<Archive>, StoreError> {
        self.database.run("SELECT record FROM archives ORDER BY last_entry", &[])?.into_iter().map(archive).collect()
    }

    pub(crate) fn newest_archive(&mut self) -> Result<Option<Archive>, StoreError> {
        let statement = "SELECT record FROM archives ORDER BY last_entry DESC LIMIT 1";
        self.database.run(statement, &[])?.pop().map(archive).transpose()
    }

    /// The number of the last archived entry, or 0. Rows up to it may still wait to be deleted.
    pub(super) fn last_archived(&mut self) -> Result<u64, StoreError> {
        Ok(self.newest_archive()?.map_or(0, |archive| archive.last))
    }

    pub(super) fn put_archive(&mut self, archive: &Archive) -> Result<(), StoreError> {
        let record = serde_json::to_string(archive).expect("an archive can be encoded");
        let statement = "INSERT INTO archives (last_entry, record) VALUES ($1, $2)";
        self.database.run(statement, &[archive.last.into(), record.into()]).map(drop)
    }

    /// From this commit on the entries count as gone. [`Self::upkeep`] deletes their rows.
    pub(crate) fn take_archive(&mut self, owner: String, archive: Archive) -> Result<Result<(), Failure>, StoreError> {
        let (file, next) = (archive.file_name(), self.last_archived()? + 1);
        if archive.first != next || archive.last < archive.first {
            let remedy = "another `audit archive` may have come first, so run it again";
            let message = format!("{file} does not start at entry {next}, which is the broker's oldest; {remedy}");
            return Ok(Err(Failure::refused(Check::Archive, message)));
        }
        let last = self.rows_among(&[archive.last], false, &mut 1)?.pop();
        if last.is_none_or(|(_, line)| Digest::of(line.as_bytes()) != archive.last_digest) {
            let message = format!("{file} does not end with this broker's entry {}", archive.last);
            return Ok(Err(Failure::refused(Check::Archive, message)));
        }
        self.put_archive(&archive)?;
        self.record(None, Event::Archived { owner, file, archive }).map(Ok)
    }
}
