//! The decision to release a volume's key, and to move its version. It is made nowhere else.

use std::sync::Arc;

use strongroom_protocol::sealed::broker::{Answer, Doubt, Opened, Request, Turn};
use strongroom_protocol::sealed::{BlockId, VolumeId};
use strongroom_protocol::{Check, Failure, PublicKey, Secret};

use super::{Desk, Registry, Stop};
use crate::asker::Asker;
use crate::audit::Event;
use crate::grants::{Grants, Identity};
use crate::store::{Shelf, Volume, Writer};

impl Asker {
    pub(crate) async fn ask(self, registry: &Registry, request: Request) -> Result<Answer, Stop> {
        let deployment = &self.deployment.clone();
        let done = |()| Answer::Done;
        match request {
            Request::Open { volume, caller, claim } => {
                registry.write(deployment, move |desk| self.open(desk, &volume, &caller, claim)).await
            }
            Request::Commit(turn, root) => {
                registry.write(deployment, move |desk| self.commit(desk, turn, root)).await.map(done)
            }
            Request::Adopt(turn, root) => {
                registry.write(deployment, move |desk| self.adopt(desk, turn, root)).await.map(done)
            }
            Request::Confirm(turn) => {
                registry.read(deployment, move |desk| self.held(desk, turn).map(drop)).await.map(done)
            }
            Request::Export(key) => registry.write(deployment, move |desk| self.export(desk, key)).await,
            Request::Freed(id) => registry.write(deployment, move |desk| self.freed(desk, id)).await.map(done),
        }
    }

    fn admitted(&self, desk: &Desk<'_, '_>) -> Result<Arc<Grants>, Failure> {
        self.standing(&desk.catalog, desk.now_ms())
    }

    fn entitled(&self, desk: &Desk<'_, '_>, volume: &str, caller: &str) -> Result<Identity, Failure> {
        let grants = self.admitted(desk)?;
        let build = self.entitlement.build().filter(|build| build.volumes.contains(volume));
        let Some(identity) = build.and_then(|build| Identity::of(build, caller)) else {
            let message = "the build that was pushed has no such lasting volume, or no such caller; push it again";
            return Err(Failure::refused(Check::Volume, message));
        };
        self.check_caller(&grants, caller).map(|()| identity)
    }

    fn held(&self, desk: &Desk<'_, '_>, turn: Turn) -> Result<Volume, Failure> {
        self.admitted(desk)?;
        let volume = check_turn(&desk.shelf(), self.enclave, turn)?.clone();
        self.entitled(desk, &volume.name, &volume.caller).map(|_| volume)
    }

    fn open(&self, desk: &mut Desk<'_, '_>, name: &str, caller: &str, claim: u64) -> Result<Answer, Stop> {
        let (holder, shelf) = (self.entitled(desk, name, caller)?, desk.shelf());
        let mut volume = match shelf.living().find(|volume| volume.name == name && volume.caller == caller) {
            Some(volume) => volume.clone(),
            None if shelf.iter().len() < Volume::MAX_COUNT => Volume::new(&desk.deployment, name, caller),
            None => {
                let message = format!("a deployment has up to {} lasting volumes; delete some", Volume::MAX_COUNT);
                return Err(Failure::unavailable(Check::Volume, message).into());
            }
        };
        if volume.is_foreign_to(&holder) {
            let message = format!(
                "{volume} was written for another key or issuer than that caller has now; its owner can keep it with \
                 `strongroom volumes hand-over {name} --caller {caller}`, or start afresh with `strongroom volumes delete`"
            );
            return Err(Failure::refused(Check::VolumeForeign, message).into());
        }
        // A request may come twice, and late: over a connection that was given up, or through another broker.
        match volume.writer.filter(|writer| writer.enclave == self.enclave) {
            Some(writer) if writer.claim == claim => return Ok(opened(&volume)),
            Some(writer) if writer.claim > claim => return Err(taken(&volume).into()),
            _ => {}
        }
        // A time, so that a restored store does not give out an epoch that blocks bear already.
        volume.epoch = desk.now_ms().max(volume.epoch + 1);
        (volume.writer, volume.holder) = (Some(Writer { enclave: self.enclave, claim }), Some(holder));
        let (enclave, volume_version, answer) = (self.enclave.id(), volume.version(), opened(&volume));
        desk.record(Event::VolumeOpened { enclave, volume: name.into(), caller: caller.into(), volume_version });
        desk.put([volume]).map(|()| answer)
    }

    fn commit(&self, desk: &mut Desk<'_, '_>, turn: Turn, root: BlockId) -> Result<(), Stop> {
        let volume = self.held(desk, turn)?;
        if volume.root == Some(root) {
            return Ok(());
        }
        if volume.doubt.is_some() || root.epoch() != turn.epoch || root.version() != volume.version() + 1 {
            return Err(out_of_step(&volume));
        }
        let (name, caller) = (volume.name.clone(), volume.caller.clone());
        desk.record(Event::VolumeCommitted {
            enclave: self.enclave.id(),
            volume: name,
            caller,
            volume_version: root.version(),
            root: root.to_string(),
        });
        desk.put([Volume { root: Some(root), committed_ms: Some(desk.now_ms()), ..volume }])
    }

    fn adopt(&self, desk: &mut Desk<'_, '_>, turn: Turn, root: Option<BlockId>) -> Result<(), Stop> {
        let (volume, version) = (self.held(desk, turn)?, root.map_or(0, BlockId::version));
        match volume.doubt {
            None if volume.root == root => return Ok(()),
            Some(Doubt::TakeNewest) if root >= volume.root => {}
            Some(Doubt::Take(accepted)) if version == accepted => {}
            Some(Doubt::TakeRoot(accepted)) if root == Some(accepted) => {}
            _ => return Err(out_of_step(&volume)),
        }
        let (name, caller) = (volume.name.clone(), volume.caller.clone());
        desk.record(Event::VolumeAdopted {
            enclave: self.enclave.id(),
            volume: name,
            caller,
            volume_version: version,
            root: root.map(|root| root.to_string()),
        });
        let committed_ms = volume.committed_ms.filter(|_| root == volume.root);
        desk.put([Volume { root, committed_ms, doubt: None, ..volume }])
    }

    /// The build need not have the volume or its caller any more, as it is the owner who asks.
    fn export(&self, desk: &mut Desk<'_, '_>, key: PublicKey) -> Result<Answer, Stop> {
        self.admitted(desk)?;
        let (shelf, now_ms) = (desk.shelf(), desk.now_ms());
        let mut permits = shelf.living().filter_map(|volume| Some((volume, volume.permit.as_ref()?)));
        let Some((volume, permit)) = permits.find(|(_, permit)| permit.key == key && permit.until_ms > now_ms) else {
            return Err(Failure::unavailable(Check::VolumeTaken, "the permit to export is spent; try again").into());
        };
        desk.record(Event::VolumeExported {
            owner: permit.owner.clone(),
            enclave: self.enclave.id(),
            volume: volume.name.clone(),
            caller: volume.caller.clone(),
            volume_version: volume.version(),
        });
        desk.put([Volume { permit: None, ..volume.clone() }]).map(|()| opened(volume))
    }

    fn freed(&self, desk: &mut Desk<'_, '_>, id: VolumeId) -> Result<(), Stop> {
        self.admitted(desk)?;
        let deleted = desk.shelf().get(id).is_some_and(Volume::is_deleted).then_some(id);
        Ok(desk.transaction.forget_volumes(&desk.deployment, deleted.into_iter().collect())?)
    }
}

pub(crate) fn check_turn(shelf: &Shelf, enclave: PublicKey, turn: Turn) -> Result<&Volume, Failure> {
    let Some(volume) = shelf.get(turn.id).filter(|volume| !volume.is_deleted()) else {
        let message = "the volume has been deleted; the next call starts with a new one";
        return Err(Failure::unavailable(Check::VolumeTaken, message));
    };
    let is_its = volume.epoch == turn.epoch && volume.writer == Some(Writer { enclave, claim: turn.claim });
    if is_its { Ok(volume) } else { Err(taken(volume)) }
}

fn opened(volume: &Volume) -> Answer {
    let key = volume.key.as_ref().expect("a deleted volume is not opened");
    Answer::Opened(Box::new(Opened {
        id: volume.id,
        volume: volume.name.clone(),
        caller: volume.caller.clone(),
        key: Secret::new(key.expose().to_vec()),
        epoch: volume.epoch,
        root: volume.root,
        doubt: volume.doubt,
    }))
}

fn taken(volume: &Volume) -> Failure {
    let cause = match volume.writer {
        Some(writer) => format!("enclave {} has taken it over", writer.enclave.id()),
        None => "its owner or a restore has closed it".into(),
    };
    Failure::unavailable(Check::VolumeTaken, format!("{volume} is no longer this enclave's, as {cause}; call again"))
}

fn out_of_step(volume: &Volume) -> Stop {
    let message =
        format!("the broker has {volume} at version {}, and the enclave at another; call again", volume.version());
    Failure::unavailable(Check::VolumeCommit, message).into()
}
