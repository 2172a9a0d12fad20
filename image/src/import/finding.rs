//! Finds where in a value its credentials stand, so that the rest of it can stay.

use std::ops::Range;

use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;

use super::reading::{first_secret, secret_in};
use super::words::{Words, is_among, names_secret};
use crate::leaks::spotting::{holds_credential, is_credential, is_uuid};

/// Values that choose a way to log in.
const MODES: &str = "0 1 azcli basic bearer env envvar false interactive no none oauth off on pat true yes";
const KEY_FILES: &str = "json p12 p8 pem pfx pickle";
/// A password may end so too.
const OTHER_FILES: &str = "cfg conf crt env ini key toml txt yaml yml";
/// In a URL, what follows one of these names a thing.
const NAMING_WORDS: &str = "ACCOUNT ACCOUNTS ENVIRONMENT ENVIRONMENTS ID IDS ORG ORGANIZATION ORGANIZATIONS ORGS PROJECT \
    PROJECTS REALMS SUBSCRIPTIONS TEAM TEAMS TENANT TENANTS WORKSPACE WORKSPACES";
/// From this length, what follows `code=` or `private_` in a URL is no word.
const MIN_CODE_BYTES: usize = 16;
/// A value with more is taken whole.
const MAX_PARTS: usize = 16;

/// Where a request carries a credential.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Place {
    Header {
        name: String,
        prefix: String,
    },
    Query(String),
    /// After this start of the path.
    Path(String),
    /// Beside this user.
    Password(String),
}

pub(super) struct Found {
    pub(super) range: Range<usize>,
    /// Where its name begins, if the value has that too.
    named_from: usize,
    pub(super) value: String,
    /// What the value calls it.
    pub(super) label: String,
    pub(super) place: Option<Place>,
    /// It is a longer text, from which the credential could not be told apart.
    pub(super) is_mixed: bool,
    pub(super) doubt: Doubt,
}

/// A UUID with no telling name may be a key, or the id of a tenant or a page.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Doubt {
    None,
    MayBeId,
    /// The word before it says so.
    LikelyId,
}

impl Doubt {
    fn of(before: &str, value: &str) -> Self {
        match is_uuid(value) && !names_secret(before) {
            false => Self::None,
            true if Words::of(before).ends_with(NAMING_WORDS) => Self::LikelyId,
            true => Self::MayBeId,
        }
    }
}

impl Found {
    fn at(start: usize, value: &str, label: &str, place: Option<Place>) -> Self {
        let range = start..start + value.len();
        let (value, label) = (value.into(), label.into());
        Self { range, named_from: start, value, label, place, is_mixed: false, doubt: Doubt::None }
    }

    fn moved(self, by: usize, named_from: usize) -> Self {
        Self { range: self.range.start + by..self.range.end + by, named_from, ..self }
    }
}

/// Credentials from anywhere in the configuration, which may stand again under a harmless name.
#[derive(Default)]
pub(super) struct Finder {
    pub(super) known: Vec<String>,
}

impl Finder {
    pub(super) fn is_in(&self, text: &str) -> bool {
        holds_credential(text) || first_secret(text).is_some() || self.is_known_in(text)
    }

    pub(super) fn is_known_in(&self, text: &str) -> bool {
        self.known.iter().any(|value| text.contains(value))
    }

    /// The credentials in the value of this variable or option, in order.
    pub(super) fn find(&self, name: &str, value: &str) -> Vec<Found> {
        if let Some(found) = after_scheme("Authorization", value) {
            return vec![found];
        }
        let has_headers = Words::of(name).ends_with("HEADER HEADERS") || name == "-H";
        if secret_in(value).is_none() && (has_headers || !names_secret(name)) {
            let parts = self.in_json(value, has_headers).or_else(|| in_url(value)).or_else(|| {
                let (header, text) = header_line(value).filter(|(header, _)| has_headers || names_secret(header))?;
                let found = self.in_header(header, text).into_iter();
                Some(found.map(|found| found.moved(value.len() - text.len(), 0)).collect())
            });
            if let Some(parts) = parts.or_else(|| in_pairs(value)).filter(|parts| self.are_all(value, parts)) {
                return parts;
            }
        }
        let is_whole = is_secret(name, value) || self.known.iter().any(|known| known == value);
        if !is_whole && name.is_empty() && is_uuid(value) {
            return vec![Found { doubt: Doubt::MayBeId, ..Found::at(0, value, name, None) }];
        }
        let whole = Found { is_mixed: !is_whole, ..Found::at(0, value, name, None) };
        Vec::from_iter((is_whole || self.is_in(value)).then_some(whole))
    }

    pub(super) fn in_header(&self, name: &str, value: &str) -> Option<Found> {
        let place = Place::Header { name: name.into(), prefix: String::new() };
        let is_one = is_secret(name, value) || self.is_in(value);
        after_scheme(name, value).or_else(|| is_one.then(|| Found::at(0, value, name, Some(place))))
    }

    fn in_json(&self, text: &str, has_headers: bool) -> Option<Vec<Found>> {
        let document: Value = serde_json::from_str(text).ok().filter(Value::is_object)?;
        let (mut parts, mut open) = (Vec::<Found>::new(), vec![("", &document)]);
        while let Some((key, value)) = open.pop() {
            match value {
                Value::Object(members) => open.extend(members.iter().map(|(key, value)| (key.as_str(), value))),
                Value::Array(items) => open.extend(items.iter().map(|item| (key, item))),
                Value::String(leaf) => {
                    let inside =
                        if has_headers { Vec::from_iter(self.in_header(key, leaf)) } else { self.find(key, leaf) };
                    for found in inside.into_iter().take(MAX_PARTS + 1 - parts.len()) {
                        // One that is written with escapes is not found, and the whole text is then the secret.
                        let at = text.find(&format!("\"{leaf}\""))? + 1;
                        parts.push(found.moved(at, text[..at].rfind(&format!("\"{key}\""))?));
                    }
                }
                _ => {}
            }
        }
        parts.sort_by_key(|found| found.range.start);
        Some(parts)
    }

    /// Whether nothing of a credential is left of the text without these parts.
    fn are_all(&self, text: &str, parts: &[Found]) -> bool {
        let (mut rest, mut end) = (String::new(), 0);
        for found in parts {
            if found.is_mixed || found.range.start < end {
                return false;
            }
            rest += &text[end..found.named_from.max(end)];
            end = found.range.end;
        }
        parts.len() <= MAX_PARTS && !self.is_in(&(rest + &text[end..]))
    }
}

/// Whether the whole value is a credential.
fn is_secret(name: &str, value: &str) -> bool {
    let extension = value.rsplit_once('.').map_or("", |(_, extension)| extension);
    let is_password =
        ["PASS", "PASSPHRASE", "PASSWD", "PASSWORD", "PWD"].iter().any(|end| name.to_uppercase().ends_with(end));
    let may_be_file = value.contains('/') || !names_secret(name) || Words::of(name).has("CREDENTIALS CREDS");
    let has_extension = is_among(extension, KEY_FILES) || may_be_file && is_among(extension, OTHER_FILES);
    let is_file = !is_password && (value.starts_with("./") || value.starts_with("~/") || has_extension);
    let is_path = value.starts_with('/') && std::path::Path::new(value).exists();
    if value.is_empty() || is_among(value, MODES) || is_file || is_path {
        return false;
    }
    // An account's or a page's id looks as random as a token.
    let is_id = Words::of(name).ends_with("ID IDS SID REF")
        && value.chars().all(|c| c.is_ascii_alphanumeric() || "-,.".contains(c));
    let short_option = if name.len() == 2 || matches!(name, "--user" | "--login") { name } else { "" };
    secret_in(value).is_some() || names_secret(name) || !is_id && is_credential(short_option, value)
}

/// The token in `Bearer x`.
fn after_scheme(header: &str, value: &str) -> Option<Found> {
    let (scheme, token) = value.split_once(' ').filter(|(_, token)| !token.is_empty() && !token.contains(' '))?;
    let place = Place::Header { name: header.into(), prefix: format!("{scheme} ") };
    let is_scheme = is_among(&scheme.to_lowercase(), "api-key apikey basic bearer sentry-bearer token");
    is_scheme.then(|| Found { named_from: 0, ..Found::at(scheme.len() + 1, token, "token", Some(place)) })
}

pub(super) fn header_line(text: &str) -> Option<(&str, &str)> {
    let (name, value) = text.split_once(':')?;
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    is_name.then(|| (name, value.trim_start()))
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

/// `None` if it is no URL, or one in which it is not clear where a credential ends.
pub(super) fn in_url(text: &str) -> Option<Vec<Found>> {
    let start = text.find("://")? + 3;
    Url::parse(text.trim_start_matches("jdbc:")).ok().filter(|_| !text.contains([' ', ';']))?;
    let end_from = |from: usize, ends: &[char]| text[from..].find(ends).map_or(text.len(), |at| from + at);
    let (path, query) = (end_from(start, &['/', '?', '#']), end_from(start, &['?', '#']));
    let part = |at, written: &str, label: &str, place, named_from| Found {
        value: decoded(written),
        named_from,
        ..Found::at(at, written, label, Some(place))
    };
    let mut parts = Vec::new();
    if let Some((login, _)) = text[start..path].rsplit_once('@') {
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        // An `@` further on means that the password was not escaped.
        if text[path..].contains('@') || is_secret("", user) {
            return None;
        }
        let colon = start + user.len();
        let place = Place::Password(decoded(user));
        parts.extend((!password.is_empty()).then(|| part(colon + 1, password, "password", place, colon)));
    }
    let (mut at, mut before) = (path, "");
    for segment in text[path..query].split('/') {
        let is_private = segment.strip_prefix("private_").is_some_and(|rest| rest.len() >= MIN_CODE_BYTES);
        if is_secret("", segment) || is_private || is_uuid(segment) {
            let found = part(at, segment, "token", Place::Path(text[path..at].into()), at);
            parts.push(Found { doubt: Doubt::of(before, segment), ..found });
        }
        (at, before) = (at + segment.len() + 1, segment);
    }
    for pair in text.get(query + 1..).unwrap_or_default().split('&') {
        let (name, value) = pair.split_once('=').unwrap_or(("", pair));
        let is_code = name == "code" && value.len() >= MIN_CODE_BYTES;
        if is_secret(name, value) || is_secret(name, &decoded(value)) || is_code || is_uuid(value) {
            let found = part(at + pair.len() - value.len(), value, name, Place::Query(decoded(name)), at);
            parts.push(Found { doubt: if is_code { Doubt::None } else { Doubt::of(name, value) }, ..found });
        }
        at += pair.len() + 1;
    }
    Some(parts)
}

/// The pairs of `host=db password=x` or `Server=db;Password=x`, each with where it begins.
pub(super) fn pairs(text: &str) -> Option<Vec<(usize, &str, &str)>> {
    let (mut pairs, mut at) = (Vec::new(), 0);
    for piece in text.split(if text.contains(';') { ';' } else { ' ' }) {
        if !piece.trim().is_empty() {
            let (name, value) = piece.split_once('=')?;
            pairs.push((at, name, value));
        }
        at += piece.len() + 1;
    }
    (pairs.len() > 1 && !text.contains(['"', '\'', '{', '\\'])).then_some(pairs)
}

fn in_pairs(text: &str) -> Option<Vec<Found>> {
    let secrets = pairs(text)?.into_iter().filter(|(_, name, value)| is_secret(name.trim(), value.trim()));
    let found = secrets.map(|(at, name, value)| {
        let start = at + name.len() + 1 + value.len() - value.trim_start().len();
        Found { named_from: at, ..Found::at(start, value.trim(), name.trim(), None) }
    });
    Some(found.collect())
}
