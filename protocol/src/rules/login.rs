//! A PostgreSQL upstream grants one user in one database. What that user may do there is the database's to decide.

use super::Denied;
use crate::deployment::{Database, Origin, Service, Upstream};

/// What a client asks for when it connects.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Login {
    pub user: String,
    pub database: String,
    pub replication: bool,
    /// The other parameters. Each is a setting that the user could also change with `SET`.
    pub settings: Vec<(String, String)>,
}

impl Login {
    /// As in PostgreSQL, the last of a name counts, and the database is the user's namesake unless it is given.
    pub fn from_parameters(parameters: impl IntoIterator<Item = (String, String)>) -> Self {
        let mut login = Self::default();
        for (name, value) in parameters {
            match name.to_ascii_lowercase().as_str() {
                "user" => login.user = value,
                "database" => login.database = value,
                "replication" => login.replication = !["false", "off", "no", "0"].contains(&&*value.to_lowercase()),
                _ => login.settings.push((name, value)),
            }
        }
        if login.database.is_empty() {
            login.database.clone_from(&login.user);
        }
        login
    }
}

/// The name of the upstream that grants this login.
pub fn decide_login<'a>(
    upstreams: impl IntoIterator<Item = (&'a str, &'a Upstream)>,
    origin: &Origin,
    login: &Login,
) -> Result<&'a str, Denied> {
    let mut denied = Denied::Host(origin.host.clone());
    for (name, upstream) in upstreams.into_iter().filter(|(_, upstream)| upstream.origin.host == origin.host) {
        let Service::Postgres(Database { user, database, .. }) = &upstream.service else { continue };
        if upstream.origin.port != origin.port {
            denied = Denied::Port { upstream: name.into(), granted: upstream.origin.port, asked: origin.port };
            continue;
        }
        return if login.replication {
            Err(Denied::Replication)
        } else if login.user != *user {
            Err(Denied::User { upstream: name.into(), granted: user.clone(), asked: login.user.clone() })
        } else if login.database != *database {
            Err(Denied::Database { upstream: name.into(), granted: database.clone(), asked: login.database.clone() })
        } else {
            Ok(name)
        };
    }
    Err(denied)
}
