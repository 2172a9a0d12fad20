//! Takes the credentials out of a server's settings, and declares a secret and an upstream for each.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use serde_json::Value;
use url::{Position, Url};

use super::known::Token;
use super::{quoted, unused_name};
use crate::leaks::is_distinctive;
use crate::leaks::spotting::{attached_password, holds_credential, is_credential, names_credential, reference};
use crate::manifest::{is_variable_name, origin_of};
use crate::services::DeclaredUpstream;

#[derive(Default)]
pub(super) struct Credentials {
    /// `[secrets]` and `[upstreams]`, as TOML.
    pub(super) sections: String,
    /// By secret: its variable, and the value that the configuration had.
    secrets: BTreeMap<String, (String, String)>,
    upstreams: BTreeSet<String>,
    /// Credentials from anywhere in the configuration, which may stand again under a harmless name.
    known: Vec<String>,
}

/// One server's share of the credentials.
pub(super) struct Grants<'a> {
    all: &'a mut Credentials,
    server: &'a str,
    origins: Vec<String>,
    /// Those that have no upstream yet.
    tokens: Vec<Token>,
    pub(super) uses: Vec<String>,
    pub(super) notes: Vec<String>,
}

enum Cleaned {
    Text(String),
    /// By its name.
    Secret(String),
}

impl Credentials {
    pub(super) fn for_server<'a>(&'a mut self, server: &'a str) -> Grants<'a> {
        Grants { all: self, server, origins: Vec::new(), tokens: Vec::new(), uses: Vec::new(), notes: Vec::new() }
    }

    /// For a second pass over the configuration, which knows what this one has found.
    pub(super) fn again(self) -> Self {
        let values = self.secrets.into_values().map(|(_, value)| value);
        let known = values.filter(|value| is_distinctive(value.as_bytes()) && reference(value).is_none()).collect();
        Self { known, ..Self::default() }
    }

    /// Whether the configuration itself holds a value, and does not only name variables.
    pub(super) fn has_values(&self) -> bool {
        self.secrets.values().any(|(_, value)| reference(value).is_none_or(|(_, default)| default.is_some()))
    }

    pub(super) fn are_in(&self, text: &str) -> bool {
        holds_credential(text) || self.known.iter().any(|value| text.contains(value))
    }

    /// A secret's upstream takes its name, so the two share their names.
    fn has_name(&self, name: &str) -> bool {
        self.secrets.contains_key(name) || self.upstreams.contains(name)
    }

    pub(super) fn variables(&self) -> Vec<String> {
        let variables: BTreeSet<_> = self.secrets.values().map(|(variable, _)| variable.clone()).collect();
        variables.into_iter().collect()
    }
}

impl Grants<'_> {
    /// The TOML value for a variable.
    pub(super) fn variable(&mut self, name: &str, value: &str) -> String {
        match self.clean(name, name, value) {
            Cleaned::Text(text) => quoted(&text),
            Cleaned::Secret(secret) => format!("{{ placeholder = {} }}", quoted(&secret)),
        }
    }

    pub(super) fn arguments(&mut self, arguments: &[String]) -> Vec<String> {
        let previous = std::iter::once("").chain(arguments.iter().map(String::as_str));
        let cleaned = arguments.iter().zip(previous).map(|(argument, previous)| {
            let (option, value) = option_and_value(previous, argument);
            let name =
                format!("{}_{}", self.server, if option.is_empty() { "token" } else { option.trim_start_matches('-') });
            let replacement = match self.clean(option, &name, value) {
                Cleaned::Text(text) => text,
                Cleaned::Secret(secret) => Token::new(&name, &secret).placeholder(),
            };
            format!("{}{replacement}", &argument[..argument.len() - value.len()])
        });
        cleaned.collect()
    }

    /// `given_as` is the variable or option that had the value, and `variable` is where a secret would come from.
    fn clean(&mut self, given_as: &str, variable: &str, value: &str) -> Cleaned {
        if let Some(url) = self.without_password(value) {
            return Cleaned::Text(url);
        }
        if is_credential(given_as, value) {
            return Cleaned::Secret(self.token(variable, value));
        }
        if self.all.are_in(value) {
            let secret = self.secret(variable, value);
            let remedy = "keep the rest of it as text, and give the credential an upstream";
            self.notes
                .push(format!("{}: a value with a credential in it is now secret `{secret}`; {remedy}", self.server));
            return Cleaned::Secret(secret);
        }
        Cleaned::Text(self.setting(value))
    }

    fn setting(&mut self, value: &str) -> String {
        match reference(value) {
            Some((_, Some(default))) => return default.into(),
            _ if value.contains("${") => self.notes.push(format!("{}: write a value in place of {value}", self.server)),
            _ => {}
        }
        value.into()
    }

    /// Declares a secret, and returns its name. Two values never share a variable.
    fn secret(&mut self, name: &str, value: &str) -> String {
        let named = reference(value).map(|(variable, _)| variable).filter(|variable| is_variable_name(variable));
        let plain =
            if name.starts_with(|first: char| first.is_ascii_digit()) { format!("MCP_{name}") } else { name.into() };
        let taken = |variable: &str| self.all.secrets.values().any(|held| held.0 == variable && held.1 != value);
        let variable = named.map_or_else(
            || unused_name(&plain.to_uppercase().replace(['-', '.'], "_"), taken).replace('-', "_"),
            String::from,
        );
        let secret = unused_name(self.server, |secret| self.all.has_name(secret));
        let _ = write!(self.all.sections, "\n[secrets.{secret}]\nfrom = \"env:{variable}\"\n");
        self.all.secrets.insert(secret.clone(), (variable, value.into()));
        secret
    }

    fn token(&mut self, name: &str, value: &str) -> String {
        let secret = self.secret(name, value);
        self.tokens.push(Token::new(name, &secret));
        secret
    }

    /// Once every token is found, as a service may take several. `env` is the server's.
    pub(super) fn declare_upstreams(&mut self, env: &BTreeMap<String, Value>) {
        let mut tokens = std::mem::take(&mut self.tokens);
        // A host gets one upstream, and SLACK_BOT_TOKEN has a better claim to it than SLACK_APP_TOKEN.
        tokens.sort_by_key(|token| !token.is_in_usual_variable());
        let mut served = Vec::new();
        for token in &tokens {
            let Some(known) = token.known(&tokens, env, |text| self.all.are_in(text)) else { continue };
            let is_free = |upstream: &DeclaredUpstream| {
                let is_name_free = upstream.name == token.secret || !self.all.has_name(&upstream.name);
                is_name_free && !self.origins.contains(&upstream.url)
            };
            if !known.upstreams.iter().all(is_free) {
                continue;
            }
            for upstream in &known.upstreams {
                self.all.sections += &upstream.table;
                self.grant(&upstream.name, &upstream.url);
            }
            let urls = Vec::from_iter(known.upstreams.iter().map(|upstream| upstream.url.as_str())).join(", ");
            self.notes.push(format!("{}: may only read from {urls}; see [upstreams.{}]", self.server, token.secret));
            served.extend(known.secrets);
        }
        for token in tokens.iter().filter(|token| !served.contains(&token.secret)) {
            self.upstream_to_fill_in(token);
        }
    }

    fn upstream_to_fill_in(&mut self, token: &Token) {
        let secret = &token.secret;
        let _ = write!(
            self.all.sections,
            "\n# [upstreams.{secret}]\n\
             # url = \"https://API.EXAMPLE.COM\"\n\
             # auth = {{ type = \"bearer\", secret = \"{secret}\" }}\n\
             # allow = []   # each request that it needs, such as \"GET /v1/items/*\"; some APIs also write by GET\n"
        );
        let remedy = format!("fill in [upstreams.{secret}]{}, and add it to the server's `uses`", token.other_way());
        self.notes.push(format!("{}: {remedy}", self.server));
    }

    /// If the value is a URL with a password and no other credential, the URL without it.
    fn without_password(&mut self, value: &str) -> Option<String> {
        let mut url = Url::parse(value).ok()?;
        let password = url.password()?.to_owned();
        url.set_password(None).ok()?;
        // An `@` further on means that the password was not escaped, and that a part of it is still there.
        if self.all.are_in(url.as_str()) || is_credential("", url.as_str()) || url[Position::BeforeHost..].contains('@')
        {
            return None;
        }
        let secret = self.secret(&format!("{}_password", self.server), &password);
        let scheme = url.scheme().replace("postgresql", "postgres");
        let is_database = match scheme.as_str() {
            "postgres" | "mysql" => url.path().len() > 1 && !url.username().is_empty(),
            "rediss" => url.path().trim_start_matches('/').bytes().all(|byte| byte.is_ascii_digit()),
            _ => false,
        };
        match origin_of(&url).ok().map(|origin| origin.to_string()) {
            Some(origin) if is_database && !self.origins.contains(&origin) => {
                let address = quoted(&format!("{scheme}://{}@{origin}{}", url.username(), url.path()));
                let auth = format!("{{ type = \"password\", secret = \"{secret}\" }}");
                let _ = write!(self.all.sections, "\n[upstreams.{secret}]\nurl = {address}\nauth = {auth}\n");
                self.grant(&secret, &origin);
            }
            _ => self
                .notes
                .push(format!("{}: a URL's password is now secret `{secret}`; give it an upstream", self.server)),
        }
        Some(url.into())
    }

    fn grant(&mut self, upstream: &str, origin: &str) {
        self.all.upstreams.insert(upstream.into());
        self.uses.push(upstream.into());
        self.origins.push(origin.into());
    }
}

/// The option or variable that an argument gives a value for, which may be empty, and that value.
fn option_and_value<'a>(previous: &'a str, argument: &'a str) -> (&'a str, &'a str) {
    let follows_option = previous.starts_with('-') && !previous.contains('=') && attached_password(previous).is_none();
    let is_option = argument.starts_with("--") || argument.starts_with('-') && argument.len() == 2;
    // A password may itself have a dash or an equals sign in it.
    if follows_option && !is_option && (names_credential(previous) || is_credential(previous, argument)) {
        return (previous, argument);
    }
    if let Some(password) = attached_password(argument) {
        return ("-p", password);
    }
    let is_name = |name: &str| name.starts_with('-') && !name.contains(' ') || is_variable_name(name);
    match argument.split_once('=') {
        Some((option, value)) if is_name(option) => (option, value),
        _ => (if follows_option && !argument.starts_with('-') { previous } else { "" }, argument),
    }
}
