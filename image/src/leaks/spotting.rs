//! Tells a credential from a setting, by names and shapes.
//!
//! It errs towards yes: a setting taken for a secret is soon noticed, and a secret left in the manifest is not.

use crate::leaks;

const SECRET_WORDS: &[&str] = &[
    "AUTH",
    "AUTHORIZATION",
    "BEARER",
    "COOKIE",
    "COOKIES",
    "CRED",
    "CREDS",
    "HEADER",
    "HEADERS",
    "JWT",
    "MNEMONIC",
    "PAT",
    "PIN",
    "PSK",
    "PW",
    "SIG",
    "SIGNATURE",
    "WEBHOOK",
];
/// These count at the end of a longer word too, as in `PGPASSWORD`.
const SECRET_ENDINGS: &[&str] = &[
    "CREDENTIAL",
    "CREDENTIALS",
    "KEY",
    "PASS",
    "PASSCODE",
    "PASSPHRASE",
    "PASSWD",
    "PASSWORD",
    "PASSWORDS",
    "PSWD",
    "PWD",
    "SECRET",
    "SECRETS",
    "TOKEN",
];
/// These count only as a name's last word.
const SECRET_LAST_WORDS: &[&str] = &["PEPPER", "SALT"];
/// A name that ends with one of these says something about a credential, and is none.
const SETTING_WORDS: &[&str] = &["FILE", "PATH", "DIR", "MODE", "TYPE", "METHOD", "URL", "ID", "NAME", "LIMIT"];
/// Names that end so, and are credentials all the same.
const SECRET_PHRASES: &[[&str; 2]] = &[["SECRET", "ID"], ["SESSION", "ID"], ["WEBHOOK", "URL"]];
const TOKEN_PREFIXES: &[&str] =
    &["ghp_", "gho_", "github_pat_", "glpat-", "xox", "sk-", "sk_", "ntn_", "hvs.", "eyJ", "Bearer ", "Basic "];
/// How clients of MySQL, MongoDB, SQL Server, Redis and LDAP take a password.
const PASSWORD_OPTIONS: &[&str] = &["-p", "-P", "-a", "-w"];

/// In upper case, split at punctuation, digits and camel case.
pub(crate) fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for character in name.chars() {
        if character.is_ascii_uppercase() && spaced.ends_with(|last: char| last.is_ascii_lowercase()) {
            spaced.push(' ');
        }
        spaced.push(character);
    }
    spaced.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty()).map(str::to_uppercase).collect()
}

pub(crate) fn names_credential(name: &str) -> bool {
    let words = words(name);
    let is_secret =
        |word: &String| SECRET_WORDS.contains(&word.as_str()) || SECRET_ENDINGS.iter().any(|end| word.ends_with(end));
    let is_setting = words.last().is_some_and(|last| SETTING_WORDS.contains(&last.as_str()));
    let is_phrase = words.last_chunk::<2>().is_some_and(|last| SECRET_PHRASES.iter().any(|phrase| last == phrase));
    let is_last = words.last().is_some_and(|last| SECRET_LAST_WORDS.contains(&last.as_str()));
    is_phrase || is_last || !is_setting && words.iter().any(is_secret)
}

/// `${NAME}`, `${env:NAME}` or `${NAME:-default}`, as the name and the default.
pub(crate) fn reference(value: &str) -> Option<(&str, Option<&str>)> {
    let inner = value.strip_prefix("${")?.strip_suffix('}')?;
    let inner = inner.strip_prefix("env:").unwrap_or(inner);
    Some(inner.split_once(":-").map_or((inner, None), |(name, default)| (name, Some(default))))
}

/// Whether the whole value of this variable or option is a credential.
pub(crate) fn is_credential(name: &str, value: &str) -> bool {
    // The same letters stand for a port, a path and an address.
    let is_setting =
        value.starts_with(['/', '.']) || value.parse::<u16>().is_ok() || value.parse::<std::net::IpAddr>().is_ok();
    !matches!(value, "" | "true" | "false")
        && (names_credential(name)
            || PASSWORD_OPTIONS.contains(&name) && !is_setting
            || matches!(name, "-u" | "--user" | "--login") && value.contains(':')
            || reference(value).is_some_and(|(variable, _)| names_credential(variable))
            || TOKEN_PREFIXES.iter().any(|prefix| value.starts_with(prefix))
            || !value.starts_with('/') && value.split(|c: char| !c.is_ascii_alphanumeric()).any(looks_random)
            || looks_encoded(value))
}

pub(crate) fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

/// Random bytes in base64, whose `-` and `_` cut it into short runs. Words, as in a model's name, change less often
/// between small letters, capitals and digits, and have more dashes.
fn looks_encoded(value: &str) -> bool {
    let text = value.trim_end_matches('=').as_bytes();
    let is_break = |pair: &&[u8]| {
        let is_inside = pair.iter().all(u8::is_ascii_alphanumeric);
        is_inside && pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
            || pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()
    };
    let breaks = text.windows(2).filter(is_break).count();
    let dashes = text.iter().filter(|byte| b"-_".contains(byte)).count();
    let is_mixed = [u8::is_ascii_lowercase, u8::is_ascii_uppercase].iter().all(|kind| text.iter().any(kind));
    let is_camel_case =
        !text.iter().any(u8::is_ascii_digit) && !text.windows(3).any(|run| run.iter().all(u8::is_ascii_uppercase));
    let is_base64 = text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_+".contains(byte));
    text.len() >= 20 && is_base64 && is_mixed && !is_camel_case && breaks >= 5.max(dashes * 2)
}

fn looks_random(run: &str) -> bool {
    run.len() >= 24 && run.contains(|c: char| c.is_ascii_digit()) && run.contains(char::is_alphabetic)
}

/// Whether there is a credential somewhere in it, as in a connection string, a JSON document or a shell's line.
pub(crate) fn holds_credential(value: &str) -> bool {
    let value = match reference(value) {
        Some((_, Some(default))) => default,
        Some((variable, None)) if !variable.contains('}') => return false,
        _ => value,
    };
    let words = Vec::from_iter(value.split_whitespace().map(|word| word.trim_matches(['"', '\''])));
    let is_given =
        |pair: &[&str]| pair[0].starts_with('-') && !pair[1].starts_with('-') && is_credential(pair[0], pair[1]);
    assigned(value).any(|(name, _)| names_credential(name))
        || words.iter().any(|word| has_login(word) || attached_password(word).is_some())
        || words.iter().any(|word| TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix)))
        || words.windows(2).any(is_given)
        || value.contains("://") && has_login(value)
        || leaks::holds_key(value)
}

/// Whether this line of a file of settings gives a credential a value of its own.
pub(crate) fn sets_credential(line: &str) -> bool {
    let is_literal =
        |value: &str| !value.starts_with(['$', '{', '[', '<']) && value.trim_end_matches(['"', ',']).len() >= 6;
    !line.trim_start().starts_with('#')
        && assigned(line).any(|(name, value)| {
            names_credential(name) && is_literal(value) || value.starts_with("//") && has_login(line)
        })
}

/// Whether a word of this text begins as a service's tokens do, and is as long as one.
pub(crate) fn has_token(text: &str) -> bool {
    let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
    words.any(|word| word.len() >= 24 && TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix)))
}

/// Each `name=…` and `name: …`, as the name and all that follows.
fn assigned(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let filler = [' ', '\t', '"', '\'', '\\'];
    let pairs = text.match_indices(['=', ':']).map(move |(at, _)| {
        let before = text[..at].trim_end_matches(filler);
        let name = before.rsplit(|c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c)).next().unwrap_or_default();
        (name, text[at + 1..].trim_start_matches(filler))
    });
    pairs.filter(|(name, rest)| !rest.is_empty() && !is_address(name, rest))
}

/// Whether the two sides of a colon are a host and its port, as in `auth.example.com:443/path`.
fn is_address(before: &str, after: &str) -> bool {
    before.contains('.') && after.split('/').next().is_some_and(|port| port.parse::<u16>().is_ok())
}

/// `user:password@host`, with or without a scheme, or Oracle's `user/password@host`.
fn has_login(text: &str) -> bool {
    let Some((before, host)) = text.rsplit_once('@') else { return false };
    match before.split_once("://") {
        Some((_, login)) => login.split_once(':').is_some_and(|(user, rest)| {
            let is_in_path = user.contains('/') || rest.contains('/') && is_address(user, rest);
            !is_in_path
        }),
        None => {
            let is_package_or_path = before.starts_with(['@', '/', '.', '~']) || before.ends_with(['/', ':']);
            !host.is_empty() && !is_package_or_path && before.contains([':', '/'])
        }
    }
}

/// The password in `-pPASSWORD`, as MySQL's clients take it.
pub(crate) fn attached_password(word: &str) -> Option<&str> {
    let rest = word.strip_prefix("-p").or_else(|| word.strip_prefix("-P"))?;
    // Programs written in Go have long options with one dash.
    let is_option = matches!(rest.split('=').next(), Some("" | "ort" | "ath" | "rofile" | "roject" | "roxy"));
    let is_named = rest.starts_with("ass") || rest.starts_with("wd");
    (!is_option && !is_named && rest.parse::<u16>().is_err()).then_some(rest)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(14), ..Default::default() })]

        #[test]
        fn a_named_password_is_seen_among_any_text(before in "\\PC{0,20}", password in "[A-Za-z0-9é#/@]{1,12}", after in "\\PC{0,20}") {
            let text = format!("x{before};Password={password}{after}");
            prop_assert!(holds_credential(&text));
        }
    }
}
