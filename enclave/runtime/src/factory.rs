//! What it takes to make one program's sandboxes.

use std::sync::Arc;
use std::time::Duration;

use strongroom_gateway::{Keyring, Routes};
use strongroom_protocol::Failure;
use strongroom_protocol::deployment::Program;
use strongroom_sandbox::{Observer, Sandbox, Sockets, Spawner, Template};

use crate::instance::DeniedAtStart;
use crate::labels::Carrier;
use crate::layout::Layout;
use crate::services::Services;
use crate::templates::Templates;
use crate::volumes::Mounted;

const MIN_START_TIME: Duration = Duration::from_secs(30);

/// Makes the instances of one program.
#[derive(Clone)]
pub(crate) struct InstanceFactory {
    pub(crate) name: String,
    pub(crate) services: Arc<Services>,
    pub(crate) spawner: Arc<Spawner>,
    pub(crate) layout: Arc<Layout>,
    pub(crate) templates: Arc<Templates>,
    pub(crate) routes: Arc<Routes>,
    pub(crate) denied_at_start: Arc<DeniedAtStart>,
    /// Empty, unless it was made [`Self::with`].
    pub(crate) mounted: Mounted,
    /// The same, for a program that starts with a caller's own values.
    pub(crate) callers_keyring: Option<Arc<Keyring>>,
}

impl InstanceFactory {
    pub(crate) fn new(
        name: String,
        services: Arc<Services>,
        spawner: Arc<Spawner>,
        layout: Arc<Layout>,
        templates: Arc<Templates>,
        routes: Arc<Routes>,
    ) -> Self {
        let (denied_at_start, mounted, callers_keyring) = Default::default();
        Self { name, services, spawner, layout, templates, routes, denied_at_start, mounted, callers_keyring }
    }

    pub(crate) fn program(&self) -> &Program {
        &self.services.deployment.programs[&self.name]
    }

    /// How long the program may take to start.
    pub(crate) fn start_time(&self) -> Duration {
        Duration::from_millis(self.program().limits.time_ms).max(MIN_START_TIME)
    }

    /// Whether an instance is one caller's from its start, and so cannot be made ahead of a call.
    pub(crate) fn is_for_one_caller(&self) -> bool {
        !self.program().volumes.is_empty() || self.services.lease.starts_for_one_caller(&self.name)
    }

    /// One whose sandboxes have a caller's volumes and, if they need them to start, its own values.
    pub(crate) fn with(&self, mounted: &Mounted, keyring: &Arc<Keyring>) -> Self {
        let callers_keyring = self.services.lease.starts_for_one_caller(&self.name).then(|| keyring.clone());
        Self { mounted: mounted.clone(), callers_keyring, denied_at_start: Arc::default(), ..self.clone() }
    }

    pub(crate) fn without_template(&self) -> Self {
        Self { templates: Arc::default(), ..self.clone() }
    }

    /// What an instance starts with.
    pub(crate) async fn keyring(&self) -> Result<Arc<Keyring>, Failure> {
        self.callers_keyring.clone().map_or_else(|| self.services.lease.keyring(&self.name), Ok)
    }

    /// See [`Mounted::spawn`].
    pub(crate) async fn spawn(
        &self,
        observer: Arc<dyn Observer>,
        stored: &Arc<Carrier>,
        template: Option<&Template>,
    ) -> Result<(Sandbox, Sockets), Failure> {
        self.mounted.spawn(&self.spawner, (self.layout.ready().await?, template), observer, stored).await
    }
}
