//! Upstreams that are databases.

use percent_encoding::percent_decode_str;
use strongroom_protocol::deployment::{Database, Service};
use url::Url;

use crate::manifest::node::{Read, Table};

/// The port that a URL means if it names none. `None` if the scheme is not a database's.
pub(super) fn usual_port(scheme: &str) -> Option<u16> {
    matches!(scheme, "postgres" | "postgresql").then_some(5432)
}

/// For error messages.
pub(super) const SCHEMES: &str = "postgres";

pub(super) fn read(table: &Table, url: &Url, secrets: &[&str]) -> Read<Service> {
    table.without(
        &["allow", "ask", "encoded_slashes"],
        "rules apply to HTTP; for a database the role's rights are the boundary",
    )?;
    let at = table.required("url")?;
    if url.query().is_some() || url.fragment().is_some() {
        return Err(at.error("leave out the parameters: TLS is always verified, and `ca` names its roots"));
    }
    let part = |text| {
        let decoded = percent_decode_str(text).decode_utf8().ok();
        let decoded = decoded.filter(|part| !part.is_empty() && !part.contains(char::is_control));
        decoded.map(String::from).ok_or_else(|| at.error("expected \"postgres://USER@HOST/DATABASE\""))
    };
    let secret = table.optional("auth", |auth| {
        let auth = auth.table(&["type", "secret"])?;
        auth.required("type")?.among("type", ["password"])?;
        auth.required("secret")?.among("secret", secrets)
    })?;
    Ok(Service::Postgres(Database {
        user: part(url.username())?,
        database: part(url.path().trim_start_matches('/'))?,
        secret,
    }))
}
