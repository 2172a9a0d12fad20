//! Passing minted tokens to one admitted enclave, for as long as its lease stands.

use std::collections::BTreeMap;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream, SelectAll};
use strongroom_protocol::admission::{self, FromBroker, Subject};
use strongroom_protocol::{Check, Failure, PublicKey};

use super::holding::Holding;
use crate::audit::Event;
use crate::clock;
use crate::minting::{Order, Supply};
use crate::service::Service;
use crate::store::StoreError;
use crate::token::Token;

#[derive(Default)]
pub(super) struct Tokens {
    supplies: SelectAll<BoxStream<'static, (Order, Supply)>>,
    /// By secret, the id of the token that the log last says this enclave got.
    logged: BTreeMap<String, String>,
}

impl Tokens {
    /// Follows those of the holding's secrets that are not revoked, beginning with what each has now.
    pub(super) fn follow(&mut self, service: &Service, holding: &Holding) {
        if clock::now_ms() >= holding.lease_end_ms {
            return self.stop();
        }
        let is_standing = |order: &&Order| !holding.revoked.contains(&Subject::Secret(order.secret.clone()));
        let follow = |order: &Order| {
            let mut supply = service.minter.subscribe(order, &holding.attested);
            supply.mark_changed();
            let changes = stream::unfold((order.clone(), supply), |(order, mut supply)| async move {
                supply.changed().await.ok()?;
                let newest = supply.borrow_and_update().clone();
                Some(((order.clone(), newest), (order, supply)))
            });
            changes.boxed()
        };
        self.supplies = holding.minted.iter().filter(is_standing).map(follow).collect();
    }

    pub(super) fn stop(&mut self) {
        self.supplies.clear();
    }

    /// Cancel-safe.
    pub(super) async fn next(&mut self) -> (Order, Supply) {
        match self.supplies.next().await {
            Some(news) => news,
            None => std::future::pending().await,
        }
    }

    /// What the enclave is to be told of a change in a supply.
    pub(super) async fn messages(
        &mut self,
        service: &Service,
        holding: &Holding,
        enclave: PublicKey,
        (order, supply): (Order, Supply),
    ) -> Result<Vec<FromBroker>, StoreError> {
        if clock::now_ms() >= holding.lease_end_ms {
            self.stop();
            return Ok(Vec::new());
        }
        let mut told = Vec::new();
        match supply.token {
            Some(token) if holding.superseded_ms.zip(token.login_ms).is_some_and(|(ended, login)| ended < login) => {
                told.push(Err(Failure::refused(Check::Login, "its login is newer than this build; launch the newest")));
            }
            Some(token) => told.extend(self.release(service, holding, enclave, &order, &token).await?.map(Ok)),
            None => {}
        }
        told.extend(supply.failure.map(Err));
        let named = |failure: Failure| Failure { message: format!("secret `{}`: {failure}", order.secret), ..failure };
        let message =
            |token: Result<_, _>| FromBroker::Minted { secret: order.secret.clone(), token: token.map_err(named) };
        Ok(told.into_iter().map(message).collect())
    }

    /// A new token is in the log before it is sent, and the same commit confirms that nothing has taken it away.
    async fn release(
        &mut self,
        service: &Service,
        holding: &Holding,
        enclave: PublicKey,
        order: &Order,
        token: &Token,
    ) -> Result<Option<admission::Token>, StoreError> {
        if token.usable_ms > clock::now_ms() && self.logged.get(&order.secret) != Some(&token.id) {
            let (Order { deployment, secret, source, .. }, edition) = (order.clone(), holding.edition);
            let event = Event::TokenRelease { enclave: enclave.id(), secret, token: token.id.clone() };
            let logged = service.store.write(move |transaction| {
                let Some(grants) = transaction.catalog().get(&deployment).cloned() else { return Ok(false) };
                let is_current = grants.edition() == edition && !grants.restored;
                let is_revoked = grants.barring(&deployment, enclave).is_some() || grants.withholds(&source);
                if !is_current || is_revoked {
                    return Ok(false);
                }
                transaction.record(Some(&deployment), event).map(|()| true)
            });
            if !logged.await? {
                return Ok(None);
            }
            self.logged.insert(order.secret.clone(), token.id.clone());
        }
        Ok(token.as_sent_at(clock::now_ms()))
    }
}
