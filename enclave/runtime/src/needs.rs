//! What a call asks of the enclave that takes it.

use std::collections::BTreeSet;
use std::time::Duration;

use strongroom_protocol::deployment::{Deployment, Keeping, Kind, Lifetime, Role};

#[derive(Clone, Copy, Default)]
pub(crate) struct Needs {
    /// It finds what an earlier call has left, or leaves something for a later one.
    pub(crate) is_stateful: bool,
    pub(crate) uses_lasting_volume: bool,
    pub(crate) time: Duration,
}

impl Needs {
    pub(crate) fn of(deployment: &Deployment, tool: &str) -> Option<Self> {
        let tool = deployment.tools.get(tool)?;
        let program = &deployment.programs[&tool.program];
        let is_kept_for_caller = matches!(program.kind, Kind::Files | Kind::Agent(_));
        let has_session = matches!(&program.kind, Kind::Server(server) if server.lifetime == Lifetime::Session);
        let is_subscription = matches!(tool.role, Role::Subscribe | Role::Unsubscribe);
        Some(Self {
            is_stateful: is_kept_for_caller || has_session || is_subscription || !program.volumes.is_empty(),
            uses_lasting_volume: reaches_lasting_volume(deployment, &tool.program),
            time: Duration::from_millis(program.limits.time_ms),
        })
    }

    /// `None` if the caller has no such tool.
    pub(crate) fn of_granted(deployment: &Deployment, caller: &str, tool: &str) -> Option<Self> {
        Self::of(deployment, tool).filter(|_| deployment.caller(caller).tools.contains(tool))
    }

    /// For a request that may call any of the caller's tools.
    pub(crate) fn of_any(deployment: &Deployment, caller: &str) -> Self {
        let tools = deployment.caller(caller).tools.iter().filter(|tool| deployment.tools[*tool].role != Role::Agent);
        tools.filter_map(|tool| Self::of(deployment, tool)).fold(Self::default(), |all, one| Self {
            is_stateful: all.is_stateful || one.is_stateful,
            uses_lasting_volume: all.uses_lasting_volume || one.uses_lasting_volume,
            time: all.time.max(one.time),
        })
    }
}

/// By itself, or as an agent through the tools and agents that it may call.
fn reaches_lasting_volume(deployment: &Deployment, program: &str) -> bool {
    let is_lasting = |volume: &String| deployment.volumes[volume].keeping == Keeping::Lasting;
    if !deployment.volumes.keys().any(is_lasting) {
        return false;
    }
    let (mut seen, mut next) = (BTreeSet::new(), vec![program]);
    while let Some(name) = next.pop() {
        let program = &deployment.programs[name];
        if program.kind == Kind::Files || program.volumes.values().any(is_lasting) {
            return true;
        }
        let tools = program.agent().into_iter().flat_map(|agent| &agent.tools);
        next.extend(tools.map(|tool| deployment.tools[tool].program.as_str()).filter(|name| seen.insert(*name)));
    }
    false
}
