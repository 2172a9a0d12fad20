//! An agent's sandbox once it has a caller, and a request's stay in it.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use strongroom_protocol::Failure;
use strongroom_protocol::admission::Subject;
use strongroom_protocol::deployment::{stands_for, table_of};
use tokio::sync::OwnedSemaphorePermit;

use super::Agents;
use super::endpoint::Tenancy;
use super::family::Family;
use super::process::Process;
use crate::call::Call;
use crate::conversation::Conversation;
use crate::labels::{Carrier, Flow};
use crate::lease::Epoch;
use crate::roster::Known;
use crate::services::Services;
use crate::volumes::Mounted;

/// Dropping it kills the sandbox.
pub(super) struct Residence {
    pub(super) process: Process,
    pub(super) services: Arc<Services>,
    pub(super) caller: String,
    agent: String,
    /// From before it took its secrets.
    since: Epoch,
    labels: Arc<Carrier>,
    last_used: Mutex<Instant>,
    _flows: Vec<Flow>,
    _place: OwnedSemaphorePermit,
}

impl Residence {
    pub(super) fn new(
        process: Process,
        (agents, known): (&Arc<Agents>, &Arc<Known>),
        call: &Call,
        mounted: &Mounted,
        place: OwnedSemaphorePermit,
    ) -> Arc<Self> {
        let (caller, agent) = (known.name.clone(), call.actor.program.clone());
        let labels = Carrier::with(call.actor.grants().labels);
        let conversation = known.enrol(Conversation::unheard(&caller, Some(&agent), labels.clone()));
        let _ = process.endpoint.tenancy.set(Tenancy { agents: agents.clone(), known: known.clone(), conversation });
        let (services, since, last_used) = (call.services.clone(), call.epoch, Instant::now().into());
        let _flows = mounted.share_labels(&labels);
        Arc::new(Self { process, services, caller, agent, since, labels, last_used, _flows, _place: place })
    }

    /// Fails once something that it depends on has been taken away. It may have kept anything that it was given.
    pub(super) fn check(&self) -> Result<(), Failure> {
        let deployment = &self.services.deployment;
        self.services.lease.check_not_withdrawn(self.since, |subject| match subject {
            Subject::Secret(name) => deployment.secrets_of(&deployment.programs[&self.agent]).contains(name.as_str()),
            Subject::Caller(name) => stands_for(name, &self.caller),
            Subject::Tool(name) => *name == self.agent,
            Subject::Grant { caller, tool } => *tool == self.agent && caller == table_of(&self.caller),
            Subject::Enclave(_) | Subject::Deployment(_) => true,
        })
    }

    /// `None` while it serves a request.
    pub(super) fn idle_since(&self) -> Option<Instant> {
        let running = self.process.endpoint.running();
        running.is_empty().then(|| *self.last_used.lock().expect("no panic holds a time"))
    }

    pub(super) fn enter(self: &Arc<Self>, call: &Call, family: &Arc<Family>) -> Stay {
        call.keep(call.labels.join(&self.labels));
        self.process.endpoint.running().push(family.clone());
        Stay { residence: self.clone(), family: family.clone() }
    }
}

pub(super) struct Stay {
    pub(super) residence: Arc<Residence>,
    family: Arc<Family>,
}

impl Drop for Stay {
    fn drop(&mut self) {
        let Residence { process, last_used, .. } = &*self.residence;
        let mut running = process.endpoint.running();
        running.retain(|family| !Arc::ptr_eq(family, &self.family));
        *last_used.lock().expect("no panic holds a time") = Instant::now();
    }
}
