//! Pulls from one repository, as the OCI distribution specification and Docker's token authentication say.

use std::io;
use std::sync::Mutex;
use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::{ACCEPT, CONTENT_TYPE, LOCATION, WWW_AUTHENTICATE};
use reqwest::{StatusCode, redirect};
use serde::Deserialize;
use strongroom_protocol::{Check, Failure};
use url::{Url, form_urlencoded};
use zeroize::Zeroizing;

use super::address::{MIRROR_VARIABLE, is_loopback, mirror_of};
use super::challenge::Challenge;
use super::credentials::{Login, login_to};
use super::reference::{DOCKER_HUB, Reference, canonical};
use crate::{disk, downloads};

const HUB_ADDRESS: &str = "registry-1.docker.io";
const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
                              application/vnd.docker.distribution.manifest.list.v2+json, \
                              application/vnd.docker.distribution.manifest.v2+json";
const ATTEMPTS: u32 = 3;
const MAX_REDIRECTS: usize = 10;
const MAX_TOKEN_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub(super) enum Part {
    Manifest,
    Blob,
}

pub(super) struct Registry {
    image: String,
    client: Client,
    /// Its origin.
    address: Url,
    /// The name that its login is kept under.
    name: String,
    repository: String,
    /// What the last challenge was answered with.
    pass: Mutex<Option<Pass>>,
}

enum Pass {
    Basic(String, Zeroizing<String>),
    Bearer(Zeroizing<String>),
}

enum Fault {
    /// Another attempt may do better.
    Passing(String),
    Lasting(String),
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        Self::Passing(downloads::cause_of(error))
    }
}

impl Registry {
    pub(super) fn of(image: &Reference) -> Result<Self, Failure> {
        let mirror = mirror_of(&image.registry)?;
        let host = if image.registry == DOCKER_HUB { HUB_ADDRESS } else { &image.registry };
        let own = || Url::parse(&format!("https://{host}")).expect("a reference has a valid registry");
        let mut address = mirror.clone().unwrap_or_else(own);
        let client = downloads::client().redirect(redirect::Policy::none());
        let client = if is_loopback(&address) { client.no_proxy() } else { client };
        let client = client.build().map_err(|error| Failure::unavailable(Check::Mirror, error))?;
        // As with Docker, a registry on this machine need not speak TLS.
        if mirror.is_none() && is_loopback(&address) && client.get(format!("{address}v2/")).send().is_err() {
            address = Url::parse(&format!("http://{host}")).expect("a reference has a valid registry");
        }
        let name = mirror.map_or(image.registry.clone(), |mirror| canonical(mirror.authority()));
        // A mirror may keep another registry's repositories under a path.
        let repository = format!("{}/{}", address.path().trim_end_matches('/'), image.repository)[1..].into();
        Ok(Self { image: image.to_string(), client, address, name, repository, pass: Mutex::default() })
    }

    /// `name` is a tag or a digest. What `keep` is given is not yet checked.
    pub(super) fn get<T>(
        &self,
        part: Part,
        name: &str,
        keep: impl Fn(Response) -> io::Result<T>,
    ) -> Result<T, Failure> {
        let folder = if matches!(part, Part::Manifest) { "manifests" } else { "blobs" };
        let mut address = self.address.clone();
        address.set_path(&format!("/v2/{}/{folder}/{name}", self.repository));
        let attempt = || keep(self.authorised(&address)?).map_err(|error| Fault::Passing(error.to_string()));
        let mut attempts = 1;
        loop {
            match attempt() {
                Ok(kept) => return Ok(kept),
                Err(Fault::Passing(_)) if attempts < ATTEMPTS => {
                    std::thread::sleep(Duration::from_millis(500) * attempts)
                }
                Err(Fault::Passing(cause) | Fault::Lasting(cause)) => {
                    let message = format!("cannot pull {} from {}: {cause}", self.image, self.name);
                    return Err(Failure::unavailable(Check::Mirror, message));
                }
            }
            attempts += 1;
        }
    }

    /// Answers a challenge once, which also replaces a token that has expired.
    fn authorised(&self, address: &Url) -> Result<Response, Fault> {
        let mut response = self.follow(address)?;
        // Only the registry itself may say where the owner's login goes.
        if response.status() == StatusCode::UNAUTHORIZED && response.url().origin() == self.address.origin() {
            let headers = response.headers().get_all(WWW_AUTHENTICATE);
            if let Some(challenge) = headers.iter().find_map(|header| Challenge::parse(header.to_str().ok()?)) {
                let pass = self.answer(challenge)?;
                *self.pass.lock().expect("nothing panics with the pass") = pass;
                response = self.follow(address)?;
            }
        }
        self.accepted(response)
    }

    fn accepted(&self, response: Response) -> Result<Response, Fault> {
        let status = response.status();
        let remedy = match status.as_u16() {
            200 => return Ok(response),
            401 | 403 => format!("check the image's name, and if it is private run `docker login {}`", self.name),
            404 => "check the image's name and tag, or run `strongroom lock --update` if it has been removed".into(),
            429 => format!("wait, log in with `docker login {}`, or set {MIRROR_VARIABLE}", self.name),
            500.. => return Err(Fault::Passing(format!("it answered {status}"))),
            _ => "check that it is a registry".into(),
        };
        Err(Fault::Lasting(format!("it answered {status}; {remedy}")))
    }

    /// Registries send their blobs from stores of other parties, which must not see the pass.
    fn follow(&self, address: &Url) -> Result<Response, Fault> {
        let (mut address, mut has_left) = (address.clone(), false);
        for _ in 0..=MAX_REDIRECTS {
            has_left |= address.origin() != self.address.origin();
            let request = self.client.get(address.clone()).header(ACCEPT, MANIFEST_TYPES);
            let response = if has_left { request } else { self.with_pass(request) }.send()?;
            let next = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
            let Some(next) = next else { return Ok(response) };
            address = self.safe(next.to_str().ok().and_then(|next| address.join(next).ok()))?;
        }
        Err(Fault::Lasting(format!("it redirects more often than the limit of {MAX_REDIRECTS}")))
    }

    fn with_pass(&self, request: RequestBuilder) -> RequestBuilder {
        match &*self.pass.lock().expect("nothing panics with the pass") {
            Some(Pass::Basic(user, password)) => request.basic_auth(user, Some(password.as_str())),
            Some(Pass::Bearer(token)) => request.bearer_auth(token.as_str()),
            None => request,
        }
    }

    /// An address that the registry has named. Only one on this machine may lead to this machine, or away from TLS.
    fn safe(&self, address: Option<Url>) -> Result<Url, Fault> {
        let is_safe = |address: &Url| match is_loopback(address) {
            true => is_loopback(&self.address) && matches!(address.scheme(), "http" | "https"),
            false => address.scheme() == "https",
        };
        address
            .filter(is_safe)
            .ok_or_else(|| Fault::Lasting("it refers to an address that is not a public https one".into()))
    }

    fn answer(&self, challenge: Challenge) -> Result<Option<Pass>, Fault> {
        match (challenge, login_to(&self.name)) {
            (Challenge::Basic, Some(Login::Password { user, password })) => Ok(Some(Pass::Basic(user, password))),
            (Challenge::Basic, _) => Ok(None),
            (Challenge::Bearer { realm, service }, login) => {
                let mut asked = form_urlencoded::Serializer::new(String::new());
                asked.append_pair("scope", &format!("repository:{}:pull", self.repository));
                asked.extend_pairs(service.map(|service| ("service", service)));
                let (realm, asked) = (self.safe(realm.parse().ok())?, asked.finish());
                match self.token(&realm, &asked, login.as_ref()) {
                    // A login that has lapsed need not cost a public image.
                    Err(Fault::Lasting(_)) if login.is_some() => self.token(&realm, &asked, None),
                    token => token,
                }
                .map(Some)
            }
        }
    }

    fn token(&self, realm: &Url, asked: &str, login: Option<&Login>) -> Result<Pass, Fault> {
        #[derive(Deserialize)]
        struct Granted {
            token: Option<String>,
            access_token: Option<String>,
        }

        let mut query = realm.clone();
        query.query_pairs_mut().extend_pairs(form_urlencoded::parse(asked.as_bytes()));
        let request = match login {
            None => self.client.get(query),
            Some(Login::Password { user, password }) => {
                self.client.get(query).basic_auth(user, Some(password.as_str()))
            }
            Some(Login::RefreshToken(token)) => {
                let grant = [("grant_type", "refresh_token"), ("client_id", "strongroom"), ("refresh_token", token)];
                let form = form_urlencoded::Serializer::for_suffix(asked.to_owned(), 0).extend_pairs(grant).finish();
                self.client.post(realm.clone()).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form)
            }
        };
        let body = disk::read_all(self.accepted(request.send()?)?, MAX_TOKEN_BYTES).map(Zeroizing::new);
        let granted = body.ok().and_then(|body| serde_json::from_slice::<Granted>(&body).ok());
        let token =
            granted.and_then(|granted| granted.token.filter(|token| !token.is_empty()).or(granted.access_token));
        token.map(|token| Pass::Bearer(token.into())).ok_or_else(|| Fault::Lasting("it gave no token".into()))
    }
}
