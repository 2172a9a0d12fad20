//! Reads `services.toml`, and finds a service in it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;
use strongroom_protocol::labels::Labels;
use strongroom_protocol::{Check, Failure};
use toml::{Table, Value};

use super::Shape;

const MAX_SUGGESTIONS: usize = 12;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Service {
    pub name: String,
    pub title: String,
    pub aliases: Vec<String>,
    /// What its entry was checked against.
    pub source: String,
    /// What an owner should know. It is written above the rules.
    pub note: Option<String>,
    /// Of each of its upstreams.
    pub labels: Labels,

    /// Without one, each customer has a host of their own, and `example` shows what `--url` should be.
    pub url: Option<String>,
    pub example: Option<String>,
    /// The path that every rule begins with.
    pub(super) base: String,
    pub(super) encoded_slashes: bool,
    pub(super) also: Vec<OtherHost>,

    /// Where its clients look for the credential. `add` writes the first.
    pub variables: Vec<String>,
    /// The first words of other variables that `init --from` takes for its credential.
    pub(crate) words: Vec<String>,
    /// How its tokens begin, where no other service's do.
    prefixes: Vec<String>,
    /// Further secrets, which `auth` names as `{name}-SUFFIX`.
    pub(crate) extra: Vec<ExtraSecret>,
    /// As in the manifest. The default is a bearer token, and the default `secret` is the service's own.
    pub(super) auth: Option<Vec<Table>>,
    /// As in the manifest. The client's secret comes from the first of `variables`.
    pub(super) oauth: Option<Table>,
    /// What `oauth` asks for, and what it asks for instead with `--write`.
    pub(super) scopes: Vec<String>,
    pub(super) write_scopes: Vec<String>,
    /// Of its placeholder, and of those in particular variables.
    shape: Option<Shape>,
    shapes: BTreeMap<String, Shape>,

    /// What `--user` and `--tenant` mean here.
    pub(super) user: String,
    pub(super) tenant: String,
    /// The variables from which `init --from` takes `url` and `user`.
    pub(crate) settings: SettingVariables,

    /// Always under `allow`.
    pub(super) read: Vec<Value>,
    /// Reads that no rule can keep from returning a credential. Always under `ask`.
    pub(super) risky: Vec<Value>,
    /// Work that the service bills for, such as running a model. Under `allow`, with `--write`.
    pub(super) run: Vec<Value>,
    /// Under `ask`, with `--write`.
    pub(super) write: Vec<Value>,
    /// What `init --from` adds for the service's MCP servers.
    pub(crate) servers: ServerRules,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ServerRules {
    /// What a server may do with them, if that is more than reading.
    pub(crate) may: Option<String>,
    pub(super) allow: Vec<Value>,
    pub(super) ask: Vec<Value>,
    pub(super) startup: Vec<Value>,
}

/// It gets the upstream `NAME-SUFFIX`. With no rules of its own, it has the service's.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct OtherHost {
    pub(super) suffix: String,
    pub(super) url: String,
    /// In place of the service's.
    pub(super) labels: Option<Labels>,
    pub(super) read: Vec<Value>,
    pub(super) run: Vec<Value>,
    pub(super) write: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ExtraSecret {
    pub(super) suffix: String,
    pub(super) variables: Vec<String>,
}

impl ExtraSecret {
    pub(crate) fn is_in(&self, variable: &str) -> bool {
        self.variables.iter().any(|own| own == variable)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SettingVariables {
    pub(crate) url: Vec<String>,
    pub(crate) user: Vec<String>,
    /// Variables that hold a part of the URL, each with the URL in which `{}` stands for it.
    pub(crate) sites: BTreeMap<String, String>,
    /// Where a self-hosted copy has its API, if a variable names only its host.
    pub(crate) own_path: String,
    /// It cannot be self-hosted.
    pub(crate) never_moves: bool,
}

static SERVICES: LazyLock<Vec<Service>> = LazyLock::new(|| {
    let entries: BTreeMap<String, Table> = toml::from_str(include_str!("services.toml")).expect("tests read this file");
    let read = |(name, entry): (&String, &Table)| {
        let service = completed(entry, &entries).try_into().expect("tests read this file");
        Service { name: name.clone(), ..service }
    };
    entries.iter().map(read).collect()
});

/// An entry with `like = "OTHER"` has that service's keys wherever it has none of its own.
fn completed(entry: &Table, entries: &BTreeMap<String, Table>) -> Table {
    let mut own = entry.clone();
    let Some(Value::String(other)) = own.remove("like") else { return own };
    let mut all = entries[&other].clone();
    all.remove("aliases");
    if own.contains_key("example") {
        all.remove("url");
    }
    all.extend(own);
    all
}

/// In the order of their names.
pub fn all() -> &'static [Service] {
    &SERVICES
}

pub fn find(name: &str) -> Result<&'static Service, Failure> {
    let name = format!("{name:.64}").to_lowercase();
    if let Some(service) = all().iter().find(|service| service.names().any(|known| known == name)) {
        return Ok(service);
    }
    let is_near = |known: &str| {
        strsim::normalized_damerau_levenshtein(&name, known) >= 0.66
            || (name.len() >= 3 && known.contains(&name))
            || name.starts_with(known)
    };
    let near = all().iter().filter(|service| service.names().any(is_near)).take(MAX_SUGGESTIONS);
    let near = Vec::from_iter(near.map(|service| format!("`{}`", service.name)));
    let hint = if near.is_empty() { String::new() } else { format!(" did you mean {}?", near.join(" or ")) };
    let remedy = "`strongroom add` lists those that are known, and any other takes a few lines under [upstreams]";
    Err(Failure::usage(Check::Service, format!("unknown service `{name}`;{hint} {remedy}")))
}

/// The shape for a secret that is sent to `hosts` and kept in `variables`. A host says more than a variable's name.
pub(crate) fn shape_for(hosts: &[&str], variables: &[&str]) -> Option<&'static Shape> {
    let is_at_host = |service: &&Service| {
        let host = service.url.as_deref().and_then(|url| url.strip_prefix("https://"));
        host.is_some_and(|host| hosts.contains(&host))
    };
    let with_variable = |variable: &&str| {
        let has_it = |service: &&Service| service.variables.iter().chain(service.shapes.keys()).any(|v| v == variable);
        all().iter().find(has_it)
    };
    let service = all().iter().find(is_at_host).or_else(|| variables.iter().find_map(with_variable))?;
    service.shape_in(variables)
}

impl Service {
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.name).chain(&self.aliases).map(String::as_str)
    }

    /// Its placeholder's shape in the first of these variables that has one of its own, or else its usual shape.
    pub fn shape_in(&self, variables: &[&str]) -> Option<&Shape> {
        variables.iter().find_map(|variable| self.shapes.get(*variable)).or(self.shape.as_ref())
    }

    /// Whether its rules for running a model, or for other billed work, wait for `--write`.
    pub fn runs_work(&self) -> bool {
        !self.run.is_empty() || self.also.iter().any(|host| !host.run.is_empty())
    }

    /// Whether the way that this token begins shows it to be the service's.
    pub(crate) fn issued(&self, token: &str) -> bool {
        self.prefixes.iter().any(|prefix| token.starts_with(prefix))
    }

    /// Whether its clients read this variable.
    pub(crate) fn reads(&self, variable: &str) -> bool {
        let SettingVariables { url, user, sites, .. } = &self.settings;
        self.variables.iter().chain(url).chain(user).chain(sites.keys()).any(|own| own == variable)
            || self.extra.iter().any(|extra| extra.is_in(variable))
    }

    pub(crate) fn is_http(&self) -> bool {
        self.forms() != ["password"]
    }

    pub(crate) fn is_oauth(&self) -> bool {
        self.oauth.is_some()
    }

    pub(crate) fn is_aws(&self) -> bool {
        self.forms() == ["sigv4"]
    }

    /// Whether `strongroom login` gets its grant.
    pub fn needs_login(&self) -> bool {
        self.oauth.as_ref().is_some_and(|oauth| oauth.contains_key("authorize_url"))
    }

    /// The `type` of each place in which its credential is sent, or `oauth`.
    pub fn forms(&self) -> Vec<&str> {
        let mut forms = match (&self.oauth, &self.auth) {
            (Some(_), _) => vec!["oauth"],
            (None, None) => vec!["bearer"],
            (None, Some(auth)) => auth.iter().filter_map(|auth| auth.get("type")?.as_str()).collect(),
        };
        forms.dedup();
        forms
    }
}
