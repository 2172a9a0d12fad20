//! Taking one secret's new value.

use strongroom_protocol::owner::{Action, NewValue, SecretSet, SetSecret};
use strongroom_protocol::{Check, Failure};

use super::Authority;
use super::delivery::Delivery;
use super::vetting::{self, Vetting};
use crate::audit::Event;
use crate::grants::{Grants, Setting};
use crate::service::Service;
use crate::store::{StoreError, Transaction};

pub(super) async fn set(service: &Service, authority: Authority, set: SetSecret) -> Result<SecretSet, Failure> {
    let vetting = Vetting::of(service);
    let stored = service.store.write(move |transaction| store(transaction, &authority, &vetting, &set));
    let (mut answer, delivery) = stored.await??;
    if !answer.awaits_push {
        answer.behind = delivery.finish(service).await;
    }
    Ok(answer)
}

fn decide(
    transaction: &Transaction<'_>,
    authority: &Authority,
    vetting: &Vetting,
    set: &SetSecret,
) -> Result<(Grants, Setting), Failure> {
    let (SetSecret { deployment, name, value, .. }, catalog) = (set, transaction.catalog());
    authority.may(Action::SetSecret, &catalog, deployment)?;
    let values = match value {
        NewValue::Plain(value) => vec![value],
        NewValue::Lasting { credentials, .. } => credentials.values().collect(),
    };
    let form = vetting::check_names([deployment, name]).and_then(|()| vetting::check_sizes(values.iter().copied()));
    form.map_err(|message| Failure::usage(Check::Secret, message))?;
    if values.is_empty() {
        return Err(Failure::usage(Check::Secret, format!("no credential was given for secret `{name}`")));
    }
    if !set.may_be_new {
        authority.over(Action::SetSecret, &catalog, deployment)?;
    }
    let before = vetting::existing_or_new(transaction, authority, deployment)?;
    let others = authority.deployments(Action::SetSecret, &catalog).filter(|(other, _)| *other != deployment);
    let (grants, setting) = before.with_secret(set, others, &authority.name, transaction.now_ms)?;
    if let Some(minted) = &setting.minted {
        vetting.check_minted(deployment, name, minted)?;
    }
    if let (NewValue::Plain(value), Some(build), false) = (value, grants.newest_build(), setting.awaits_push) {
        vetting.check_maskable(build, [(name, value)])?;
    }
    Ok((grants, setting))
}

fn store(
    transaction: &mut Transaction<'_>,
    authority: &Authority,
    vetting: &Vetting,
    set: &SetSecret,
) -> Result<Result<(SecretSet, Delivery), Failure>, StoreError> {
    let (grants, Setting { changed, awaits_push, .. }) = match decide(transaction, authority, vetting, set) {
        Ok(decided) => decided,
        Err(failure) => return Ok(Err(failure)),
    };
    let (deployment, secret, owner) = (set.deployment.as_str(), set.name.clone(), authority.name.clone());
    let old_value_until = grants.keeping_old(&secret, transaction.now_ms);
    let answer = SecretSet { changed, awaits_push, old_value_until, behind: Vec::new(), restored: grants.restored };
    if changed {
        tracing::info!(deployment, owner, secret, "a secret has a new value");
        if grants.restored {
            transaction.lose_unknown_logins(&grants)?;
        }
        transaction.put_deployment(deployment, grants)?;
        transaction.record(Some(deployment), Event::SecretSet { owner, secret, awaits_push })?;
    }
    Ok(Ok((answer, Delivery::begin(transaction, deployment)?)))
}
