use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, ToSql, params_from_iter};

use super::StoreError;
use super::sql::{Access, Database, Row, Value, wrong_type};

const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Sqlite {
    connection: Connection,
    in_memory: bool,
}

impl Sqlite {
    pub(super) fn in_memory() -> Result<Self, StoreError> {
        let connection = Connection::open_in_memory()?;
        connection.execute_batch("PRAGMA temp_store = FILE")?;
        Ok(Self { connection, in_memory: true })
    }

    pub(super) fn create_file(path: &Path) -> Result<(), StoreError> {
        // SQLite would make the file readable by all. Its other files copy this one's mode.
        match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => {
                Err(StoreError::Unavailable(format!("cannot make {}: {error}", path.display())))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn open(path: &Path) -> Result<Self, StoreError> {
        if path.try_exists().is_ok_and(|exists| !exists) {
            return Err(StoreError::Empty);
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(path, flags)?;
        connection.busy_timeout(LOCK_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(128);
        connection
            .execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = FAST")?;
        Ok(Self { connection, in_memory: false })
    }
}

impl Database for Sqlite {
    fn begin(&mut self, access: Access) -> Result<(), StoreError> {
        self.script(match access {
            Access::Read => "BEGIN",
            Access::Write => "BEGIN IMMEDIATE",
        })
    }

    fn commit(&mut self) -> Result<(), StoreError> {
        self.script("COMMIT")
    }

    fn abandon(&mut self) {
        // This fails if SQLite has rolled back by itself, as it does on a full disk.
        let _ = self.script("ROLLBACK");
    }

    fn close(self: Box<Self>) -> Result<(), StoreError> {
        // Closing alone leaves the journal as it is if a backup has the store open, and says nothing of a full disk.
        let is_blocked: bool = self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
        if is_blocked {
            let message =
                "another program is reading it, so its `-wal` file still holds a part of it; keep the two together";
            return Err(StoreError::Unavailable(message.into()));
        }
        Ok(self.connection.close().map_err(|(_, error)| error)?)
    }

    fn script(&mut self, statements: &str) -> Result<(), StoreError> {
        if !self.in_memory {
            return Ok(self.connection.execute_batch(statements)?);
        }
        // The log holds no secret and grows with every call, so past SQLite's cache it spills to a file with no name.
        let statements = statements.replace("CREATE TABLE log ", "CREATE TEMP TABLE log ");
        let statements = statements.replace("CREATE TABLE IF NOT EXISTS log_", "CREATE TEMP TABLE IF NOT EXISTS log_");
        Ok(self.connection.execute_batch(&statements)?)
    }

    fn run(&mut self, statement: &'static str, parameters: &[Value]) -> Result<Vec<Row>, StoreError> {
        let mut statement = self.connection.prepare_cached(&statement.replace('$', "?"))?;
        let columns = statement.column_count();
        let mut rows = statement.query(params_from_iter(parameters.iter().map(|value| -> &dyn ToSql {
            match value {
                Value::Integer(number) => number,
                Value::Text(text) => text,
                Value::Bytes(bytes) => bytes,
            }
        })))?;
        let mut found = Vec::new();
        while let Some(row) = rows.next()? {
            found.push((0..columns).map(|column| value(row.get_ref(column)?)).collect::<Result<_, _>>()?);
        }
        Ok(found)
    }
}

fn value(column: ValueRef<'_>) -> Result<Value, StoreError> {
    match column {
        ValueRef::Integer(number) => Ok(Value::Integer(number)),
        ValueRef::Text(text) => Ok(Value::Text(String::from_utf8_lossy(text).into())),
        ValueRef::Blob(bytes) => Ok(Value::Bytes(bytes.into())),
        ValueRef::Null | ValueRef::Real(_) => Err(wrong_type()),
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Unavailable(format!("SQLite: {error}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_a_store_in_memory_only_the_log_can_reach_the_disk() {
        let mut database = Sqlite::in_memory().unwrap();
        crate::store::migrations::apply(&mut database).unwrap();
        let rows = database.run("SELECT DISTINCT tbl_name FROM temp.sqlite_schema ORDER BY 1", &[]).unwrap();
        assert_eq!(
            Vec::from_iter(rows.into_iter().map(|mut row| row.text().unwrap())),
            ["log", "log_blocks", "log_terms"]
        );
    }
}
