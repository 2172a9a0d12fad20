//! Redeeming the code that an owner's or a caller's browser brought back.

use std::sync::Arc;

use strongroom_protocol::minting::{Authorization, Binding, ClientAuth};
use strongroom_protocol::owner::LoggedIn;
use strongroom_protocol::{Check, Failure, Secret};

use super::claim::Refreshed;
use super::discovery::{self, Provider, is_same_issuer};
use super::order::Order;
use super::reach::Reach;
use super::requests;
use crate::audit::Event;
use crate::clock::{now_ms, rfc3339};
use crate::store::{Login, Store};
use crate::token::Token;

/// A login that lasts longer is not said to end.
const YEAR_MS: u64 = 365 * 24 * 3_600_000;

fn wanted(order: &Order) -> Result<Refreshed, Failure> {
    Refreshed::of(order)
        .ok_or_else(|| Failure::usage(Check::Login, format!("secret `{}` takes no login", order.secret)))
}

/// The login that a code gives, and when that ends. Nothing is stored yet.
pub(super) async fn obtain(
    order: &Order,
    authorization: &Authorization,
    store: &Store,
    reach: &Reach,
) -> Result<(Login, Option<String>), Failure> {
    let wanted = wanted(order)?;
    let redeemed = async {
        let binding = confirmed_binding(&wanted, authorization, store, reach).await?;
        exchange(&wanted, binding, authorization, reach).await
    };
    let login = redeemed.await.map_err(|failure| match failure.check {
        Check::Mint => Failure { check: Check::Login, ..failure },
        _ => failure,
    })?;
    let last =
        login.tokens.values().find(|token| login.refresh_token.is_none() && token.expires_ms < now_ms() + YEAR_MS);
    let ends = last.map(|token| rfc3339(token.usable_ms));
    Ok((login, ends))
}

/// A login that begins with a refresh token which a caller has got elsewhere.
pub(crate) fn from_refresh_token(order: &Order, token: Arc<Secret>) -> Result<Login, Failure> {
    let wanted = wanted(order)?;
    if wanted.oauth.grant.is_discovered() {
        let message = format!("secret `{0}` takes no value; run `strongroom login {0}`", order.secret);
        return Err(Failure::usage(Check::CallerSecret, message));
    }
    Ok(Login { login_ms: Some(now_ms()), ..wanted.begin(Some(token)) })
}

/// Replaces the login that `order` has. `owner` is who asks.
pub(super) async fn redeem(
    order: &Order,
    owner: String,
    authorization: &Authorization,
    store: &Store,
    reach: &Reach,
) -> Result<LoggedIn, Failure> {
    let (wanted, (login, ends)) = (wanted(order)?, obtain(order, authorization, store, reach).await?);
    let wanted = wanted.at(login.binding.as_ref());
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

/// The broker finds the provider for itself, or an owner could have a pushed credential sent anywhere.
async fn confirmed_binding<'a>(
    wanted: &Refreshed,
    authorization: &'a Authorization,
    store: &Store,
    reach: &Reach,
) -> Result<Option<&'a Binding>, Failure> {
    let declared = &wanted.oauth;
    if !declared.grant.is_discovered() {
        return Ok(None);
    }
    let found = Provider::find(declared, reach).await?.binding(declared, Vec::new());
    let is_found = |given: &&Binding| given.issuer == found.issuer && given.token_url == found.token_url;
    let binding = authorization.binding.as_ref().filter(is_found).ok_or_else(|| {
        let message =
            format!("the resource now leads to {}, and the browser was sent elsewhere; log in again", found.token_url);
        Failure::refused(Check::Login, message)
    })?;
    if declared.client_auth != ClientAuth::None && declared.issuer.is_none() {
        let logins = store.read(|transaction| Ok(transaction.logins())).await?;
        let of_client =
            logins.iter().filter(|login| login.client == wanted.client && login.owner == wanted.order.owner);
        let mut issuers = of_client.filter_map(|login| Some(&login.binding.as_ref()?.issuer));
        if let Some(earlier) = issuers.find(|earlier| !is_same_issuer(earlier, &found.issuer)) {
            let cause = format!("this client belongs to {earlier}, and the resource now names {}", found.issuer);
            return Err(Failure::refused(Check::Login, format!("{cause}; if you trust that, name it as `issuer`")));
        }
    }
    Ok(Some(binding))
}

async fn exchange(
    wanted: &Refreshed,
    binding: Option<&Binding>,
    authorization: &Authorization,
    reach: &Reach,
) -> Result<Login, Failure> {
    let Refreshed { order, oauth, .. } = &wanted.at(binding);
    let post = requests::authorization_code(&order.source, oauth, authorization)?;
    let connection = discovery::connect(&wanted.oauth, binding, reach).await?;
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
    Ok(Login {
        tokens,
        binding: binding.cloned(),
        login_ms: Some(asked_ms),
        ..wanted.begin(refresh_token.map(Arc::new))
    })
}
