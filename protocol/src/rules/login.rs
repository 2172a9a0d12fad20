//! A database upstream grants one user in one database. What that user may do there is the server's to decide.

use super::Denied;
use crate::deployment::{Database, Origin, Service, Upstream};

/// What a client asks for when it connects.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Login {
    pub user: String,
    /// Empty if the client names none, as those of MySQL and Redis may. It then gets the granted one.
    pub database: String,
    pub replication: bool,
    /// PostgreSQL's other parameters. Each is a setting that the user could also change with `SET`.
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

    /// Whether the upstream of this name grants the login.
    pub fn check(&self, upstream: &str, service: &Service) -> Result<(), Denied> {
        let upstream = upstream.to_owned();
        let Some(Database { user, database, .. }) = service.database() else { return Err(Denied::Scheme { upstream }) };
        // A Redis client that is given no user sends none, or the default one.
        let names_no_user =
            matches!(service, Service::Redis(_)) && ["", Database::DEFAULT_REDIS_USER].contains(&&*self.user);
        if self.replication {
            return Err(Denied::Replication);
        }
        if self.user != *user && !names_no_user {
            return Err(Denied::User { upstream, granted: user.clone(), asked: self.user.clone() });
        }
        if self.database != *database && !self.database.is_empty() {
            return Err(Denied::Database { upstream, granted: database.clone(), asked: self.database.clone() });
        }
        Ok(())
    }
}

/// The name of the upstream that grants this login. `speaks` tells the services that the client can talk to.
pub fn decide_login<'a>(
    upstreams: impl IntoIterator<Item = (&'a str, &'a Upstream)>,
    origin: &Origin,
    speaks: impl Fn(&Service) -> bool,
    login: &Login,
) -> Result<&'a str, Denied> {
    let mut denied = Denied::Host(origin.host.clone());
    for (name, upstream) in upstreams.into_iter().filter(|(_, upstream)| upstream.origin.host == origin.host) {
        match (upstream.origin.port == origin.port, speaks(&upstream.service)) {
            (true, true) => return login.check(name, &upstream.service).map(|()| name),
            (true, false) => return Err(Denied::Scheme { upstream: name.into() }),
            (false, true) => {
                denied = Denied::Port { upstream: name.into(), granted: upstream.origin.port, asked: origin.port }
            }
            (false, false) => {}
        }
    }
    Err(denied)
}
