use std::sync::Arc;

use strongroom_protocol::SigningKey;
use strongroom_protocol::boot::BootSettings;
use strongroom_protocol::deployment::Deployment;

use crate::broker::{Approvals, Outbox, VolumeLink};
use crate::clock::Clock;
use crate::drain::Drain;
use crate::lease::Leasehold;
use crate::machine::Machine;

/// What every part of a booted runtime shares.
pub(crate) struct Services {
    pub(crate) settings: BootSettings,
    pub(crate) deployment: Arc<Deployment>,
    pub(crate) machine: Arc<dyn Machine>,
    /// Made for this boot. It never leaves the enclave.
    pub(crate) key: SigningKey,
    pub(crate) clock: Arc<Clock>,
    pub(crate) lease: Leasehold,
    pub(crate) outbox: Outbox,
    pub(crate) approvals: Approvals,
    pub(crate) volumes: VolumeLink,
    pub(crate) drain: Drain,
}

impl Services {
    pub(crate) fn new(settings: BootSettings, deployment: Deployment, machine: Arc<dyn Machine>) -> Self {
        let deployment = Arc::new(deployment);
        Self {
            settings,
            lease: Leasehold::new(deployment.clone()),
            deployment,
            machine,
            key: SigningKey::generate(),
            clock: Clock::new().into(),
            outbox: Outbox::default(),
            approvals: Approvals::default(),
            volumes: VolumeLink::default(),
            drain: Drain::new(),
        }
    }
}
