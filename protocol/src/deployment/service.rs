//! The wire protocol of an upstream.

use serde::{Deserialize, Serialize};

use super::{AuthScheme, Http, HttpAuth};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Service {
    Https(Http),
    Postgres(Database),
    Mysql(Database),
    Redis(Database),
}

/// One user in one database.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Database {
    pub user: String,
    /// For Redis, its number.
    pub database: String,
    pub secret: Option<String>,
    /// The secret is a token, which the server may ask for in clear text inside TLS.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub token: bool,
    /// The secret is a key for AWS, with which the gateway signs such a token for each login.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rds: Option<Rds>,
    /// A server may log in while it starts, for no caller.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub startup: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rds {
    /// The name of a secret. A federated key has its own id.
    pub key_id: Option<String>,
    pub region: String,
}

impl Database {
    /// The Redis user that `requirepass` sets the password of.
    pub const DEFAULT_REDIS_USER: &str = "default";
}

impl Service {
    pub fn http(&self) -> Option<&Http> {
        if let Self::Https(http) = self { Some(http) } else { None }
    }

    pub fn database(&self) -> Option<&Database> {
        match self {
            Self::Https(_) => None,
            Self::Postgres(database) | Self::Mysql(database) | Self::Redis(database) => Some(database),
        }
    }

    /// Whether a server may reach it while it starts.
    pub fn is_open_at_start(&self) -> bool {
        self.http().is_some_and(|http| !http.startup.is_empty()) || self.database().is_some_and(|login| login.startup)
    }

    /// The secrets that its credentials are made of, in the manifest's order.
    pub fn secrets(&self) -> Vec<&str> {
        match self {
            Self::Https(http) => http.auth.iter().flat_map(HttpAuth::secrets).collect(),
            Self::Postgres(database) | Self::Mysql(database) | Self::Redis(database) => {
                let key_id = database.rds.as_ref().and_then(|rds| rds.key_id.as_deref());
                database.secret.as_deref().into_iter().chain(key_id).collect()
            }
        }
    }

    /// The secret that must have all three parts of a key for AWS, as no other names its id.
    pub fn federated_aws_secret(&self) -> Option<&str> {
        if let Some(Database { rds: Some(Rds { key_id: None, .. }), secret, .. }) = self.database() {
            return secret.as_deref();
        }
        let signing = self.http()?.auth.iter().find(|auth| auth.scheme == AuthScheme::Sigv4 { key_id: None });
        signing.map(|auth| auth.secret.as_str())
    }

    /// Those that the upstream could echo. PostgreSQL's SCRAM never sends the password.
    pub fn sent_secrets(&self) -> Vec<&str> {
        match self {
            Self::Https(http) => http.auth.iter().flat_map(HttpAuth::sent_secrets).collect(),
            Self::Postgres(Database { token: false, .. }) => Vec::new(),
            Self::Postgres(_) | Self::Mysql(_) | Self::Redis(_) => self.secrets(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_password_login_keeps_its_bytes() {
        let stored = r#"{"postgres":{"user":"agent","database":"app","secret":"pg"}}"#;
        assert_eq!(serde_json::to_string(&serde_json::from_str::<Service>(stored).unwrap()).unwrap(), stored);
    }

    #[test]
    fn every_secret_that_a_login_may_send_is_masked() {
        let granted = |token| Database { secret: Some("key".into()), token, ..Database::default() };
        assert!(Service::Postgres(granted(false)).sent_secrets().is_empty());
        for service in
            [Service::Postgres(granted(true)), Service::Mysql(granted(false)), Service::Redis(granted(false))]
        {
            assert_eq!(service.sent_secrets(), ["key"]);
        }
    }
}
