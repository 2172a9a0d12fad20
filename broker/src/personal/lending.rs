//! The decision to release a caller's value to an enclave. It is made nowhere else.

use strongroom_protocol::admission;
use strongroom_protocol::minting::{OAuthGrant, Recipe};
use strongroom_protocol::personal::broker::Lent;
use strongroom_protocol::{Check, Failure, Secret};

use super::errand::Errand;
use crate::audit::Event;
use crate::clock::now_ms;
use crate::minting::Order;
use crate::store::{Content, Own};

impl Errand<'_> {
    pub(super) async fn lend(&self, secret: &str) -> Result<Lent, Failure> {
        let order = self.order(secret, self.row(secret)?.key());
        self.check_use(secret)?;
        let mark_before = self.store.personal.borrow().mark;
        let (lent, token) = match (self.stored(secret).await?, order) {
            (Some(Own { mark, content: Some(Content::Value(value)), .. }), _) => (lasting(mark, value.expose()), None),
            (Some(Own { mark, .. }), Some(order)) => {
                let named = |failure: Failure| Failure { message: format!("secret `{secret}`: {failure}"), ..failure };
                let token = self.service.minter.token(&order).await.map_err(named)?;
                let stale =
                    || named(Failure::unavailable(Check::Mint, "its token had run out when it came; try again"));
                let renew_ms = Some(token.renew_ms.saturating_sub(now_ms()));
                (Lent { mark, token: token.as_sent_at(now_ms()).ok_or_else(stale)?, renew_ms }, Some(token.id.clone()))
            }
            (_, Some(order)) if is_optional(&order) => return Ok(lasting(mark_before, b"")),
            (_, order) => return Err(self.missing(secret, order.is_some())),
        };
        let (enclave, caller) = (self.asker.enclave.id(), self.caller.clone());
        self.confirm(secret, Event::CallerSecretRelease { enclave, caller, secret: secret.into(), token }).await?;
        Ok(lent)
    }

    fn missing(&self, secret: &str, takes_login: bool) -> Failure {
        let message = match takes_login {
            true => format!("has not logged in for secret `{secret}`; run `strongroom login {secret}`"),
            false => format!(
                "has no value for secret `{secret}`; give one with `strongroom login {secret}`, \
                 or with `PUT /secrets/{secret}` as the SDKs do"
            ),
        };
        Failure::refused(Check::CallerSecret, format!("caller `{}` {message}", self.caller))
    }
}

/// Until the caller logs in, the token is empty, and requests go without it.
fn is_optional(order: &Order) -> bool {
    matches!(order.source.recipe(), Recipe::OAuth(oauth) if oauth.grant == OAuthGrant::DiscoveredLogin { optional: true })
}

fn lasting(mark: u64, value: &[u8]) -> Lent {
    let token = admission::Token { value: Secret::new(value.into()), usable_ms: u64::MAX, valid_ms: u64::MAX };
    Lent { mark, token, renew_ms: None }
}
