//! What a server is about: what `recipes.toml` says of its package, and which known services its names point to.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;
use strongroom_protocol::labels::{Label, Labels};
use toml::{Table, Value};

use super::reading::secret_in;
use super::words::{Words, is_among};
use crate::services::{self, Service};

/// Such a credential is not what an API takes with a request.
pub(super) const NOT_FOR_REQUESTS: &str =
    "COOKIE ENCRYPTION JWT MNEMONIC PASSPHRASE PEPPER REFRESH SALT SESSION SIGNING SSH WEBHOOK";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Recipe {
    /// Packages and images, without versions.
    packages: Vec<String>,
    /// It also serves for any other package with one of these words in its name.
    words: String,

    /// Known services that it calls, whatever its variables are named.
    pub(super) services: Vec<String>,
    /// It calls them without a credential too.
    pub(super) keyless: bool,
    /// Its first plain argument is the service's tenant.
    pub(super) tenant_argument: bool,
    /// A variable that holds `USER:TOKEN` in base64.
    pub(super) encoded: Option<String>,
    /// Options that look as if they took a password, and do not.
    pub(super) plain: String,
    /// Upstreams that take no credential, as in the manifest.
    pub(super) hosts: Vec<Table>,
    pub(super) open_web: bool,
    pub(super) google: Option<GoogleFiles>,

    /// Variables that it gets unless the configuration sets them.
    pub(super) env: BTreeMap<String, String>,
    /// Arguments that it gets unless the configuration has the first of them.
    pub(super) args: Vec<String>,
    /// Options and variables that cannot work in a sandbox.
    pub(super) without: String,
    /// Further keys of its table, which an image has no need of, and `limits`.
    pub(super) keys: Table,
    pub(super) limits: Option<Value>,
    /// Of the server itself. Its services and its hosts have their own.
    pub(super) labels: Labels,
    pub(super) works_in: Option<WorksIn>,
    /// The variable that names its state file, and a name for that file where the configuration has none.
    pub(super) state: Option<(String, String)>,
    pub(super) note: Option<String>,
    /// Why it cannot work in a sandbox, and is left out.
    pub(super) cannot: Option<String>,
}

/// A server that keeps Google's client and tokens in two JSON files.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GoogleFiles {
    /// The variable that names each file, and where the file usually is.
    pub(super) client: (String, String),
    pub(super) tokens: (String, String),
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum WorksIn {
    Project,
    Volume,
}

static RECIPES: LazyLock<BTreeMap<String, Recipe>> =
    LazyLock::new(|| toml::from_str(include_str!("recipes.toml")).expect("tests read this file"));
static NO_RECIPE: LazyLock<Recipe> = LazyLock::new(Recipe::default);

/// PyPI takes `-`, `_` and `.` for the same.
fn is_same_package(one: &str, other: &str) -> bool {
    one.replace(['_', '.'], "-").eq_ignore_ascii_case(&other.replace(['_', '.'], "-"))
}

/// The known package that has this Python module. A module's name alone could be a stranger's on PyPI.
pub(super) fn package_named(module: &str) -> Option<String> {
    let mut packages = RECIPES.values().flat_map(|recipe| &recipe.packages);
    packages.find(|package| is_same_package(package, module.trim_end_matches(".server"))).cloned()
}

pub(super) struct Subject {
    pub(super) recipe: &'static Recipe,
    /// Whether the recipe is for this very package.
    pub(super) is_listed: bool,
    /// Of its package and its name.
    pub(super) words: Words,
}

impl Subject {
    pub(super) fn new(package: &str, name: &str) -> Self {
        let listed =
            RECIPES.values().find(|recipe| recipe.packages.iter().any(|known| is_same_package(known, package)));
        let own = Words::of(package.rsplit('/').next().unwrap_or_default());
        let alike = || RECIPES.values().find(|recipe| own.has(&recipe.words));
        let recipe = listed.or_else(alike).unwrap_or(&NO_RECIPE);
        // Anyone's package can be at ghcr.io or under an AI vendor's scope, so only the last part of its name counts.
        let scope = package.split('/').rev().nth(1).filter(|_| own.owner().is_empty()).unwrap_or_default();
        Self { recipe, is_listed: listed.is_some(), words: Words::of(&format!("{scope} {} {name}", own.join(" "))) }
    }

    /// The services that its recipe or its names point to. Of `azure` and `azure-devops`, only the longer counts.
    pub(super) fn services(&self) -> Vec<&'static Service> {
        if !self.recipe.services.is_empty() {
            return self.recipe.services.iter().filter_map(|name| services::find(name).ok()).collect();
        }
        let is_named = |service: &&Service| service.names().any(|name| self.words.has_all(&Words::of(name)));
        let named = Vec::from_iter(services::all().iter().filter(|service| service.is_http()).filter(is_named));
        let is_part =
            |service: &Service| named.iter().any(|other| other.name.starts_with(&format!("{}-", service.name)));
        named.iter().copied().filter(|service| !is_part(service)).collect()
    }

    /// All the labels that it would have here, for a server that runs elsewhere and so has no upstreams to bear them.
    pub(super) fn labels(&self) -> Labels {
        let of_services = self.services().into_iter().map(|service| service.labels);
        let of_hosts =
            self.recipe.hosts.iter().filter_map(|host| Labels::deserialize(host.get("labels")?.clone()).ok());
        let of_web = self.recipe.open_web.then(|| vec![Label::Untrusted, Label::Outward].into());
        of_services.chain(of_hosts).chain(of_web).fold(self.recipe.labels, |all, more| all | more)
    }

    /// Those that a credential with these words in its name, and this value, may be for.
    pub(super) fn services_for(&self, words: &Words, value: &str) -> Vec<&'static Service> {
        let (variable, owner) = (words.join("_"), words.owner().join(""));
        let matching = |test: &dyn Fn(&Service) -> bool| {
            let found = Vec::from_iter(services::all().iter().filter(|service| service.is_http() && test(service)));
            Some(found).filter(|found| !found.is_empty())
        };
        let is_further = services::all().iter().flat_map(|service| &service.extra).any(|extra| extra.is_in(&variable));
        if is_further || words.has(NOT_FOR_REQUESTS) {
            return Vec::new();
        }
        let is_owner = |name: &str| name.replace('-', "").eq_ignore_ascii_case(&owner);
        let mut found = matching(&|service| service.variables.contains(&variable))
            .or_else(|| matching(&|service| service.issued(value)))
            .or_else(|| {
                matching(&|service| {
                    service.names().any(is_owner) || service.words.iter().any(|word| word == words.first())
                })
            })
            .unwrap_or_else(
                || if owner.is_empty() || is_among(&variable, "K T") { self.services() } else { Vec::new() },
            );
        // A client's secret buys a token, and is none.
        let is_clients = words.has("CLIENT") && words.has("SECRET");
        found.retain(|service| service.is_oauth() == is_clients || service.variables.contains(&variable));
        let own = self.services();
        let is_own = |service: &&Service| own.iter().any(|own| own.name == service.name);
        if found.iter().any(is_own) {
            found.retain(is_own);
        } else if words.first() == "DEEPL" && secret_in(value).is_none() {
            found.retain(|service| (service.name == "deepl-free") == value.ends_with(":fx"));
        }
        found
    }
}
