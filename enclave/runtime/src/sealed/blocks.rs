//! Reading one version of a volume.

use std::sync::Arc;

use strongroom_protocol::sealed::BlockId;
use strongroom_protocol::sealed::broker::{Answer, Doubt, Opened, Request};
use strongroom_protocol::{Check, Failure, PublicKey};

use super::cipher::{self, Fault};
use super::host::Host;
use super::survey::{Name, Survey};
use crate::broker::Hold;
use crate::services::Services;

/// How many of the host's blocks are tried, to learn what it has.
const MAX_TRIED: usize = 16;

pub(crate) struct Blocks {
    pub(super) services: Arc<Services>,
    pub(super) hold: Arc<Hold>,
    pub(super) host: Host,
    name: Name,
    pub(super) root_id: Option<BlockId>,
    root: Option<Vec<u8>>,
}

impl Blocks {
    /// The committed version of the volume that an owner has let this key export. Its writer is not disturbed.
    pub(crate) async fn for_export(services: &Arc<Services>, exporter: PublicKey) -> Result<Self, Failure> {
        let hold = services.volumes.hold(None);
        services.lease.check_held()?;
        Self::open(services, hold, Request::Export(exporter)).await.map(|(blocks, _)| blocks)
    }

    /// Also says whether the root is the host's choice, which an owner has accepted.
    pub(super) async fn open(
        services: &Arc<Services>,
        hold: Arc<Hold>,
        request: Request,
    ) -> Result<(Self, bool), Failure> {
        let Answer::Opened(opened) = hold.during(services.volumes.ask(request)).await? else {
            return Err(Failure::unavailable(Check::Broker, "the broker answered another question"));
        };
        let Opened { id, volume, caller, key, epoch, root, doubt } = *opened;
        hold.take_up(id, epoch, key);
        let (host, name) = (Host { machine: services.machine.clone(), volume: id }, Name { volume, caller });
        let mut this = Self { services: services.clone(), hold, host, name, root_id: root, root: None };
        this.root_id = this.choose_root(doubt).await?;
        if let Some(root) = this.root_id {
            this.root = Some(this.read(root).await?);
        }
        Ok((this, doubt.is_some()))
    }

    /// As of the opening. `None` if nothing was ever committed.
    pub(crate) fn root(&self) -> Option<&[u8]> {
        self.root.as_deref()
    }

    pub(crate) fn version(&self) -> u64 {
        self.root_id.map_or(0, BlockId::version)
    }

    pub(crate) async fn read(&self, block: BlockId) -> Result<Vec<u8>, Failure> {
        match self.fetch(block).await? {
            Some(opened) => opened.map_err(|fault| self.name.spoiled(fault, self.version())),
            None => Err(self.explain_absence().await.unwrap_or_else(|failure| failure)),
        }
    }

    async fn fetch(&self, block: BlockId) -> Result<Option<Result<Vec<u8>, Fault>>, Failure> {
        let sealed = self.hold.during(self.host.get(block)).await?;
        self.hold.with_key(|key| sealed.map(|sealed| cipher::open(key, self.host.volume, block, sealed)))
    }

    async fn choose_root(&self, doubt: Option<Doubt>) -> Result<Option<BlockId>, Failure> {
        if doubt.is_none() && self.root_id.is_some() {
            return Ok(self.root_id);
        }
        let survey = self.survey().await?;
        let (newest, known) = (survey.roots.first().copied(), self.root_id);
        match doubt {
            // A first root may be of a commit that a kill cut short. A later one shows that the broker has forgotten.
            None if newest.is_none_or(|root| root.version() == 1) => Ok(None),
            None => Err(self.name.absent(&survey, known)),
            Some(Doubt::Restored) => Err(self.name.in_doubt(&survey, known)),
            Some(Doubt::TakeNewest) if newest >= known => Ok(newest),
            Some(Doubt::TakeNewest) => Err(self.name.absent(&survey, known)),
            Some(Doubt::Take(version)) => match survey.roots.iter().find(|root| root.version() == version) {
                Some(root) => Ok(Some(*root)),
                None => Err(self.name.not_as_accepted(&survey, &format!("version {version}"))),
            },
            Some(Doubt::TakeRoot(root)) if survey.roots.contains(&root) => Ok(Some(root)),
            Some(Doubt::TakeRoot(root)) => Err(self.name.not_as_accepted(&survey, &format!("root {root}"))),
        }
    }

    /// A newer writer removes what it no longer needs, and that is no fault of the host's.
    async fn explain_absence(&self) -> Result<Failure, Failure> {
        let survey = self.survey().await?;
        match self.hold.turn() {
            Ok(turn) => drop(self.hold.during(self.services.volumes.ask(Request::Confirm(turn))).await?),
            Err(_) if survey.has_moved_past(self.root_id) => return Ok(self.name.changed_meanwhile()),
            Err(_) => {}
        }
        Ok(self.name.absent(&survey, self.root_id))
    }

    async fn survey(&self) -> Result<Survey, Failure> {
        let mut listed = self.hold.during(self.host.list()).await?;
        listed.sort_unstable_by_key(|block| std::cmp::Reverse((block.is_root(), *block)));
        let roots = listed.iter().take(MAX_TRIED).take_while(|block| block.is_root()).count();
        let mut survey = Survey::default();
        // Without a root, one block still tells whose they are.
        for block in listed.into_iter().take(roots.max(1)) {
            match self.fetch(block).await? {
                Some(Ok(_)) if block.is_root() => survey.roots.push(block),
                Some(Err(Fault::Foreign)) => survey.has_foreign = true,
                _ => {}
            }
        }
        Ok(survey)
    }
}
