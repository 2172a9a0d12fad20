//! Redeeming the code that an owner's browser brought back.

use std::sync::Arc;

use strongroom_protocol::minting::Authorization;
use strongroom_protocol::owner::LoggedIn;
use strongroom_protocol::{Check, Failure};

use super::claim::Refreshed;
use super::https::Connection;
use super::order::Order;
use super::reach::Reach;
use super::requests;
use crate::audit::Event;
use crate::clock::{now_ms, rfc3339};
use crate::store::{Login, Store};
use crate::token::Token;

/// A login that lasts longer is not said to end.
const YEAR_MS: u64 = 365 * 24 * 3_600_000;

/// Replaces the login that `order` has. `owner` is who asks.
pub(super) async fn redeem(
    order: &Order,
    owner: String,
    authorization: &Authorization,
    store: &Store,
    reach: &Reach,
) -> Result<LoggedIn, Failure> {
    let takes_none = || Failure::usage(Check::Login, format!("secret `{}` takes no login", order.secret));
    let wanted = Refreshed::of(order).ok_or_else(takes_none)?;
    let redeemed = exchange(&wanted, authorization, reach).await;
    let login = redeemed.map_err(|failure| match failure.check {
        Check::Mint => Failure { check: Check::Login, ..failure },
        _ => failure,
    })?;
    let last =
        login.tokens.values().find(|token| login.refresh_token.is_none() && token.expires_ms < now_ms() + YEAR_MS);
    let ends = last.map(|token| rfc3339(token.usable_ms));
    let stored = store.write(move |transaction| {
        let logins = transaction.logins();
        let earlier = logins.get(&wanted.key);
        if let Some(Err(failure)) = earlier.map(|earlier| wanted.check_owner(earlier)) {
            return Ok(Err(failure));
        }
        let (deployment, secret) = (Some(wanted.order.deployment.as_str()), wanted.order.secret.clone());
        transaction.record(deployment, Event::Login { owner, secret })?;
        login.tokens.values().try_for_each(|token| transaction.record(deployment, wanted.order.entry(token, None)))?;
        transaction.put_login(Login { edition: earlier.map_or(0, |earlier| earlier.edition) + 1, ..login }).map(Ok)
    });
    stored.await?.map(|()| LoggedIn { ends })
}

async fn exchange(wanted: &Refreshed, authorization: &Authorization, reach: &Reach) -> Result<Login, Failure> {
    let Refreshed { order, oauth, .. } = wanted;
    let post = requests::authorization_code(&order.source, oauth, authorization)?;
    let connection = Connection::open(&oauth.endpoint, reach).await?;
    let asked_ms = now_ms();
    let answer = connection.post(post).await?;
    let refresh_token = answer.refresh_token();
    let issued = order.screen(&oauth.endpoint, answer.oauth(), &Vec::from_iter(&refresh_token))?;
    // With no refresh token and no expiry, as GitHub's OAuth apps give it, the token is the whole login.
    let life_ms = issued.life_ms.or(refresh_token.is_none().then_some(u64::MAX));
    let mut token = Token::new(issued.value, asked_ms, life_ms);
    token.login_ms = Some(asked_ms);
    if refresh_token.is_none() {
        token.renew_ms = token.usable_ms;
    }
    let tokens = [(wanted.asked, Arc::new(token))].into();
    Ok(Login { tokens, login_ms: Some(asked_ms), ..wanted.begin(refresh_token.map(Arc::new)) })
}
