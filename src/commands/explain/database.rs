//! Explains a login to a database.

use strongroom_protocol::deployment::{Origin, Service, Upstream};
use strongroom_protocol::rules::{Denied, Login, decide_login};
use url::Url;

/// A tool may leave out TLS on its way to the gateway, so `redis` counts too.
pub(super) fn is_scheme(scheme: &str) -> bool {
    matches!(scheme, "postgres" | "postgresql" | "mysql" | "rediss" | "redis")
}

/// The name of the upstream that grants the login.
pub(super) fn decide<'a>(
    upstreams: impl Iterator<Item = (&'a str, &'a Upstream)>,
    origin: &Origin,
    url: &Url,
) -> Result<&'a str, Denied> {
    let speaks = |service: &Service| match service {
        Service::Postgres(_) => is_postgres(url),
        Service::Mysql(_) => url.scheme() == "mysql",
        Service::Redis(_) => url.scheme().starts_with("redis"),
        Service::Https(_) => false,
    };
    decide_login(upstreams, origin, speaks, &login_of(url))
}

fn is_postgres(url: &Url) -> bool {
    url.scheme().starts_with("postgres")
}

fn login_of(url: &Url) -> Login {
    let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (user, database) = (decoded(url.username()), decoded(url.path().trim_start_matches('/')));
    if !is_postgres(url) {
        return Login { user, database, ..Login::default() };
    }
    // As in libpq, the query overrides the user and the database.
    let query = url.query_pairs().map(|(name, value)| (name.replace("dbname", "database"), value.into_owned()));
    Login::from_parameters([("user".into(), user), ("database".into(), database)].into_iter().chain(query))
}
