//! An issuer's keys, as the enclave last fetched them. It asks the issuer itself, so neither host nor broker can vouch for anyone.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::Deserialize;
use strongroom_gateway::Documents;
use strongroom_protocol::{Check, Failure, deployment};

use super::id_token::{Unverified, Verified};
use super::keys::KeySet;

const REFRESH_AFTER: Duration = Duration::from_mins(10);
/// How long keys serve while the issuer cannot be reached. A host could so keep one alive that was withdrawn.
const LONGEST_USE: Duration = Duration::from_hours(1);
/// Strangers' tokens cause no more fetches than this.
const FETCH_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Issuer {
    pub(super) declared: deployment::Issuer,
    documents: Documents,
    keys: Mutex<Option<(Instant, Arc<KeySet>)>>,
    /// When the last fetch ended, and how. Locked during the next.
    fetched: tokio::sync::Mutex<Option<(Instant, Result<(), Failure>)>>,
}

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    jwks_uri: String,
}

impl Issuer {
    pub(super) fn new(declared: deployment::Issuer, documents: Documents) -> Self {
        Self { declared, documents, keys: Mutex::default(), fetched: Default::default() }
    }

    fn keys_younger_than(&self, age: Duration) -> Option<Arc<KeySet>> {
        let keys = self.keys.lock().expect("no panic holds an issuer's keys").clone();
        keys.filter(|(fetched, _)| fetched.elapsed() < age).map(|(_, keys)| keys)
    }

    pub(super) async fn verify<'a>(self: &Arc<Self>, token: &'a Unverified<'_>) -> Result<Verified<'a>, Failure> {
        // A task of its own, so that a stranger who hangs up does not end the fetch that others wait for.
        let refresh = || tokio::spawn(self.clone().refresh());
        let verify = || token.verify(&self.keys_younger_than(LONGEST_USE).unwrap_or_default());
        if let Ok(verified) = verify() {
            if self.keys_younger_than(REFRESH_AFTER).is_none() && self.fetched.try_lock().is_ok() {
                refresh();
            }
            return Ok(verified);
        }
        // The issuer may have a new key.
        let refreshed = refresh().await.unwrap_or(Ok(()));
        verify().map_err(|refusal| refreshed.err().unwrap_or(refusal))
    }

    async fn refresh(self: Arc<Self>) -> Result<(), Failure> {
        let mut last = self.fetched.lock().await;
        if let Some((_, outcome)) = last.as_ref().filter(|(ended, _)| ended.elapsed() < FETCH_INTERVAL) {
            return outcome.clone();
        }
        let failed = |cause| {
            let message = format!("the keys of issuer {} cannot be fetched: {cause:.400}", self.declared.url);
            Failure::unavailable(Check::Issuer, message)
        };
        let outcome = self.fetch().await.map_err(failed).map(|keys| {
            *self.keys.lock().expect("no panic holds an issuer's keys") = Some((Instant::now(), keys.into()));
        });
        *last = Some((Instant::now(), outcome.clone()));
        outcome
    }

    async fn fetch(&self) -> Result<KeySet, String> {
        let target = match &self.declared.keys {
            Some(target) => target.clone(),
            None => self.discover().await?,
        };
        KeySet::parse(&self.documents.get(&target).await?)
    }

    async fn discover(&self) -> Result<String, String> {
        let url = &self.declared.url;
        let own = url.parse::<http::Uri>().map_err(|error| error.to_string())?;
        let target = format!("{}/.well-known/openid-configuration", own.path().trim_end_matches('/'));
        let document = serde_json::from_slice(&self.documents.get(&target).await?);
        let Discovery { issuer, jwks_uri } = document.map_err(|_| format!("{target} is no discovery document"))?;
        if issuer != *url {
            return Err(format!("it calls itself {issuer:?}; write that as `url`"));
        }
        let origin = format!("https://{}", self.documents.authority());
        let target = jwks_uri.strip_prefix(&origin).filter(|target| target.starts_with('/'));
        target.map(String::from).ok_or_else(|| format!("they are on another host; set keys = {jwks_uri:?} in `oidc`"))
    }
}
