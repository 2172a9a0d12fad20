//! Taking a rollback.

use strongroom_protocol::admission::Subject;
use strongroom_protocol::owner::{Action, Rollback, RolledBack};
use strongroom_protocol::{Check, Failure};

use super::Authority;
use super::delivery::Delivery;
use super::vetting::{self, Vetting};
use crate::audit::Event;
use crate::grants::{Grants, Return};
use crate::service::Service;
use crate::store::{StoreError, Transaction};
use crate::volumes;

pub(super) async fn take(service: &Service, authority: Authority, asked: Rollback) -> Result<RolledBack, Failure> {
    let (vetting, has_volumes) = (Vetting::of(service), !service.volumes.is_local());
    if asked.dry_run {
        let decided = service.store.read(move |transaction| Ok(decide(transaction, &authority, &vetting, &asked)));
        return Ok(decided.await??.1);
    }
    let stored = service.store.write(move |transaction| match decide(transaction, &authority, &vetting, &asked) {
        Ok((grants, answer)) => {
            if answer.changed {
                store(transaction, authority.name, &asked, grants, &answer, has_volumes)?;
            }
            Ok(Ok((answer, Delivery::begin(transaction, &asked.deployment)?)))
        }
        Err(failure) => Ok(Err(failure)),
    });
    let (answer, delivery) = stored.await??;
    Ok(RolledBack { behind: delivery.finish(service).await, ..answer })
}

fn decide(
    transaction: &Transaction<'_>,
    authority: &Authority,
    vetting: &Vetting,
    asked: &Rollback,
) -> Result<(Grants, RolledBack), Failure> {
    let catalog = transaction.catalog();
    let before = authority.over(Action::Push, &catalog, &asked.deployment)?;
    vetting::check_overlap(asked.overlap_ms).map_err(|message| Failure::usage(Check::Overlap, message))?;
    let (grants, Return { to, changed, given_back }) = before.clone().rolled_back(asked, transaction.now_ms)?;
    let current = &grants.releases[0];
    // The broker's release, its owners and the values may all have changed since the build was pushed.
    if let Some(build) = current.build.as_ref().filter(|_| changed) {
        vetting.check_build(build, |caller| !current.withdrawn.contains(&Subject::Caller(caller.into())))?;
        vetting.check_maskable(build, &current.secrets)?;
    }
    let (changes, uncompared) = grants.changes_since(before);
    let answer = RolledBack {
        to,
        changed,
        changes,
        uncompared,
        given_back,
        withheld: current.withdrawn.clone(),
        revoked: grants.revocations(),
        behind: Vec::new(),
        restored: grants.restored,
    };
    Ok((grants, answer))
}

fn store(
    transaction: &mut Transaction<'_>,
    owner: String,
    Rollback { deployment, overlap_ms, .. }: &Rollback,
    grants: Grants,
    RolledBack { to, given_back, .. }: &RolledBack,
    has_volumes: bool,
) -> Result<(), StoreError> {
    if has_volumes {
        volumes::declare(transaction, deployment, &grants)?;
    }
    transaction.put_deployment(deployment, grants)?;
    let (serial, digest, overlap_ms, given_back) = (to.serial, to.digest, *overlap_ms, given_back.clone());
    tracing::info!(deployment, owner, serial, "rollback");
    transaction.record(Some(deployment), Event::Rollback { owner, serial, digest, overlap_ms, given_back })
}
