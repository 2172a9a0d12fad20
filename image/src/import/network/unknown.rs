//! Addresses of services that the catalog does not have, with the credential that stands beside each.

use toml::{Table, Value};
use url::Url;

use super::addresses::{Address, is_local};
use super::{Granter, auth};
use crate::import::draft::table;
use crate::import::finding::Place;
use crate::import::recipes::NOT_FOR_REQUESTS;
use crate::import::settings::Token;
use crate::import::words::Words;

/// Searches and GraphQL queries are the reads that APIs commonly take by `POST`.
const READS: [&str; 4] = ["GET /**", "HEAD /**", "POST /**/search", "POST /**/_search"];
const WRITES: [&str; 4] = ["POST /**", "PUT /**", "PATCH /**", "DELETE /**"];

/// A container's name for the machine that it runs on.
pub(super) fn dial(host: &str, port: u16) -> Option<(String, Value)> {
    (host == "host.docker.internal").then(|| ("dial".into(), format!("127.0.0.1:{port}").into()))
}

/// The `auth` that an unknown API most likely wants for the secret in this variable, if it is one for requests.
pub fn guessed_auth(variable: &str, secret: &str) -> Option<Value> {
    let words = Words::of(variable);
    (!words.has(NOT_FOR_REQUESTS) && !words.has("CLIENT PASS PASSWORD PWD")).then(|| usual_auth(&words, secret).0)
}

/// With the words for it.
fn usual_auth(words: &Words, secret: &str) -> (Value, &'static str) {
    if !words.has("KEY APIKEY") {
        return (auth(None, secret).into(), "as a bearer token");
    }
    let header = auth(Some(&Place::Header { name: "X-Api-Key".into(), prefix: String::new() }), secret);
    (vec![auth(None, secret), header].into(), "as a bearer token and as X-Api-Key")
}

impl Granter<'_, '_> {
    pub(super) fn other_services(&mut self) {
        // ACME_API_URL has a better claim to a token than ACME_APP_URL.
        let mut order = Vec::from_iter(0..self.addresses.len());
        order.sort_by_key(|index| !self.addresses[*index].words.has("API"));
        for index in order {
            let address = &self.addresses[index];
            let (Some(url), Some(origin)) = (address.url.clone().filter(|_| !address.is_claimed), address.origin())
            else {
                continue;
            };
            let token = self.tokens.iter().position(|token| !token.is_settled && self.is_for(token, address));
            // A bare host may speak anything.
            let is_unclear =
                !address.is_http && token.is_none_or(|token| self.tokens[token].words.has("PASS PASSWORD PWD"));
            if is_unclear || self.draft.reaches(&origin) {
                continue;
            }
            let mut keys = self.rules();
            keys.extend(dial(url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default()));
            let mut name = self.draft.free_name(&self.draft.name);
            if let Some(token) = token {
                if url.scheme() == "https" {
                    name = self.tokens[token].secret.clone();
                    keys.insert("auth".into(), self.auth_for(token, &origin));
                }
                self.note_tls(&url, &origin);
                self.tokens[token].is_settled = true;
            }
            self.draft.upstream(&name, &origin, &keys);
            self.draft.note(format!(
                "may GET and search anything at {origin}; narrow [upstreams.{name}] if a GET can write there"
            ));
        }
    }

    /// For an address that a credential is meant for.
    pub(super) fn note_tls(&mut self, url: &Url, origin: &str) {
        if url.scheme() == "http" {
            let remedy = "serve it at https://, and give a private authority as `ca`";
            self.draft.note(format!("its credential is not sent to {origin}, as that has no TLS; {remedy}"));
        } else if is_local(url) {
            self.draft.note(format!("the gateway checks the certificate of {origin}; give it as that upstream's `ca`"));
        }
    }

    /// Whether the names say that this credential is for this address, and no other service's.
    fn is_for(&self, token: &Token, address: &Address) -> bool {
        if token.setting == address.setting {
            return true;
        }
        let is_for_requests = !token.words.has(NOT_FOR_REQUESTS) && !token.words.has("CLIENT");
        let is_in_url = matches!(token.place, Some(Place::Query(_) | Place::Path(_) | Place::Password(_)));
        if !is_for_requests || is_in_url || !token.services.is_empty() || address.is_aside(&token.words) {
            return false;
        }
        let (whose, where_of) = (token.words.owner(), address.owner());
        let mut others = self.addresses.iter().filter(|other| !other.is_claimed && !other.is_aside(&token.words));
        let is_only_address = others.all(|other| other.origin() == address.origin());
        match (whose.is_empty(), where_of.is_empty()) {
            (false, false) => whose.has_all(&where_of),
            (true, true) => is_only_address,
            (true, false) => is_only_address && self.subject.words.has_all(&where_of),
            (false, true) => {
                let is_in_host = address
                    .url
                    .as_ref()
                    .and_then(|url| url.host_str())
                    .is_some_and(|host| host.to_uppercase().split('.').any(|label| label == whose.first()));
                is_only_address && (is_in_host || self.subject.words.has(whose.first()))
            }
        }
    }

    fn auth_for(&mut self, index: usize, origin: &str) -> Value {
        let Token { place, words, secret, variable, .. } = &self.tokens[index];
        if place.is_some() {
            return auth(place.as_ref(), secret).into();
        }
        let (auth, how) = match self.user_beside(words) {
            Some(user) if words.has("PASS PASSWORD PWD") || user.contains('@') => {
                (auth(Some(&Place::Password(user)), secret).into(), "by basic authentication")
            }
            _ => usual_auth(words, secret),
        };
        self.draft
            .note(format!("{variable} goes to {origin} {how}, which is a guess; if it is refused, change `auth`"));
        auth
    }

    fn rules(&self) -> Table {
        let query = table([("request", "POST /**/graphql".into()), ("graphql", "query".into())]);
        let allow = Vec::from_iter(READS.map(Value::from).into_iter().chain([query.into()]));
        let mut keys = table([("allow", allow.into()), ("startup", vec![READS[0]].into())]);
        keys.extend(self.draft.options.write.then(|| ("ask".into(), WRITES.to_vec().into())));
        keys
    }
}
