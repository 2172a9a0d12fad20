//! Takes the credentials out of a server's settings, and declares a secret and an upstream for each.

use std::collections::BTreeMap;
use std::fmt::Write;

use strongroom_protocol::deployment::placeholder;
use url::{Position, Url};

use super::{list, quoted, services, unused_name};
use crate::leaks::is_distinctive;
use crate::leaks::spotting::{attached_password, holds_credential, is_credential, names_credential, reference};
use crate::manifest::{is_variable_name, origin_of};

#[derive(Default)]
pub(super) struct Credentials {
    /// `[secrets]` and `[upstreams]`, as TOML.
    pub(super) sections: String,
    /// By secret: its variable, and the value that the configuration had.
    secrets: BTreeMap<String, (String, String)>,
    /// Credentials from anywhere in the configuration, which may stand again under a harmless name.
    known: Vec<String>,
}

/// One server's share of the credentials.
pub(super) struct Grants<'a> {
    all: &'a mut Credentials,
    server: &'a str,
    origins: Vec<String>,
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
        Grants { all: self, server, origins: Vec::new(), uses: Vec::new(), notes: Vec::new() }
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

    pub(super) fn variables(&self) -> Vec<String> {
        let variables: std::collections::BTreeSet<_> =
            self.secrets.values().map(|(variable, _)| variable.clone()).collect();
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
                Cleaned::Secret(secret) => placeholder(&secret),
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
        let secret = unused_name(self.server, |secret| self.all.secrets.contains_key(secret));
        let _ = write!(self.all.sections, "\n[secrets.{secret}]\nfrom = \"env:{variable}\"\n");
        self.all.secrets.insert(secret.clone(), (variable, value.into()));
        secret
    }

    fn token(&mut self, name: &str, value: &str) -> String {
        let secret = self.secret(name, value);
        let known = services::for_variable(name).filter(|service| !self.origins.iter().any(|used| used == service.url));
        let (url, header) = known.map_or(("https://API.EXAMPLE.COM", None), |service| (service.url, service.header));
        let scheme = header.map_or("type = \"bearer\"".into(), |name| format!("type = \"header\", name = \"{name}\""));
        let upstream = format!("[upstreams.{secret}]\nurl = \"{url}\"\nauth = {{ {scheme}, secret = \"{secret}\" }}\n");
        self.all.sections.push('\n');
        if let Some(service) = known {
            let reads = list(&Vec::from_iter(service.reads.iter().map(|path| format!("GET {path}"))));
            let advice = "# Reads only: narrow this, and add each write to `allow` or `ask`.";
            let _ = writeln!(self.all.sections, "{upstream}{advice}\nallow = {reads}");
            self.grant(&secret, url);
            self.notes.push(format!("{}: may only read from {url}; see `allow`", self.server));
        } else {
            let rules =
                "allow = []   # each request that it needs, such as \"GET /v1/items/*\"; some APIs also write by GET";
            self.all.sections.extend(upstream.lines().chain([rules]).map(|line| format!("# {line}\n")));
            self.notes
                .push(format!("{}: fill in [upstreams.{secret}], and add it to the server's `uses`", self.server));
        }
        secret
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
        let is_postgres = url.scheme().starts_with("postgres") && url.path().len() > 1 && !url.username().is_empty();
        match origin_of(&url).ok().map(|origin| origin.to_string()) {
            Some(origin) if is_postgres && !self.origins.contains(&origin) => {
                let address = quoted(&format!("postgres://{}@{origin}{}", url.username(), url.path()));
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
