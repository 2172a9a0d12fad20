//! What it takes to make one program's sandboxes.

use std::sync::Arc;

use strongroom_gateway::Routes;
use strongroom_protocol::Failure;
use strongroom_protocol::deployment::Program;
use strongroom_sandbox::{BlueprintId, Observer, Sandbox, Sockets, Spawner};

use crate::call::Call;
use crate::instance::DeniedAtStart;
use crate::services::Services;
use crate::volumes::{Mounted, Volumes};

/// Makes the instances of one program.
#[derive(Clone)]
pub(crate) struct InstanceFactory {
    pub(crate) name: String,
    pub(crate) services: Arc<Services>,
    pub(crate) spawner: Arc<Spawner>,
    pub(crate) blueprint: BlueprintId,
    pub(crate) routes: Arc<Routes>,
    pub(crate) denied_at_start: Arc<DeniedAtStart>,
    pub(crate) volumes: Arc<Volumes>,
    /// Empty, unless it was made [`Self::for_call`].
    pub(crate) mounted: Mounted,
}

impl InstanceFactory {
    pub(crate) fn program(&self) -> &Program {
        &self.services.deployment.programs[&self.name]
    }

    /// One whose sandboxes have this caller's volumes.
    pub(crate) async fn for_call(&self, call: &Call) -> Result<Self, Failure> {
        let mounted = self.volumes.mounted_for(call).await?;
        Ok(Self { mounted, denied_at_start: Arc::default(), ..self.clone() })
    }

    pub(crate) async fn spawn(&self, observer: Arc<dyn Observer>) -> Result<(Sandbox, Sockets), Failure> {
        self.mounted.spawn(&self.spawner, self.blueprint, observer).await
    }
}
