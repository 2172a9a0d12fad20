//! The wire protocol of an upstream.

use serde::{Deserialize, Serialize};

use super::{Http, HttpAuth};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Service {
    Https(Http),
    Postgres(Database),
}

/// One user in one database.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Database {
    pub user: String,
    pub database: String,
    pub secret: Option<String>,
}

impl Service {
    pub fn http(&self) -> Option<&Http> {
        if let Self::Https(http) = self { Some(http) } else { None }
    }

    /// The secrets that its credentials are made of, in the manifest's order.
    pub fn secrets(&self) -> Vec<&str> {
        match self {
            Self::Https(http) => http.auth.iter().flat_map(HttpAuth::secrets).collect(),
            Self::Postgres(database) => database.secret.as_deref().into_iter().collect(),
        }
    }

    /// Those that the upstream could echo. A PostgreSQL login never sends its password.
    pub fn sent_secrets(&self) -> Vec<&str> {
        match self {
            Self::Https(http) => http.auth.iter().flat_map(HttpAuth::sent_secrets).collect(),
            Self::Postgres(_) => Vec::new(),
        }
    }
}
