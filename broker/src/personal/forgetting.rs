//! Deleting all that is held for a caller, under whichever names it has had. A revoked caller may ask for this too.

use std::collections::BTreeSet;

use strongroom_protocol::Failure;
use strongroom_protocol::owner::Forgotten;

use super::errand::Errand;
use crate::audit::Event;
use crate::grants::Identity;
use crate::service::Service;
use crate::store::{Own, StoreError, Transaction, Volume};

impl Errand<'_> {
    pub(super) async fn forget(&self) -> Result<(), Failure> {
        let (deployment, holder) = (self.asker.deployment.clone(), self.holder.clone());
        let deleted = delete_volumes(self.service, &deployment, &self.caller, &holder).await?;
        // An earlier build of a local stack may have had `per_caller` secrets.
        if self.build().per_caller.is_empty() && self.service.minter.has_local_logins() == Some(true) {
            let (deployment, holder) = (deployment.clone(), holder.clone());
            self.service.minter.logins().await?.write(move |all| empty(all, &deployment, &holder)).await?;
        }
        let (enclave, caller) = (self.asker.enclave.id(), self.caller.clone());
        let volumes = deleted.iter().map(|volume| volume.name.clone()).collect();
        let has_no_work = self.is_revoked() && deleted.is_empty();
        let forgetting = self.change(move |transaction| {
            let secrets = empty(transaction, &deployment, &holder)?;
            let own = Own { deployment, holder, secret: None, mark: 0, content: None };
            // Or a revoked caller, who has no quota, could fill the log by asking again and again.
            if has_no_work && secrets.is_empty() && transaction.personal().get(&own.key()).is_some() {
                return Ok(Ok(Vec::new()));
            }
            transaction.change_own(own)?;
            Ok(Ok(vec![Event::CallerForgotten { enclave, caller, secrets, volumes }]))
        });
        forgetting.await?;
        await_host(self.service, &self.asker.deployment, &deleted).await;
        Ok(())
    }
}

/// As an owner asks it, for a caller who may have left. It needs no enclave, and works during a hold.
pub(crate) async fn forget_for(
    service: &Service,
    owner: String,
    deployment: String,
    caller: String,
    holder: Identity,
) -> Result<Forgotten, Failure> {
    let deleted = delete_volumes(service, &deployment, &caller, &holder).await?;
    let volumes = BTreeSet::from_iter(deleted.iter().map(|volume| volume.name.clone()));
    let own = Own { deployment: deployment.clone(), holder, secret: None, mark: 0, content: None };
    let erase = move |transaction: &mut Transaction<'_>| {
        let secrets = empty(transaction, &own.deployment, &own.holder)?;
        transaction.change_own(own).map(|()| secrets)
    };
    let mut secrets = BTreeSet::new();
    if service.minter.has_local_logins() == Some(true) {
        secrets = service.minter.logins().await?.write(erase.clone()).await?;
    }
    let name = deployment.clone();
    let forgetting = service.store.write(move |transaction| {
        secrets.extend(erase(transaction)?);
        let answer = Forgotten { caller: caller.clone(), secrets: secrets.clone(), volumes: volumes.clone() };
        transaction.record(Some(&name), Event::CallerForgottenByOwner { owner, caller, secrets, volumes })?;
        Ok(answer)
    });
    let forgotten = forgetting.await?;
    await_host(service, &deployment, &deleted).await;
    Ok(forgotten)
}

/// A copy under this name that was written for someone else is not this caller's to delete.
async fn delete_volumes(
    service: &Service,
    deployment: &str,
    caller: &str,
    holder: &Identity,
) -> Result<Vec<Volume>, Failure> {
    if !service.volumes.exists() {
        return Ok(Vec::new());
    }
    let (caller, holder) = (caller.to_owned(), holder.clone());
    let deleted = service.volumes.write(deployment, move |desk| {
        let is_its = |volume: &&Volume| volume.holder.as_ref().map_or(volume.caller == caller, |own| *own == holder);
        let volumes = Vec::from_iter(desk.shelf().living().filter(|volume| volume.is_used()).filter(is_its).cloned());
        desk.put(volumes.iter().cloned().flat_map(Volume::deleted)).map(|()| volumes)
    });
    Ok(deleted.await?)
}

/// The keys are gone. Blocks that this host does not remove in time are left to the next.
async fn await_host(service: &Service, deployment: &str, deleted: &[Volume]) {
    if !deleted.is_empty() {
        service.volumes.are_freed(deployment, &Vec::from_iter(deleted.iter().map(|volume| volume.id))).await;
    }
}

/// Returns the names of the secrets that had a value.
fn empty(
    transaction: &mut Transaction<'_>,
    deployment: &str,
    holder: &Identity,
) -> Result<BTreeSet<String>, StoreError> {
    let (all, mut secrets) = (transaction.personal(), BTreeSet::new());
    for own in all.of(deployment, holder).filter(|own| own.content.is_some()) {
        secrets.extend(own.secret.clone());
        transaction.change_own(Own { content: None, ..own.clone() })?;
    }
    Ok(secrets)
}
