//! The little of SQL that SQLite and PostgreSQL have in common, so that each query is written once.

use super::StoreError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Access {
    /// Sees one snapshot.
    Read,
    /// Excludes every other writer, in this broker or another.
    Write,
}

/// Statements name their parameters `$1`, `$2` and so on. Columns are `BIGINT`, `TEXT` or `BYTEA`, and never null.
pub(super) trait Database {
    fn begin(&mut self, access: Access) -> Result<(), StoreError>;
    /// Returns only once the transaction is on disk.
    fn commit(&mut self) -> Result<(), StoreError>;
    fn abandon(&mut self);
    fn close(self: Box<Self>) -> Result<(), StoreError>;
    fn script(&mut self, statements: &str) -> Result<(), StoreError>;
    fn run(&mut self, statement: &'static str, parameters: &[Value]) -> Result<Vec<Row>, StoreError>;
}

#[derive(Debug)]
pub(super) enum Value {
    Integer(i64),
    Text(String),
    Bytes(Vec<u8>),
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Self::Integer(number.try_into().unwrap_or(i64::MAX))
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<Vec<u8>> for Value {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes)
    }
}

/// Columns are taken from left to right.
pub(super) struct Row(std::vec::IntoIter<Value>);

impl FromIterator<Value> for Row {
    fn from_iter<I: IntoIterator<Item = Value>>(values: I) -> Self {
        Self(Vec::from_iter(values).into_iter())
    }
}

impl Row {
    pub(super) fn integer(&mut self) -> Result<u64, StoreError> {
        match self.0.next() {
            Some(Value::Integer(number)) => number.try_into().map_err(|_| wrong_type()),
            _ => Err(wrong_type()),
        }
    }

    pub(super) fn text(&mut self) -> Result<String, StoreError> {
        match self.0.next() {
            Some(Value::Text(text)) => Ok(text),
            _ => Err(wrong_type()),
        }
    }

    pub(super) fn bytes(&mut self) -> Result<Vec<u8>, StoreError> {
        match self.0.next() {
            Some(Value::Bytes(bytes)) => Ok(bytes),
            _ => Err(wrong_type()),
        }
    }
}

pub(super) fn wrong_type() -> StoreError {
    StoreError::Altered("a column holds the wrong type of value".into())
}
