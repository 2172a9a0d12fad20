//! Each request's authority and effect.

use std::time::Duration;

use strongroom_protocol::admission::Subject;
use strongroom_protocol::owner::{Action, Approval, Page, Request, Response, Settlement};
use strongroom_protocol::{Check, Failure};

use super::{Authority, log, minted, push, rollback, secret, status, volumes, watch};
use crate::audit::Event;
use crate::grants::as_logged;
use crate::service::Service;
use crate::store::{StoreError, Transaction};
use crate::{clock, personal};

const FOLLOW_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) async fn answer(service: &Service, authority: Authority, request: Request) -> Result<Response, Failure> {
    let (store, count) = (&service.store, |name| service.metrics.owner_requests.count(name));
    let catalog = async || store.read(|transaction| Ok(transaction.catalog())).await;
    match request {
        Request::Whoami => {
            count("whoami");
            Ok(Response::Whoami(authority.whoami(&*catalog().await?, service.trust.is_emulated())))
        }
        Request::List => {
            count("list");
            let catalog = catalog().await?;
            let own = authority.deployments(Action::Read, &catalog);
            Ok(Response::List(own.map(|(name, grants)| (name.clone(), grants.serial)).collect()))
        }
        Request::Status { deployment } => {
            count("status");
            let emulated = service.trust.is_emulated();
            let status = store.read(move |transaction| status::of(transaction, &authority, deployment, emulated));
            let mut status = status.await??;
            status.minted = minted::status(service, &status.name).await;
            status.per_caller = personal::counts(service, &status.name).await;
            Ok(Response::Status(Box::new(status)))
        }
        Request::Granted { deployment } => {
            count("granted");
            Ok(Response::Granted(authority.over(Action::Read, &*catalog().await?, &deployment)?.granted()))
        }
        Request::Pushes { deployment } => {
            count("pushes");
            let catalog = catalog().await?;
            Ok(Response::Pushes(authority.over(Action::Read, &catalog, &deployment)?.pushes(clock::now_ms())))
        }
        Request::Watch { seen } => {
            count("watch");
            Ok(Response::Watched(watch::answer(service, authority, seen).await?))
        }
        Request::Push(push) => {
            count("push");
            Ok(Response::Pushed(push::take(service, authority, *push).await?.into()))
        }
        Request::Rollback(asked) => {
            count("rollback");
            Ok(Response::RolledBack(rollback::take(service, authority, asked).await?.into()))
        }
        Request::SetSecret(set) => {
            count("set_secret");
            secret::set(service, authority, *set).await.map(Response::SecretSet)
        }
        Request::Revoke { deployment, subject, undo } => {
            count("revoke");
            let revoked = store.write(move |transaction| revoke(transaction, &authority, &deployment, subject, undo));
            Ok(Response::Revoked(revoked.await??))
        }
        Request::Resume { deployment } => {
            count("resume");
            let resumed = store.write(move |transaction| resume(transaction, &authority, &deployment));
            Ok(Response::Resumed(resumed.await??))
        }
        Request::Settle { id, approve } => {
            count("settle");
            let settlement = if approve { Settlement::Approved } else { Settlement::Denied };
            let settled = store.write(move |transaction| settle(transaction, &authority, &id, settlement));
            Ok(Response::Settled(Box::new(settled.await??)))
        }
        Request::Login(login) => {
            count("login");
            minted::login(service, authority, *login).await.map(Response::LoggedIn)
        }
        Request::Volumes { deployment, request } => {
            count("volumes");
            volumes::answer(service, authority, deployment, request).await.map(Response::Volumes)
        }
        Request::Forget { deployment, caller } => {
            count("forget");
            let (catalog, caller) = (catalog().await?, as_logged(&caller));
            let Some(holder) = authority.over(Action::Forget, &catalog, &deployment)?.identify(&caller) else {
                let remedy = "name a caller with a key, or one person as TABLE/SUB";
                return Err(Failure::usage(
                    Check::Unknown,
                    format!("the deployment has no caller `{caller:.128}`; {remedy}"),
                ));
            };
            personal::forget_for(service, authority.name, deployment, caller, holder).await.map(Response::Forgotten)
        }
        Request::Log { after, wait } => {
            count("log");
            authority.over_the_log()?;
            if wait {
                let mut head = store.head.clone();
                let grown = tokio::time::timeout(FOLLOW_TIMEOUT, head.wait_for(|head| head.sequence > after));
                service.stopping.run_until_cancelled(grown).await;
            }
            let page = store.read(move |transaction| Ok((transaction.log_after(after)?, transaction.head())));
            let (entries, head) = page.await?;
            let checkpoint = service.checkpoint(head);
            Ok(Response::Log(Box::new(Page { entries, checkpoint })))
        }
        Request::Audit(request) => {
            count("log");
            Ok(Response::Audit(log::answer(service, &authority, *request).await?.into()))
        }
    }
}

fn revoke(
    transaction: &mut Transaction<'_>,
    authority: &Authority,
    deployment: &str,
    subject: Subject,
    undo: bool,
) -> Result<Result<bool, Failure>, StoreError> {
    let mut grants = match authority.over(Action::revoking(&subject, undo), &transaction.catalog(), deployment) {
        Ok(grants) => grants.clone(),
        Err(failure) => return Ok(Err(failure)),
    };
    let subject = if let Subject::Caller(name) = &subject { Subject::Caller(as_logged(name)) } else { subject };
    let enclaves = match subject {
        Subject::Enclave(_) => transaction.enclaves(deployment, 0)?.iter().map(|enclave| enclave.key.id()).collect(),
        _ => Vec::new(),
    };
    let changed = grants.check_known(deployment, &subject, &enclaves).and_then(|()| match undo {
        true => Ok(grants.lift(&subject)),
        false => grants.revoke(&subject, transaction.now_ms),
    });
    if !matches!(changed, Ok(true)) {
        return Ok(changed);
    }
    let owner = authority.name.clone();
    tracing::info!(deployment, owner, %subject, undo, "revocation");
    let event = if undo { Event::RevocationLifted { owner, subject } } else { Event::Revocation { owner, subject } };
    transaction.put_deployment(deployment, grants)?;
    transaction.record(Some(deployment), event).map(|()| changed)
}

fn resume(
    transaction: &mut Transaction<'_>,
    authority: &Authority,
    deployment: &str,
) -> Result<Result<bool, Failure>, StoreError> {
    match authority.over(Action::Resume, &transaction.catalog(), deployment) {
        Ok(grants) if grants.restored => {
            tracing::info!(deployment, owner = authority.name, "resumed");
            transaction.resume(deployment, grants.clone(), authority.name.clone()).map(|()| Ok(true))
        }
        other => Ok(other.map(|_| false)),
    }
}

fn settle(
    transaction: &mut Transaction<'_>,
    authority: &Authority,
    id: &str,
    settlement: Settlement,
) -> Result<Result<Approval, Failure>, StoreError> {
    let well_formed = id.len() <= 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let found = if well_formed { transaction.approval(&id.to_ascii_lowercase())? } else { None };
    let catalog = transaction.catalog();
    let is_in_scope = |approval: &Approval| authority.over(Action::Read, &catalog, &approval.deployment).is_ok();
    let Some(mut approval) = found.filter(is_in_scope) else {
        return Ok(Err(Failure::usage(
            Check::Unknown,
            "no request has this id; `strongroom status` lists those that wait",
        )));
    };
    if let Err(failure) = authority.may(Action::Settle, &catalog, &approval.deployment) {
        return Ok(Err(failure));
    }
    let end = match approval.settlement {
        None if approval.deadline_ms > transaction.now_ms => {
            return transaction.settle(&mut approval, settlement, Some(&authority.name)).map(|()| Ok(approval));
        }
        None | Some(Settlement::TimedOut) => "it timed out",
        Some(Settlement::Approved) => "it was approved",
        Some(Settlement::Denied) => "it was denied",
        Some(Settlement::Withdrawn) => "its call has ended",
    };
    Ok(Err(Failure::refused(Check::Settled, format!("request {id} no longer waits: {end}"))))
}
