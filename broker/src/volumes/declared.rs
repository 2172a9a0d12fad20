//! Keys are made at the push, and not at first use. So a backup has the key of a volume that is first written after it,
//! and a restore knows of every volume that the host could be hiding.
//!
//! No push names a person, so a person's keys are made at first use.

use std::collections::BTreeSet;

use strongroom_protocol::sealed::broker::Doubt;

use crate::grants::Grants;
use crate::store::{StoreError, Transaction, Volume};

pub(crate) fn declare(transaction: &mut Transaction<'_>, deployment: &str, grants: &Grants) -> Result<(), StoreError> {
    let builds = || grants.releases.iter().filter_map(|release| release.build.as_ref());
    let is_declared = |volume: &Volume| {
        builds().any(|build| build.volumes.contains(&volume.name) && build.callers.contains_key(&volume.caller))
    };
    let shelf = transaction.volumes(deployment);
    let idle = shelf.living().filter(|volume| !volume.is_used() && !is_declared(volume));
    transaction.forget_volumes(deployment, idle.map(|volume| volume.id).collect())?;

    let Some(newest) = grants.newest_build() else { return Ok(()) };
    let known = BTreeSet::from_iter(shelf.living().map(|volume| (&volume.name, &volume.caller)));
    let pairs = newest.volumes.iter().flat_map(|name| newest.callers.keys().map(move |caller| (name, caller)));
    let room = Volume::MAX_COUNT.saturating_sub(transaction.volumes(deployment).iter().len());
    // This may repeat a push that a restore has lost, and its volumes' keys with it.
    let doubt = grants.restored.then_some(Doubt::Restored);
    let new = pairs.filter(|pair| !known.contains(pair)).take(room);
    transaction.put_volumes(new.map(|(name, caller)| Volume { doubt, ..Volume::new(deployment, name, caller) }))
}
