//! What a caller does with its own secrets. No answer has a place for a value.

use std::collections::BTreeMap;
use std::sync::Arc;

use strongroom_protocol::minting::{Authorization, Recipe};
use strongroom_protocol::personal::{MAX_VALUE_BYTES, Page};
use strongroom_protocol::{Check, Failure, Secret, wire};

use super::errand::Errand;
use crate::audit::Event;
use crate::minting::{Order, from_refresh_token};
use crate::store::{Content, Login, Own};
use crate::weakness;

/// Of one deployment. Every broker keeps them in memory.
const MAX_VALUES: usize = 100_000;
const MAX_BYTES: usize = 256 << 20;

impl Errand<'_> {
    pub(super) async fn list(&self) -> Result<BTreeMap<String, bool>, Failure> {
        let mut all = BTreeMap::new();
        for secret in self.build().per_caller.keys() {
            let stored = self.stored(secret).await?;
            all.insert(secret.clone(), stored.is_some_and(|own| own.login().is_none_or(|login| login.lost.is_none())));
        }
        Ok(all)
    }

    /// `None` for a secret that takes a value.
    pub(super) async fn describe(&self, secret: &str) -> Result<Option<Box<Page>>, Failure> {
        let order = self.order(secret, self.row(secret)?.key());
        self.check_use(secret)?;
        let (Some(Recipe::OAuth(oauth)), Some(page)) =
            (order.as_ref().map(|order| order.source.recipe()), &self.build().per_caller[secret])
        else {
            return Ok(None);
        };
        let mut oauth = oauth.clone();
        // Only discovery needs to know how the broker gets there.
        if !oauth.grant.is_discovered() {
            (oauth.endpoint.ca, oauth.endpoint.dial) = (Vec::new(), None);
        }
        let scopes = self.stored(secret).await?.and_then(|own| Some(own.login()?.binding.as_ref()?.scopes.clone()));
        Ok(Some(Page { oauth, page: page.clone(), scopes: scopes.unwrap_or_default() }.into()))
    }

    pub(super) async fn set(&self, secret: &str, value: &Secret) -> Result<(), Failure> {
        let own = self.row(secret)?;
        self.check_use(secret)?;
        if !(1..=MAX_VALUE_BYTES).contains(&value.expose().len()) {
            return Err(Failure::usage(Check::CallerSecret, format!("a value has 1 to {MAX_VALUE_BYTES} bytes")));
        }
        let value = Arc::new(Secret::new(value.expose().into()));
        if let Some(order) = self.order(secret, own.key()) {
            return self.keep(own, content(&order, from_refresh_token(&order, value)?), Vec::new()).await;
        }
        if !self.service.trust.is_emulated() && self.build().masked.contains(secret) {
            weakness::check(secret, &value)?;
        }
        self.keep(own, Some(Content::Value(value)), Vec::new()).await
    }

    /// Returns when the login ends, if it does.
    pub(super) async fn log_in(&self, secret: &str, given: &Authorization) -> Result<Option<String>, Failure> {
        let own = self.row(secret)?;
        self.check_use(secret)?;
        let takes_none =
            || Failure::usage(Check::CallerSecret, format!("secret `{secret}` takes a value, not a login"));
        let order = self.order(secret, own.key()).ok_or_else(takes_none)?;
        let (login, ends, minted) = self.service.minter.obtain(&order, given).await?;
        self.keep(own, content(&order, login), minted).await.map(|()| ends)
    }

    /// A revoked caller may do this too.
    pub(super) async fn unset(&self, secret: &str) -> Result<(), Failure> {
        self.keep(self.row(secret)?, None, Vec::new()).await
    }

    async fn keep(&self, own: Own, content: Option<Content>, minted: Vec<Event>) -> Result<(), Failure> {
        let (enclave, caller, secret) =
            (self.asker.enclave.id(), self.caller.clone(), own.secret.clone().unwrap_or_default());
        let is_revoked = self.is_revoked();
        let changing = self.change(move |transaction| {
            let all = transaction.personal();
            let earlier = all.get(&own.key()).and_then(|earlier| earlier.content.as_ref());
            let event = match (earlier, &content) {
                // No enclave has a value of a revoked caller, who has no quota either.
                (None, None) if is_revoked => return Ok(Ok(Vec::new())),
                // An enclave may have a value that a restored store has lost, so it is told all the same.
                (None, None) => return transaction.change_own(own).map(|()| Ok(Vec::new())),
                (Some(Content::Value(old)), Some(Content::Value(new))) if old.expose() == new.expose() => {
                    return Ok(Ok(Vec::new()));
                }
                (_, None) => Event::CallerSecretDeleted { enclave, caller, secret },
                (earlier, Some(content)) => {
                    let usage = all.usage(&own.deployment);
                    let is_full = earlier.is_none() && usage.callers.values().sum::<usize>() >= MAX_VALUES;
                    let growth = size(content).saturating_sub(earlier.map_or(0, size));
                    if is_full || growth > MAX_BYTES.saturating_sub(usage.bytes) {
                        return Ok(Err(full()));
                    }
                    Event::CallerSecretSet { enclave, caller, secret }
                }
            };
            transaction.change_own(Own { content, ..own })?;
            Ok(Ok([event].into_iter().chain(minted).collect()))
        });
        changing.await
    }
}

fn content(order: &Order, login: Login) -> Option<Content> {
    order.source.login_key().map(|table| Content::Login(table, login.into()))
}

fn size(content: &Content) -> usize {
    zeroize::Zeroizing::new(wire::encode(content)).len()
}

fn full() -> Failure {
    let limit = format!("{MAX_VALUES} values and {} MiB", MAX_BYTES >> 20);
    Failure::unavailable(Check::CallerSecret, format!("the broker holds up to {limit} for a deployment's callers"))
}
