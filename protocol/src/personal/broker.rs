//! What an enclave and a broker say of what is held for one caller. The enclave vouches for who the caller is.

use serde::{Deserialize, Serialize};

use crate::minting::Token;

/// One enclave's unanswered requests.
pub const MAX_WAITING: usize = 512;

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    pub caller: String,
    pub what: Wanted,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Wanted {
    /// The caller's value of this secret, for a call.
    Value(String),
    /// What the caller itself has asked.
    Asked(super::Request),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Value(Lent),
    /// For the caller. Its type has no place for a value.
    Told(super::Answer),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Lent {
    /// Of the change that gave the caller this value or login.
    pub mark: u64,
    pub token: Token,
    /// How soon there is a newer token, if it is minted.
    pub renew_ms: Option<u64>,
}

/// It comes before the answer to the request that caused it.
#[derive(Debug, Serialize, Deserialize)]
pub struct News {
    /// Oldest first, by the names that the enclave's build has for the callers.
    pub changes: Vec<Change>,
    /// All changes up to this mark have now been told.
    pub mark: u64,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub caller: String,
    /// Rises with each change in the store.
    pub mark: u64,
    pub what: Changed,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Changed {
    Set(String),
    Unset(String),
    Forgotten,
}
