//! An owner's requests about lasting volumes.

use strongroom_protocol::owner::Action;
use strongroom_protocol::sealed::broker::Doubt;
use strongroom_protocol::sealed::owner::{Listed, Request, Which};
use strongroom_protocol::sealed::{BlockId, VolumeId};
use strongroom_protocol::{Check, Failure, PublicKey};

use super::Authority;
use crate::audit::Event;
use crate::clock::rfc3339;
use crate::grants::{Identity, as_logged};
use crate::service::Service;
use crate::store::{Permit, Volume};
use crate::volumes::{Desk, Stop};

const PERMIT_MS: u64 = 60_000;
const NAMES_SUGGESTED: usize = 20;

pub(super) async fn answer(
    service: &Service,
    authority: Authority,
    deployment: String,
    request: Request,
) -> Result<Vec<Listed>, Failure> {
    let registry = &service.volumes;
    // A local stack's volumes outlast its pushes, and it has one owner.
    if !registry.is_local() {
        let action = if matches!(request, Request::List) { Action::ListVolumes } else { Action::HandleVolumes };
        authority.over(action, &*service.store.read(|transaction| Ok(transaction.catalog())).await?, &deployment)?;
    }
    let owner = authority.name;
    Ok(match request {
        Request::List => registry.read(&deployment, |desk| Ok(list(desk))).await?,
        Request::Permit { which, key } => {
            registry.write(&deployment, move |desk| permit(desk, owner, &which, key)).await?
        }
        Request::HandOver(which) => registry.write(&deployment, move |desk| hand_over(desk, owner, &which)).await?,
        Request::Accept { which, version, root } => {
            let accept_one = move |desk: &mut Desk<'_, '_>| {
                let volume = find(desk, &which)?;
                accept(desk, &owner, vec![volume], version, root)
            };
            registry.write(&deployment, accept_one).await?
        }
        Request::AcceptAll => {
            let accept_all = move |desk: &mut Desk<'_, '_>| {
                let doubted =
                    desk.shelf().living().filter(|volume| volume.doubt == Some(Doubt::Restored)).cloned().collect();
                accept(desk, &owner, doubted, None, None)
            };
            registry.write(&deployment, accept_all).await?
        }
        Request::Delete(which) => {
            let deleted = registry.write(&deployment, move |desk| delete(desk, owner, &which)).await?;
            vec![Listed { is_stored: !is_freed(service, &deployment, deleted.id).await, ..deleted }]
        }
    })
}

fn list(desk: &Desk<'_, '_>) -> Vec<Listed> {
    let shelf = desk.shelf();
    let mut all = Vec::from_iter(shelf.living().filter(|volume| volume.is_used()).map(|volume| listed(desk, volume)));
    all.sort_by(|a, b| (&a.volume, &a.caller).cmp(&(&b.volume, &b.caller)));
    all
}

fn listed(desk: &Desk<'_, '_>, volume: &Volume) -> Listed {
    Listed {
        id: volume.id,
        volume: volume.name.clone(),
        caller: volume.caller.clone(),
        version: volume.version(),
        committed: volume.committed_ms.map(rfc3339),
        enclave: volume.writer.map(|writer| writer.enclave.id()),
        doubt: volume.doubt,
        has_new_key: newest_holder(desk, volume).is_some_and(|holder| volume.is_foreign_to(&holder)),
        is_stored: true,
    }
}

fn newest_holder(desk: &Desk<'_, '_>, volume: &Volume) -> Option<Identity> {
    Identity::of(desk.catalog.get(&desk.deployment)?.pushed_build()?, &volume.caller)
}

fn find(desk: &Desk<'_, '_>, Which { volume: name, caller }: &Which) -> Result<Volume, Failure> {
    let (shelf, caller) = (desk.shelf(), caller.as_deref().map(as_logged));
    let fits = |volume: &&Volume| volume.name == *name && caller.as_ref().is_none_or(|caller| volume.caller == *caller);
    match Vec::from_iter(shelf.living().filter(|volume| volume.is_used()).filter(fits))[..] {
        [volume] => Ok(volume.clone()),
        [] => {
            let whose = caller.as_ref().map(|caller| format!(" of caller `{caller:.128}`")).unwrap_or_default();
            let message = format!(
                "no lasting volume `{name:.128}`{whose} has been used; `strongroom volumes list` shows those that have"
            );
            Err(Failure::usage(Check::Unknown, message))
        }
        ref several => {
            let some =
                Vec::from_iter(several.iter().take(NAMES_SUGGESTED).map(|volume| volume.caller.as_str())).join(", ");
            Err(Failure::usage(
                Check::Usage,
                format!("say whose copy of `{name}` with --caller; these have one: {some}"),
            ))
        }
    }
}

fn store(desk: &mut Desk<'_, '_>, volumes: Vec<Volume>) -> Result<Vec<Listed>, Stop> {
    let answer = volumes.iter().map(|volume| listed(desk, volume)).collect();
    desk.put(volumes).map(|()| answer)
}

/// The export is logged when an enclave spends the permit.
fn permit(desk: &mut Desk<'_, '_>, owner: String, which: &Which, key: PublicKey) -> Result<Vec<Listed>, Stop> {
    let permit = Some(Permit { key, owner, until_ms: desk.now_ms() + PERMIT_MS });
    let volume = Volume { permit, ..find(desk, which)? };
    store(desk, vec![volume])
}

fn hand_over(desk: &mut Desk<'_, '_>, owner: String, which: &Which) -> Result<Vec<Listed>, Stop> {
    let volume = find(desk, which)?;
    desk.record(Event::VolumeHandedOver { owner, volume: volume.name.clone(), caller: volume.caller.clone() });
    let volume = Volume { holder: newest_holder(desk, &volume), writer: None, ..volume };
    store(desk, vec![volume])
}

fn accept(
    desk: &mut Desk<'_, '_>,
    owner: &str,
    volumes: Vec<Volume>,
    version: Option<u64>,
    root: Option<BlockId>,
) -> Result<Vec<Listed>, Stop> {
    for Volume { name, caller, .. } in &volumes {
        desk.record(Event::VolumeAccepted {
            owner: owner.into(),
            volume: name.clone(),
            caller: caller.clone(),
            volume_version: root.map(BlockId::version).or(version),
            root: root.map(|root| root.to_string()),
        });
    }
    let doubt = root.map(Doubt::TakeRoot).or(version.map(Doubt::Take)).unwrap_or(Doubt::TakeNewest);
    store(desk, volumes.iter().map(|volume| volume.in_doubt(doubt)).collect())
}

fn delete(desk: &mut Desk<'_, '_>, owner: String, which: &Which) -> Result<Listed, Stop> {
    let volume = find(desk, which)?;
    let answer = listed(desk, &volume);
    desk.record(Event::VolumeDeleted { owner, volume: volume.name.clone(), caller: volume.caller.clone() });
    desk.put(volume.deleted()).map(|()| answer)
}

/// Waits a little, if an enclave is connected that can have its host remove the blocks.
async fn is_freed(service: &Service, deployment: &str, id: VolumeId) -> bool {
    let name = deployment.to_owned();
    let enclaves = service.store.read(move |transaction| transaction.enclaves(&name, transaction.now_ms)).await;
    let can_be =
        enclaves.is_ok_and(|all| all.iter().any(|enclave| enclave.session.is_some() && enclave.workload.is_none()));
    can_be && service.stopping.run_until_cancelled(service.volumes.are_freed(deployment, &[id])).await == Some(true)
}
