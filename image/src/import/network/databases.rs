//! Databases, whether a URL, a connection string or several settings name them.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use strongroom_protocol::labels::Label;
use url::Url;

use super::Granter;
use crate::import::draft::table;
use crate::import::finding::pairs;
use crate::import::words::{Words, is_among};
use crate::services::writing::labels_entry;

const UNSPOKEN_SCHEMES: &str = "amqp amqps bolt imap imaps ldap ldaps mongodb mssql neo4j oracle smtp smtps sqlserver";

#[derive(Default)]
struct Login {
    /// As an upstream has it.
    scheme: &'static str,
    host: String,
    port: Option<u16>,
    user: String,
    database: String,
    /// The index of its password among the tokens.
    token: Option<usize>,
}

fn scheme_named(name: &str) -> Option<&'static str> {
    let name = name.to_lowercase();
    let kinds = [
        ("postgres", "postgres"),
        ("pg", "postgres"),
        ("mysql", "mysql"),
        ("mariadb", "mysql"),
        ("redis", "rediss"),
        ("valkey", "rediss"),
    ];
    kinds.into_iter().find(|(start, _)| name.starts_with(start)).map(|(_, scheme)| scheme)
}

impl Login {
    /// Takes over a setting, or a part of a connection string, if its name says what it is.
    fn take(&mut self, name: &Words, value: &str) {
        let name = name.join("");
        let ends = |endings: &str| endings.split(' ').any(|ending| name.ends_with(ending));
        if ends("HOST HOSTNAME SERVER") {
            self.host = value.into();
        } else if ends("PORT") {
            self.port = value.parse().ok();
        } else if ends("USER USERNAME USERID UID") {
            self.user = value.into();
        } else if ends("DATABASE DB DBNAME DATABASENAME") {
            self.database = value.into();
        }
    }
}

impl Granter<'_, '_> {
    pub(super) fn databases(&mut self) {
        for (index, setting) in self.settings.iter().enumerate().filter(|(_, setting)| setting.is_plain()) {
            let token = self.tokens.iter().position(|token| token.setting == index);
            let url = Url::parse(setting.value.trim_start_matches("jdbc:")).ok().filter(Url::has_host);
            let kind = url.as_ref().and_then(|url| url.scheme().split('+').next()).unwrap_or_default();
            if is_among(kind, UNSPOKEN_SCHEMES) {
                self.draft.note(format!("cannot reach its {kind} server, as the gateway does not speak that protocol"));
                token.into_iter().for_each(|token| self.tokens[token].is_settled = true);
            } else if let Some(login) =
                url.as_ref().and_then(in_url).or_else(|| self.in_pairs(&setting.value, &setting.words))
            {
                let password = token.or_else(|| self.password_for(login.scheme));
                self.connect(Login { token: password, ..login });
            }
        }
        if let Some(login) = self.in_settings() {
            self.connect(login);
        }
        self.unset_urls();
    }

    /// A database's URL is often asked for as a password, and says nothing until it has a value.
    fn unset_urls(&mut self) {
        let lacks_database = self.scheme_of_package().is_some() && self.draft.upstreams.is_empty();
        for token in self.tokens.iter_mut().filter(|token| !token.is_settled) {
            let setting = &self.settings[token.setting];
            let is_url = setting.words.ends_with("CONNECTION DSN STRING URI URL") && !setting.words.has("WEBHOOK")
                || lacks_database && setting.name.is_empty();
            if let Some(variable) = token.unset.as_ref().filter(|_| is_url && setting.secret.is_some()) {
                token.is_settled = true;
                self.draft.note(format!(
                    "has no upstream for a URL that has no value here; set {variable} to it, and import again"
                ));
            }
        }
    }

    fn scheme_of_package(&self) -> Option<&'static str> {
        self.subject.words.join(" ").split(' ').find_map(scheme_named)
    }

    fn in_pairs(&self, text: &str, name: &Words) -> Option<Login> {
        let libpq = text.contains("dbname=").then_some("postgres");
        let scheme = scheme_named(name.first()).or(libpq).or_else(|| self.scheme_of_package())?;
        let mut login = Login { scheme, ..Login::default() };
        pairs(text)?.into_iter().for_each(|(_, name, value)| login.take(&Words::of(name), value.trim()));
        Some(login).filter(|login| !login.host.is_empty())
    }

    /// Whether a setting of this name may be about a database of this kind: `PGHOST`, `DB_USER` or `--port`.
    fn is_about(&self, name: &Words, scheme: &str) -> bool {
        let is_neutral =
            name.has("DB DATABASE") || !name.join(" ").contains(' ') && self.scheme_of_package() == Some(scheme);
        scheme_named(name.first()).map_or(is_neutral, |named| named == scheme)
    }

    fn password_for(&self, scheme: &str) -> Option<usize> {
        self.tokens.iter().position(|token| {
            let is_password =
                ["PASSWORD", "PASS", "PWD", "PW", "AUTH", "P"].iter().any(|end| token.variable.ends_with(end));
            is_password && !token.is_settled && token.place.is_none() && self.is_about(&token.words, scheme)
        })
    }

    fn in_settings(&mut self) -> Option<Login> {
        let plain = || self.settings.iter().enumerate().filter(|(_, setting)| setting.is_plain());
        let is_host = |words: &Words| words.join("").ends_with("HOST");
        let named = plain()
            .filter(|(_, setting)| is_host(&setting.words))
            .find_map(|(_, setting)| scheme_named(setting.words.first()));
        let by_port = plain().find_map(|(_, setting)| match setting.value.as_str() {
            "5432" => Some("postgres"),
            "3306" => Some("mysql"),
            _ => None,
        });
        let scheme = named.or_else(|| self.scheme_of_package()).or(by_port)?;
        let mut login = Login { scheme, token: self.password_for(scheme), ..Login::default() };
        let own = Vec::from_iter(plain().filter(|(_, setting)| self.is_about(&setting.words, scheme)));
        for (_, setting) in own.iter().filter(|(_, setting)| !setting.value.contains("://")) {
            login.take(&setting.words, &setting.value);
        }
        for address in self.addresses.iter_mut().filter(|address| !address.is_url) {
            address.is_claimed |= own.iter().any(|(index, _)| *index == address.setting);
        }
        Some(login).filter(|login| !login.host.is_empty())
    }

    fn connect(&mut self, mut login: Login) {
        if login.scheme == "postgres" {
            if login.user.is_empty() {
                // Clients of PostgreSQL log in as the user that runs them.
                let own = self.settings.iter().find(|setting| setting.name == "PGUSER").map(|setting| &setting.value);
                login.user = own.or(self.draft.options.variables.get("USER")).map_or("postgres", String::as_str).into();
                self.draft.env.insert("PGUSER".into(), login.user.as_str().into());
            }
            if login.database.is_empty() {
                login.database = login.user.clone();
            }
        }
        let Login { scheme, host, port, user, database, token } = login;
        if scheme == "mysql" && (user.is_empty() || database.is_empty()) {
            return self.draft.note(
                "its database has no upstream, as that needs a user and one database; see `strongroom add mysql`",
            );
        }
        let escaped = |text: &str| {
            utf8_percent_encode(text, NON_ALPHANUMERIC).to_string().replace("%5F", "_").replace("%2D", "-")
        };
        let user = if user.is_empty() { user } else { escaped(&user) + "@" };
        let origin = format!("{host}{}", port.map(|port| format!(":{port}")).unwrap_or_default());
        if self
            .draft
            .upstreams
            .iter()
            .any(|upstream| upstream.url.starts_with(scheme) && upstream.url.contains(&origin))
        {
            return self.draft.note(format!("has only its first login at {origin}; make a second server for another"));
        }
        let mut keys = table([("startup", true.into())]);
        keys.extend(labels_entry(Label::Private));
        let mut name = self.draft.free_name(&self.draft.name);
        if let Some(token) = token.map(|index| &mut self.tokens[index]) {
            token.is_settled = true;
            name = token.secret.clone();
            keys.insert("auth".into(), table([("type", "password".into()), ("secret", name.as_str().into())]).into());
        }
        keys.extend(super::unknown::dial(&host, port.unwrap_or(usual_port(scheme))));
        self.draft.upstream(&name, &format!("{scheme}://{user}{origin}/{}", escaped(&database)), &keys);
        self.draft.note(format!(
            "may do at {origin} all that its user may. The gateway needs TLS there; give a private authority as `ca` in [upstreams.{name}]"
        ));
    }
}

fn usual_port(scheme: &str) -> u16 {
    match scheme {
        "postgres" => 5432,
        "mysql" => 3306,
        _ => 6379,
    }
}

fn in_url(url: &Url) -> Option<Login> {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut login = Login {
        scheme: scheme_named(url.scheme())?,
        host: url.host_str()?.into(),
        port: url.port(),
        user: decoded(url.username()),
        database: decoded(url.path().trim_start_matches('/')),
        token: None,
    };
    url.query_pairs().filter(|(name, _)| name == "user").for_each(|(_, user)| login.user = user.into());
    Some(login)
}
