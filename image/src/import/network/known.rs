//! The upstreams of services that the catalog has.

use std::collections::BTreeMap;

use toml::Table;

use super::addresses::{Address, EDITION_WORDS};
use super::{Granter, auth};
use crate::import::finding::Place;
use crate::import::settings::Token;
use crate::import::words::Words;
use crate::services::{Choices, Service, Setting};

/// An address with such a name may be a proxy that takes a model's key.
const MODEL_WORDS: &str = "AI CHAT COMPLETIONS EMBEDDING EMBEDDINGS GATEWAY INFERENCE LITELLM LLM MODEL";

/// Where a server's settings say that a service is.
enum Whereabouts {
    Usual,
    At(String),
    /// Somewhere that they do not say. The credential must then not go to the vendor.
    Elsewhere,
}

impl Granter<'_, '_> {
    pub(super) fn known_services(&mut self) {
        // A host gets one upstream, and SLACK_BOT_TOKEN has a better claim to it than SLACK_APP_TOKEN.
        let mut order = Vec::from_iter(0..self.tokens.len());
        order.sort_by_key(|index| {
            let token = &self.tokens[*index];
            token
                .services
                .first()
                .and_then(|service| service.variables.iter().position(|name| *name == token.variable))
                .unwrap_or(usize::MAX)
        });
        let own = self.subject.services();
        for index in order {
            let Token { services, is_settled, .. } = &self.tokens[index];
            let are_own =
                services.iter().all(|service| own.iter().any(|own| own.name == service.name) && service.is_aws());
            if !is_settled && (services.len() == 1 || are_own) {
                for service in services.clone() {
                    self.serve(index, service);
                }
            }
        }
        let takes_none =
            |service: &&Service| self.subject.recipe.keyless && self.tokens.is_empty() || service.forms().is_empty();
        for service in Vec::from_iter(own.into_iter().filter(takes_none)) {
            let choices =
                Choices { name: self.draft.free_name(&self.draft.name), auth: Some(Vec::new()), ..self.choices() };
            self.declare(service, &choices);
        }
    }

    fn choices(&self) -> Choices {
        Choices { write: self.draft.options.write, for_server: true, ..Choices::default() }
    }

    /// `None` if something would have to be guessed.
    fn serve(&mut self, index: usize, service: &'static Service) -> Option<()> {
        let url = match self.whereabouts(index, service) {
            Whereabouts::Usual => None,
            Whereabouts::At(url) => Some(url),
            Whereabouts::Elsewhere => return None,
        };
        let token = &self.tokens[index];
        let further =
            service.extra.iter().map(|extra| self.tokens.iter().position(|token| extra.is_in(&token.variable)));
        let mut used: Vec<usize> = further.collect::<Option<_>>()?;
        let auth = self.other_auth(token, service);
        let needed =
            service.needs(url.is_some()).into_iter().filter(|setting| *setting != Setting::User || auth.is_none());
        let settings = needed.map(|setting| Some((setting, self.setting(setting, token, service)?)));
        let is_first = !self.draft.has_upstream(&token.secret);
        let refresh = self.tokens.iter().position(|other| service.is_oauth() && other.words.has("REFRESH"));
        let choices = Choices {
            name: if is_first { token.secret.clone() } else { self.draft.free_name(&service.name) },
            secret: Some(token.secret.clone()),
            settings: settings.collect::<Option<BTreeMap<_, _>>>()?,
            extra_secrets: used.iter().map(|further| self.tokens[*further].secret.clone()).collect(),
            source: Some(token.source.clone()),
            refresh_token: refresh.map(|refresh| self.tokens[refresh].source.clone()),
            url,
            auth,
            ..self.choices()
        };
        self.declare(service, &choices)?;
        if service.is_oauth() {
            self.draft.secrets.insert(choices.name.clone(), service.secrets(&choices).ok()?.swap_remove(0).table);
            if service.needs_login() && refresh.is_none() {
                self.draft.note(format!("run `strongroom login {}`", choices.name));
            }
        }
        used.extend([index].into_iter().chain(refresh));
        used.into_iter().for_each(|token| self.tokens[token].is_settled = true);
        Some(())
    }

    fn declare(&mut self, service: &Service, choices: &Choices) -> Option<()> {
        let upstreams = service.upstreams(choices).ok()?;
        let first = upstreams.first()?;
        if self.draft.reaches(&first.url) {
            let secret = choices.secret.as_ref()?;
            self.draft.note(format!("secret `{secret}` is not sent, as {} gets another of its credentials", first.url));
            return Some(());
        }
        if upstreams.iter().any(|upstream| self.draft.has_upstream(&upstream.name)) {
            return None;
        }
        let urls = Vec::from_iter(upstreams.iter().map(|upstream| upstream.url.as_str())).join(", ");
        let may = match (choices.write, service.runs_work()) {
            (true, _) => "may read, and write with approval,",
            (false, true) => "may read, and run billed work,",
            (false, false) => "may only read",
        };
        let may = service.servers.may.as_deref().filter(|_| !choices.write).unwrap_or(may);
        self.draft.note(format!("{may} at {urls}; see [upstreams.{}]", first.name));
        if service.lacks_own_host(choices) {
            let remedy = format!("`strongroom add {} --name NAME --url URL`", service.name);
            self.draft.note(format!("each host of your own there needs an upstream too; run {remedy}"));
        }
        self.draft.upstreams.extend(upstreams);
        Some(())
    }

    /// If the settings show that the credential is not of the service's usual kind.
    fn other_auth(&self, token: &Token, service: &Service) -> Option<Vec<Table>> {
        let encoded = Place::Header { name: "Authorization".into(), prefix: "Basic ".into() };
        let place = if token.place.as_ref() == Some(&encoded)
            || self.subject.recipe.encoded.as_ref() == Some(&token.variable)
        {
            encoded
        } else if token.words.ends_with("PASSWORD") && service.forms() != ["basic"] {
            Place::Password(self.user_beside(&token.words)?)
        } else {
            return None;
        };
        Some(vec![auth(Some(&place), &token.secret)])
    }

    fn setting(&self, setting: Setting, token: &Token, service: &Service) -> Option<String> {
        let words = Words::of(&format!("{} {}", token.variable, service.name));
        let named = |variables: &[String]| {
            let found = self.settings.iter().find(|setting| variables.contains(&setting.name) && setting.is_plain());
            found.map(|setting| setting.value.clone())
        };
        match setting {
            Setting::User => self.user_beside(&words).or_else(|| named(&service.settings.user)),
            Setting::Region => self.beside(&words, &["DEFAULT_REGION", "REGION"]),
            Setting::ClientId => self.beside(&words, &["CLIENT_ID", "APP_KEY"]),
            Setting::Tenant if self.subject.recipe.tenant_argument => {
                let first =
                    self.settings.iter().find(|setting| setting.name.is_empty() && !setting.value.starts_with('-'));
                first.filter(|setting| setting.is_plain()).map(|setting| setting.value.clone())
            }
            Setting::Tenant => {
                self.beside(&words, &["TENANT_ID", "TENANT", "ORGANIZATION", "ORG", "APPLICATION_ID", "APP_ID"])
            }
        }
    }

    fn whereabouts(&mut self, index: usize, service: &Service) -> Whereabouts {
        let token = &self.tokens[index];
        let site = self
            .settings
            .iter()
            .enumerate()
            .find_map(|(at, setting)| Some((at, setting, service.settings.sites.get(&setting.name)?)));
        if let Some((at, setting, pattern)) =
            site.filter(|(_, setting, _)| !setting.value.is_empty() && !setting.value.contains("://"))
        {
            self.addresses.retain(|address| address.setting != at);
            return if setting.is_plain() {
                Whereabouts::At(pattern.replace("{}", &setting.value))
            } else {
                Whereabouts::Elsewhere
            };
        }
        let first_words = service.variables.iter().filter_map(|variable| variable.split('_').next());
        let names = Words::of(&Vec::from_iter(service.names().chain(first_words).chain([&*token.variable])).join(" "));
        let is_about =
            token.words.owner().is_empty() || self.subject.services().iter().any(|own| own.name == service.name);
        // With GH_ENTERPRISE_TOKEN beside it, GITHUB_TOKEN is not for GITHUB_ENTERPRISE_URL.
        let is_anothers = |address: &Address| {
            let fits = |token: &Token| match address.words.has(EDITION_WORDS) {
                true => token.words.has(EDITION_WORDS),
                false => token.words.has_all(&address.owner()),
            };
            !fits(token) && self.tokens.iter().any(fits)
        };
        let rank = |address: &Address| match address.owner() {
            _ if address.is_aside(&token.words) || address.words.has(EDITION_WORDS) && is_anothers(address) => None,
            owner if token.words.has_all(&owner) => Some(0),
            owner if names.has_all(&owner) || service.settings.url.contains(&self.settings[address.setting].name) => {
                Some(1)
            }
            _ if is_anothers(address) => None,
            owner if names.has(owner.first()) || service.runs_work() && owner.has(MODEL_WORDS) => Some(3),
            owner if !owner.is_empty() || address.words.is_empty() => None,
            _ if is_about => Some(2),
            _ => (address.words.has("API BASE") && self.tokens.len() == 1).then_some(3),
        };
        let ranked = self.addresses.iter().enumerate().filter_map(|(at, address)| Some((rank(address)?, at)));
        let Some((rank, at)) = ranked.min() else {
            return if token.words.has("ENTERPRISE") { Whereabouts::Elsewhere } else { Whereabouts::Usual };
        };
        if service.settings.never_moves && rank < 2 {
            // The address is then that of another API of the same vendor, and so is a credential in another variable.
            if service.variables.contains(&token.variable) {
                return Whereabouts::Usual;
            }
            self.tokens[index].services.clear();
            return Whereabouts::Elsewhere;
        }
        let address = &mut self.addresses[at];
        address.is_claimed = true;
        let (Some(url), Some(origin)) = (address.url.clone(), address.origin()) else { return Whereabouts::Elsewhere };
        let has_tenant = service.needs(false).contains(&Setting::Tenant);
        if !has_tenant && service.url.as_deref().is_some_and(|usual| site_of(usual) == site_of(&origin)) {
            return Whereabouts::Usual;
        }
        if rank == 3 {
            let Token { variable, .. } = &self.tokens[index];
            self.draft
                .note(format!("its settings do not say whether {variable} is for {origin} or for {}", service.title));
            return Whereabouts::Elsewhere;
        }
        self.note_tls(&url, &origin);
        let path = if url.path() == "/" { &service.settings.own_path } else { url.path() };
        Whereabouts::At(format!("{origin}{path}"))
    }
}

/// Without a first label `api`, as `GITHUB_HOST=github.com` leaves that out.
fn site_of(url: &str) -> &str {
    url.trim_start_matches("https://").trim_start_matches("api.").trim_start_matches("www.")
}
