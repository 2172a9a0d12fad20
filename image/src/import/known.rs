//! Tells from a token's variable which known service it is for.

use std::collections::BTreeMap;

use serde_json::Value;
use strongroom_protocol::deployment::placeholder;

use crate::leaks::spotting::{is_credential, reference, words};
use crate::services::{self, Choices, DeclaredUpstream, Service, Setting};

const MAX_NAMED_SERVICES: usize = 3;

pub(super) struct Token {
    /// Its variable, or its server and option spelled as one: `STRIPE_API_KEY`.
    variable: String,
    pub(super) secret: String,
}

pub(super) struct Known {
    pub(super) upstreams: Vec<DeclaredUpstream>,
    /// The secrets that those send.
    pub(super) secrets: Vec<String>,
}

impl Token {
    pub(super) fn new(given_as: &str, secret: &str) -> Self {
        let variable = if given_as.contains(['_', '-']) { given_as.to_uppercase() } else { words(given_as).join("_") };
        Self { variable: variable.replace(['-', '.'], "_"), secret: secret.into() }
    }

    fn services(&self) -> Vec<&'static Service> {
        services::for_variable(&self.variable, words(&self.variable).first().map_or("", String::as_str))
    }

    pub(super) fn is_in_usual_variable(&self) -> bool {
        self.services().iter().any(|service| service.variables.contains(&self.variable))
    }

    /// For an argument, which the manifest can only give as text.
    pub(super) fn placeholder(&self) -> String {
        let shape = self.services().first().and_then(|service| service.shape_in(&[&self.variable]));
        shape.map_or_else(|| placeholder(&self.secret), |shape| shape.fill(&self.secret))
    }

    /// Its upstreams, if the server's other `tokens` and its `env` leave nothing to guess.
    pub(super) fn known(
        &self,
        tokens: &[Self],
        env: &BTreeMap<String, Value>,
        holds_credential: impl Fn(&str) -> bool,
    ) -> Option<Known> {
        let [service] = self.services()[..] else { return None };
        if service.forms() == ["oauth"] {
            return None;
        }
        // `None` if no such variable is set, and `Some(None)` if its value cannot go in a manifest.
        let setting = |variables: &[String]| {
            let (name, value) = variables.iter().find_map(|name| Some((name, env.get(name)?.as_str()?)))?;
            let value = reference(value).map_or(Some(value), |(_, default)| default);
            Some(value.filter(|value| !is_credential(name, value) && !holds_credential(value)).map(String::from))
        };
        let secret_in = |variables: &[String]| tokens.iter().find(|token| variables.contains(&token.variable));
        let extra = service.extra.iter().map(|extra| Some(secret_in(&extra.variables)?.secret.clone()));
        let choices = Choices {
            name: self.secret.clone(),
            write: false,
            url: match setting(&service.settings.url) {
                Some(url) => Some(url?),
                None => None,
            },
            settings: setting(&service.settings.user).flatten().map(|user| (Setting::User, user)).into_iter().collect(),
            extra_secrets: extra.collect::<Option<_>>()?,
        };
        let upstreams = service.upstreams(&choices).ok()?;
        // The token may be for a private server, and must not then go to the public one.
        let is_elsewhere = |(name, value): (&String, &Value)| {
            let is_served = |upstream: &DeclaredUpstream| host_in(value) == host_in(&upstream.url.as_str().into());
            self.may_be_address(name, service) && !upstreams.iter().any(is_served)
        };
        if choices.url.is_none() && env.iter().any(is_elsewhere) {
            return None;
        }
        Some(Known { upstreams, secrets: [vec![choices.name], choices.extra_secrets].concat() })
    }

    /// Such as `GITHUB_HOST`, `OPENAI_API_BASE` or `BASE_URL`.
    fn may_be_address(&self, variable: &str, service: &Service) -> bool {
        let words = words(variable);
        let (Some(first), Some(last)) = (words.first(), words.last()) else { return false };
        let mut own = service.variables.iter().chain([&self.variable]).filter_map(|name| name.split('_').next());
        let is_its_own = own.any(|word| word == first) || matches!(first.as_str(), "API" | "BASE");
        is_its_own
            && matches!(last.as_str(), "URL" | "URI" | "HOST" | "HOSTNAME" | "BASE" | "ENDPOINT" | "DOMAIN" | "SITE")
    }

    /// The end of a sentence on how to give it an upstream.
    pub(super) fn other_way(&self) -> String {
        match &self.services()[..] {
            [] => String::new(),
            many if many.len() > MAX_NAMED_SERVICES => " or pick from `strongroom add`".into(),
            few => {
                let commands = few.iter().map(|service| format!(" or run `strongroom add {}`", service.name));
                commands.collect()
            }
        }
    }
}

/// Without a first label `api`, as `GITHUB_HOST=github.com` leaves that out.
fn host_in(value: &Value) -> Option<String> {
    let host = value.as_str()?.rsplit("://").next()?.split('/').next()?;
    Some(host.trim_start_matches("api.").into())
}
