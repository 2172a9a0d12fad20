//! Gives a server the upstreams that its settings point to. A credential goes only to a host that the configuration or
//! the catalog of services names.

mod addresses;
mod databases;
mod inherited;
mod known;
mod unknown;

use toml::Table;

use super::draft::{Draft, table};
use super::finding::Place;
use super::recipes::Subject;
use super::settings::{Setting, Token};
use super::words::Words;
use addresses::Address;
pub(super) use inherited::prepare;
pub use unknown::guessed_auth;

const WEB_RULES: [&str; 3] = ["GET /**", "HEAD /**", "OPTIONS /**"];

struct Granter<'a, 'b> {
    settings: &'a [Setting],
    tokens: Vec<Token>,
    addresses: Vec<Address>,
    subject: &'a Subject,
    draft: &'a mut Draft<'b>,
}

pub(super) fn grant(settings: &[Setting], tokens: Vec<Token>, subject: &Subject, draft: &mut Draft) {
    let mut granter = Granter { settings, tokens, addresses: addresses::among(settings), subject, draft };
    granter.databases();
    granter.known_services();
    granter.other_services();
    granter.recipe_hosts();
    granter.unserved_tokens();
    if granter.tokens.is_empty() && draft.upstreams.is_empty() && !subject.is_listed {
        draft.note("has no network; if it needs any, `strongroom call` prints the lines that would grant it");
    }
}

impl Granter<'_, '_> {
    fn recipe_hosts(&mut self) {
        let recipe = self.subject.recipe;
        for host in &recipe.hosts {
            let mut keys = host.clone();
            let url = keys.remove("url").and_then(|url| url.as_str().map(String::from)).unwrap_or_default();
            if !self.draft.reaches(&url) {
                self.draft.upstream(&self.draft.free_name(&self.draft.name), &url, &keys);
                self.draft.note(format!("may read from {url}"));
            }
        }
        // A word in a name is too little to let a server that also reads an account send anywhere.
        if recipe.open_web && (self.subject.is_listed || self.tokens.is_empty()) {
            for (url, suffix) in [("https://*", "web"), ("http://*", "web-http")] {
                let keys = table([("allow", WEB_RULES.to_vec().into()), ("encoded_slashes", true.into())]);
                self.draft.upstream(&self.draft.free_name(&format!("{}-{suffix}", self.draft.name)), url, &keys);
            }
            self.draft
                .note("may read the open web, and so send out what it is given; to submit forms, allow \"POST /**\"");
        }
    }

    fn unserved_tokens(&mut self) {
        for Token { secret, variable, services, .. } in self.tokens.iter().filter(|token| !token.is_settled) {
            self.draft.suggestions += &format!(
                "\n# [upstreams.{secret}]\n\
                 # url = \"https://API.EXAMPLE.COM\"\n\
                 # auth = {{ type = \"bearer\", secret = \"{secret}\" }}\n\
                 # allow = []   # each request that it needs, such as \"GET /v1/items/*\"; some APIs also write by GET\n"
            );
            let other_way = match &services[..] {
                [_, _, _, _, ..] => " or pick from `strongroom add`".into(),
                few => {
                    String::from_iter(few.iter().map(|service| format!(" or run `strongroom add {}`", service.name)))
                }
            };
            let what = if variable.is_empty() { "a credential" } else { variable };
            let mut remedy = format!("fill in [upstreams.{secret}]{other_way}, and add it to the server's `uses`");
            if services.is_empty() {
                remedy += ". `strongroom call` shows the host that it asks for";
            }
            self.draft.note(format!("{what} is sent nowhere yet; {remedy}"));
        }
    }

    /// The value of a setting whose name ends with one of these words, and that has the same owner as `words` or none.
    fn beside(&self, words: &Words, endings: &[&str]) -> Option<String> {
        let fits = |setting: &&Setting| {
            let name = setting.words.join("_");
            let Some(rest) = endings.iter().find_map(|ending| name.strip_suffix(ending)) else { return false };
            let owner = Words::of(rest).owner();
            setting.is_plain() && (owner.is_empty() || words.has(owner.first()))
        };
        self.settings.iter().find(fits).map(|setting| setting.value.clone())
    }

    fn user_beside(&self, words: &Words) -> Option<String> {
        self.beside(words, &["EMAIL", "LOGIN", "USERNAME", "USER", "ACCOUNT_SID", "PUBLIC_KEY"])
    }
}

/// An entry of `auth`. With no place, a bearer token.
pub(super) fn auth(place: Option<&Place>, secret: &str) -> Table {
    let mut auth = match place {
        None => table([("type", "bearer".into())]),
        Some(Place::Header { name, prefix }) if name.eq_ignore_ascii_case("authorization") && prefix == "Bearer " => {
            table([("type", "bearer".into())])
        }
        Some(Place::Header { name, prefix }) => {
            let mut header = table([("type", "header".into()), ("name", name.as_str().into())]);
            header.extend((!prefix.is_empty()).then(|| ("prefix".into(), prefix.as_str().into())));
            header
        }
        Some(Place::Query(name)) => table([("type", "query".into()), ("name", name.as_str().into())]),
        Some(Place::Path(prefix)) => table([("type", "path".into()), ("prefix", prefix.as_str().into())]),
        Some(Place::Password(user)) => table([("type", "basic".into()), ("user", user.as_str().into())]),
    };
    auth.insert("secret".into(), secret.into());
    auth
}
