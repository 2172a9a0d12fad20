//! Upstreams that are databases.

use percent_encoding::percent_decode_str;
use strongroom_protocol::deployment::{Database, Service};
use url::Url;

use crate::manifest::node::{Node, Read, Table};

/// The port that a URL means if it names none. `None` if the scheme is not a database's.
pub(super) fn usual_port(scheme: &str) -> Option<u16> {
    match scheme {
        "postgres" | "postgresql" => Some(5432),
        "mysql" => Some(3306),
        "rediss" | "redis" => Some(6379),
        _ => None,
    }
}

/// For error messages.
pub(super) const SCHEMES: &str = "postgres, mysql, rediss";

pub(super) fn read(table: &Table, url: &Url, secrets: &[&str]) -> Read<Service> {
    table.without(
        &["allow", "ask", "encoded_slashes"],
        "rules apply to HTTP; for a database the role's rights are the boundary",
    )?;
    let at = table.required("url")?;
    if url.query().is_some() || url.fragment().is_some() {
        return Err(at.error("leave out the parameters: TLS is always verified, and `ca` names its roots"));
    }
    let granted = |(user, database), types: &[&str]| {
        let auth = table.optional("auth", |node| auth(node, types, secrets))?;
        let (secret, token) = auth.map_or((None, false), |(secret, token)| (Some(secret), token));
        Ok(Database { user, database, secret, token })
    };
    match url.scheme() {
        "redis" => Err(at.error("the gateway reaches Redis only over TLS; write rediss://")),
        // Redis takes a token as it takes a password.
        "rediss" => granted(redis_names(at, url)?, &["password"]).map(Service::Redis),
        "mysql" => granted(sql_names(at, url)?, &["password", "token"]).map(Service::Mysql),
        _ => granted(sql_names(at, url)?, &["password", "token"]).map(Service::Postgres),
    }
}

/// The secret, and whether it is a token.
fn auth(node: &Node, types: &[&str], secrets: &[&str]) -> Read<(String, bool)> {
    let auth = node.table(&["type", "secret"])?;
    let is_token = auth.required("type")?.among("type", types)? == "token";
    Ok((auth.required("secret")?.among("secret", secrets)?, is_token))
}

/// The user and the database, either of which may be empty.
fn names(url: &Url) -> Option<(String, String)> {
    let decoded = |text| {
        let decoded = percent_decode_str(text).decode_utf8().ok();
        decoded.filter(|name| !name.contains(char::is_control)).map(String::from)
    };
    decoded(url.username()).zip(decoded(url.path().trim_start_matches('/')))
}

fn sql_names(at: &Node, url: &Url) -> Read<(String, String)> {
    let names = names(url).filter(|(user, database)| !user.is_empty() && !database.is_empty());
    let scheme = if url.scheme() == "mysql" { "mysql" } else { "postgres" };
    names.ok_or_else(|| at.error(format!("expected \"{scheme}://USER@HOST/DATABASE\"")))
}

fn redis_names(at: &Node, url: &Url) -> Read<(String, String)> {
    let expected = || at.error("expected \"rediss://USER@HOST/NUMBER\", with or without the user and the number");
    let (user, database) = names(url).ok_or_else(expected)?;
    let number: u32 = if database.is_empty() { 0 } else { database.parse().map_err(|_| expected())? };
    Ok((if user.is_empty() { Database::DEFAULT_REDIS_USER.into() } else { user }, number.to_string()))
}
