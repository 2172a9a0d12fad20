//! Deleting all that is held for a caller, under whichever names it has had. A revoked caller may ask for this too.

use std::collections::BTreeSet;

use strongroom_protocol::Failure;

use super::errand::Errand;
use crate::audit::Event;
use crate::grants::Identity;
use crate::store::{Own, StoreError, Transaction, Volume};

impl Errand<'_> {
    pub(super) async fn forget(&self) -> Result<(), Failure> {
        let (deployment, holder) = (self.asker.deployment.clone(), self.holder.clone());
        let deleted = self.delete_volumes().await?;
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
        // The keys are gone. Blocks that this host does not remove in time are left to the next.
        if !deleted.is_empty() {
            let ids = Vec::from_iter(deleted.iter().map(|volume| volume.id));
            self.service.volumes.are_freed(&self.asker.deployment, &ids).await;
        }
        Ok(())
    }

    /// A copy under this name that was written for someone else is not this caller's to delete.
    async fn delete_volumes(&self) -> Result<Vec<Volume>, Failure> {
        let registry = &self.service.volumes;
        if !registry.exists() {
            return Ok(Vec::new());
        }
        let (caller, holder) = (self.caller.clone(), self.holder.clone());
        let deleted = registry.write(&self.asker.deployment, move |desk| {
            let is_its =
                |volume: &&Volume| volume.holder.as_ref().map_or(volume.caller == caller, |own| *own == holder);
            let volumes =
                Vec::from_iter(desk.shelf().living().filter(|volume| volume.is_used()).filter(is_its).cloned());
            desk.put(volumes.iter().cloned().flat_map(Volume::deleted)).map(|()| volumes)
        });
        Ok(deleted.await?)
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
