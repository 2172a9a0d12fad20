//! What it takes to make one program's sandboxes.

use std::sync::Arc;

use strongroom_gateway::Routes;
use strongroom_protocol::Failure;
use strongroom_protocol::deployment::Program;
use strongroom_sandbox::{BlueprintId, Observer, Sandbox, Sockets, Spawner};

use crate::instance::DeniedAtStart;
use crate::services::Services;

/// Makes the instances of one program.
pub(crate) struct InstanceFactory {
    pub(crate) name: String,
    pub(crate) services: Arc<Services>,
    pub(crate) spawner: Arc<Spawner>,
    pub(crate) blueprint: BlueprintId,
    pub(crate) routes: Arc<Routes>,
    pub(crate) denied_at_start: Arc<DeniedAtStart>,
}

impl InstanceFactory {
    pub(crate) fn program(&self) -> &Program {
        &self.services.deployment.programs[&self.name]
    }

    pub(crate) async fn spawn(&self, observer: Arc<dyn Observer>) -> Result<(Sandbox, Sockets), Failure> {
        self.spawner.spawn(self.blueprint, observer).await
    }
}
