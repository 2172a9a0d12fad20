//! What a push lets minted tokens do. No build measures that, so only the broker can notice a stale push that widens it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use strongroom_protocol::Digest;
use strongroom_protocol::minting::{Exchange, Federated, Recipe};

/// GitHub's levels of permission. Each includes those before it.
const LEVELS: [&str; 3] = ["read", "write", "admin"];

/// One thing that a secret's tokens may do.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Scope {
    secret: String,
    /// Of who asks which service. It outlasts a rename.
    client: Digest,
    /// A key of the secret's table.
    list: String,
    /// Absent if the list is empty, which narrows nothing.
    value: Option<String>,
}

type Values = BTreeSet<Option<String>>;

#[derive(Default)]
pub(super) struct Scopes {
    /// By client and list, and then by secret.
    all: BTreeMap<(Digest, String), BTreeMap<String, Values>>,
    /// Secrets that the push before did not have. Any of them may be an earlier one under another name.
    new_names: BTreeSet<String>,
}

impl Scopes {
    pub(super) fn of<'a>(recipes: impl Iterator<Item = (&'a String, &'a Recipe)>) -> Self {
        let mut scopes = Self::default();
        for (secret, recipe) in recipes {
            let (client, lists) = lists(recipe);
            for (list, values) in lists {
                let values = if values.is_empty() { [None].into() } else { values.into_iter().map(Some).collect() };
                let place = (Digest::of(client.as_bytes()), list.into());
                scopes.all.entry(place).or_default().insert(secret.clone(), values);
            }
        }
        scopes
    }

    fn names(&self) -> BTreeSet<&String> {
        self.all.values().flat_map(BTreeMap::keys).collect()
    }

    pub(super) fn following(self, before: &Self) -> Self {
        let new_names = self.names().difference(&before.names()).map(|name| name.to_string()).collect();
        Self { new_names, ..self }
    }

    /// The lists that stand in this push where `scope` stood.
    fn in_place_of(&self, scope: &Scope) -> Vec<&Values> {
        let Some(secrets) = self.all.get(&(scope.client, scope.list.clone())) else { return Vec::new() };
        match secrets.get(&scope.secret) {
            Some(values) => vec![values],
            None => self.new_names.iter().filter_map(|name| secrets.get(name)).collect(),
        }
    }

    pub(super) fn has(&self, scope: &Scope) -> bool {
        self.in_place_of(scope).iter().any(|values| values.contains(&None) || values.contains(&scope.value))
    }

    /// A secret that is dropped altogether goes with its build, and going back to an earlier build is allowed.
    pub(super) fn lost_in(&self, after: &Self) -> Vec<Scope> {
        let mut lost = Vec::new();
        for ((client, list), secrets) in &self.all {
            for (secret, values) in secrets {
                let scope = |value| Scope { secret: secret.clone(), client: *client, list: list.clone(), value };
                let is_lost = |scope: &Scope| !after.in_place_of(scope).is_empty() && !after.has(scope);
                lost.extend(values.iter().cloned().map(scope).filter(is_lost));
            }
        }
        lost
    }
}

/// The client, and the keys that say what it asks for.
pub(super) fn lists(recipe: &Recipe) -> (String, Vec<(&'static str, Vec<String>)>) {
    match recipe {
        Recipe::OAuth(oauth) => {
            (format!("{} {}", oauth.endpoint.url, oauth.client_id), vec![("scopes", oauth.scopes.clone())])
        }
        Recipe::GitHubApp(app) => {
            let permissions = app.permissions.iter().flat_map(|(name, level)| {
                let lower = &LEVELS[..LEVELS.iter().position(|known| known == level).unwrap_or(0)];
                lower.iter().copied().chain([level.as_str()]).map(move |level| format!("{name} = {level}"))
            });
            let lists = vec![("permissions", permissions.collect()), ("repositories", app.repositories.clone())];
            (app.endpoint.url.clone(), lists)
        }
        Recipe::Federated(Federated { audience, exchange }) => {
            let lists = match exchange.as_ref().map(|(_, exchange)| exchange.clone()) {
                None => Vec::new(),
                Some(Exchange::Aws { role, .. }) => vec![("role", vec![role])],
                Some(Exchange::Google { scopes, service_account }) => {
                    let account = service_account.map(|account| ("service_account", vec![account.url]));
                    [("scopes", scopes)].into_iter().chain(account).collect()
                }
                Some(Exchange::Entra { client_id, scopes }) => vec![("client_id", vec![client_id]), ("scopes", scopes)],
            };
            (audience.clone(), lists)
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { secret, list, value, .. } = self;
        match value {
            Some(value) => write!(f, "`{value}` in `{list}` of secret `{secret}`"),
            None => write!(f, "secret `{secret}` without a list of `{list}`"),
        }
    }
}

#[cfg(test)]
mod tests {
    use strongroom_protocol::minting::{Endpoint, GitHubApp};

    use super::*;

    /// Each secret is a GitHub App's, with this permission for issues or with no list.
    fn push(secrets: &[(&str, Option<&str>)]) -> Scopes {
        let recipe = |level: Option<&str>| {
            Recipe::GitHubApp(GitHubApp {
                endpoint: Endpoint { url: "https://api.test/9".into(), ca: Vec::new(), dial: None },
                id: "7".into(),
                permissions: level.iter().map(|level| ("issues".into(), level.to_string())).collect(),
                repositories: Vec::new(),
            })
        };
        let recipes = Vec::from_iter(secrets.iter().map(|(name, level)| (name.to_string(), recipe(*level))));
        Scopes::of(recipes.iter().map(|(name, recipe)| (name, recipe)))
    }

    fn lost(before: &[(&str, Option<&str>)], after: &[(&str, Option<&str>)]) -> Vec<String> {
        let before = push(before);
        before.lost_in(&push(after).following(&before)).iter().map(Scope::to_string).collect()
    }

    #[test]
    fn only_narrowing_is_a_loss_under_any_name_and_beside_any_other_secret() {
        let (read, write, other) = (("app", Some("read")), ("app", Some("write")), ("other", Some("write")));
        let writing = ["`issues = write` in `permissions` of secret `app`"];
        assert_eq!(lost(&[write], &[read]), writing);
        assert_eq!(lost(&[write], &[("renamed", Some("read"))]), writing);
        assert_eq!(lost(&[write, other], &[read, other]), writing);
        assert_eq!(lost(&[("app", None)], &[write]), ["secret `app` without a list of `permissions`"]);
        for after in [&[write][..], &[("app", Some("admin"))], &[("app", None)], &[other], &[]] {
            assert_eq!(lost(&[write], after), [""; 0], "{after:?}");
        }
    }

    #[test]
    fn a_loss_returns_under_another_name_but_not_in_a_secret_that_always_had_it() {
        let (wide, narrow) = (push(&[("app", Some("write"))]), push(&[("app", Some("read")), ("other", None)]));
        let writing = &wide.lost_in(&narrow)[0];
        assert!(push(&[("earlier", Some("write"))]).following(&narrow).has(writing));
        assert!(!push(&[("other", None)]).following(&narrow).has(writing));
    }
}
