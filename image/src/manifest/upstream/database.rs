//! Upstreams that are databases.

use percent_encoding::percent_decode_str;
use strongroom_protocol::deployment::{Database, Rds, Service};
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
    let startup = table.optional("startup", |node| {
        node.deserialize().map_err(|_| node.error("a database has no rules; write `startup = true` to allow a login"))
    })?;
    let granted = |(user, database), types: &[&str]| {
        let login = table.optional("auth", |node| auth(node, types, secrets, url))?;
        Ok(Database { user, database, startup: startup.unwrap_or(false), ..login.unwrap_or_default() })
    };
    match url.scheme() {
        "redis" => Err(at.error("the gateway reaches Redis only over TLS; write rediss://")),
        // Redis takes a token as it takes a password.
        "rediss" => granted(redis_names(at, url)?, &["password"]).map(Service::Redis),
        "mysql" => granted(sql_names(at, url)?, &["password", "token", "sigv4"]).map(Service::Mysql),
        _ => granted(sql_names(at, url)?, &["password", "token", "sigv4"]).map(Service::Postgres),
    }
}

/// Leaves the names empty.
fn auth(node: &Node, types: &[&str], secrets: &[&str], url: &Url) -> Read<Database> {
    let auth = node.table(&["type", "secret", "key_id", "region"])?;
    let kind = auth.required("type")?.among("type", types)?;
    let rds = if kind == "sigv4" {
        let key_id = auth.optional("key_id", |id| id.among("secret", secrets))?;
        Some(Rds { key_id, region: region(&auth, url)? })
    } else {
        auth.without(&["key_id", "region"], "this key belongs to type = \"sigv4\"")?;
        None
    };
    let secret = Some(auth.required("secret")?.among("secret", secrets)?);
    Ok(Database { secret, token: kind != "password", rds, ..Database::default() })
}

fn region(auth: &Table, url: &Url) -> Read<String> {
    let in_host = url.host_str().and_then(|host| host.strip_suffix(".rds.amazonaws.com")?.rsplit('.').next());
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    match auth.optional("region", Node::text)?.or(in_host) {
        Some(region) if (1..=64).contains(&region.len()) && region.bytes().all(is_plain) => Ok(region.into()),
        _ => Err(auth.node.error("name the database's `region`, such as \"eu-west-1\"")),
    }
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
