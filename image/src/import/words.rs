//! The words of a variable, an option or a package, from which the import infers what it is for.

use crate::leaks::spotting::names_credential;
use crate::services;

/// Words that say what kind of credential or address something is, and not whose.
const GENERIC: &str = "ACCESS ACCOUNT API APIKEY APP AUTH AUTHORIZATION BASE BEARER BOT CLIENT DOMAIN EMAIL ENDPOINT \
    HEADER HEADERS HOST HOSTNAME INSTANCE INTEGRATION KEY MCP MY OPENAPI PASS PASSWORD PAT PERSONAL PRIVATE PWD SECRET \
    SERVER SERVICE SITE TOKEN URI URL USER USERNAME X";
/// A key of one of these names a thing, and opens nothing.
const NAMING_KEYS: &str = "CACHE ISSUE PARTITION PRIMARY PROJECT PUBLIC SORT SPACE TAG";
const SWITCHES: &str = "ALLOW DISABLE DISABLED ENABLE ENABLED MAX NO REQUIRE SKIP USE";

/// In upper case.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Words(Vec<String>);

pub(super) fn is_among(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

fn is_version(word: &str) -> bool {
    word.strip_prefix('V').is_some_and(|number| number.parse::<u8>().is_ok())
}

impl Words {
    pub(super) fn of(name: &str) -> Self {
        let mut spaced = String::new();
        for character in name.chars() {
            if character.is_ascii_uppercase() && spaced.ends_with(|last: char| last.is_ascii_lowercase()) {
                spaced.push(' ');
            }
            spaced.push(character);
        }
        let words = spaced.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        Self(words.map(str::to_uppercase).collect())
    }

    /// Here and below, `list` has words with spaces between them.
    pub(super) fn has(&self, list: &str) -> bool {
        self.0.iter().any(|word| is_among(word, list))
    }

    pub(super) fn ends_with(&self, list: &str) -> bool {
        self.0.last().is_some_and(|word| is_among(word, list))
    }

    pub(super) fn has_all(&self, other: &Self) -> bool {
        !other.is_empty() && other.0.iter().all(|word| self.0.contains(word))
    }

    /// Those that say whose it is: `ACME` of `ACME_API_KEY`.
    pub(super) fn owner(&self) -> Self {
        Self(self.0.iter().filter(|word| !is_among(word, GENERIC) && !is_version(word)).cloned().collect())
    }

    pub(super) fn without(&self, list: &str) -> Self {
        Self(self.0.iter().filter(|word| !is_among(word, list)).cloned().collect())
    }

    pub(super) fn first(&self) -> &str {
        self.0.first().map_or("", String::as_str)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn join(&self, joint: &str) -> String {
        self.0.join(joint)
    }
}

/// Whether a variable, option or header of this name holds a credential.
pub(super) fn names_secret(name: &str) -> bool {
    let words = Words::of(name);
    let is_naming_key = matches!(&words.0[..], [.., kind, last] if last == "KEY" && is_among(kind, NAMING_KEYS));
    let is_about_one =
        words.ends_with("DISABLED ENABLED ENV EXPIRY HOST PORT PROVIDER SCHEME TIMEOUT TTL USER USERNAME");
    let is_part_of_one = || services::all().iter().flat_map(|service| &service.extra).any(|extra| extra.is_in(name));
    names_credential(name) && !is_naming_key && !is_about_one && !is_among(words.first(), SWITCHES) || is_part_of_one()
}
