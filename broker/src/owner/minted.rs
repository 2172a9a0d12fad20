//! An owner's requests about minted secrets.

use std::collections::BTreeMap;

use strongroom_protocol::owner::{Action, LoggedIn, Login, MintedStatus};
use strongroom_protocol::{Check, Failure};

use super::Authority;
use crate::grants::Grants;
use crate::minting::Order;
use crate::service::Service;

/// Of the newest push, less those that callers log in for.
fn orders(deployment: &str, grants: &Grants) -> Vec<Order> {
    let mut sources = grants.releases.first().map(|newest| newest.minted.clone()).unwrap_or_default();
    sources.retain(|name, _| grants.pushed_build().is_none_or(|build| !build.per_caller.contains_key(name)));
    Order::all(deployment, grants, sources)
}

pub(super) async fn status(service: &Service, deployment: &str) -> BTreeMap<String, MintedStatus> {
    let grants = service.store.catalog.borrow().get(deployment).cloned().unwrap_or_default();
    let mut all = BTreeMap::new();
    for order in orders(deployment, &grants) {
        all.insert(order.secret.clone(), service.minter.status(&order).await);
    }
    all
}

pub(super) async fn login(service: &Service, authority: Authority, login: Login) -> Result<LoggedIn, Failure> {
    let Login { deployment, secret, recipe, authorization } = login;
    let catalog = service.store.read(|transaction| Ok(transaction.catalog())).await?;
    let mut orders = orders(&deployment, authority.over(Action::SetSecret, &catalog, &deployment)?).into_iter();
    let Some(order) = orders.find(|order| order.secret == secret && *order.source.recipe() == recipe) else {
        let message = format!("the newest push does not have secret `{secret}` as your manifest has it; push first");
        return Err(Failure::usage(Check::Login, message));
    };
    service.minter.login(&order, authority.name, &authorization).await
}
