//! The `session` servers of one caller's connection. They are dropped with it, which kills their sandboxes.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use strongroom_gateway::Keyring;
use strongroom_protocol::Failure;
use strongroom_protocol::admission::{EventKind, Subject};
use strongroom_protocol::call::Notice;
use strongroom_protocol::deployment::stands_for;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Server;
use crate::call::Call;
use crate::lease::Epoch;
use crate::pool::Pool;
use crate::services::Services;
use crate::volumes::Mounted;

/// By program.
#[derive(Default)]
pub(crate) struct Sessions(Mutex<BTreeMap<String, Arc<Slot>>>);

/// Locked while a server starts, so that calls that come together share one.
type Slot = tokio::sync::Mutex<Option<Held>>;

struct Held {
    server: Arc<Server>,
    tenure: Arc<Tenure>,
    /// Set if it uses a caller's own values. It may have kept what it read with them, so it ends when they are deleted.
    keyring: Option<Arc<Keyring>>,
    _eviction: Option<AbortOnDropHandle<()>>,
}

/// What a server's sandbox depends on. It may have kept anything that any of its calls gave it.
struct Tenure {
    services: Arc<Services>,
    caller: String,
    grantee: String,
    program: String,
    since: Epoch,
}

impl Sessions {
    /// This connection's server, admitted to the call. One that has ended or is stuck is replaced.
    pub(crate) async fn join(
        &self,
        pool: &Pool<Server>,
        call: &Arc<Call>,
        mounted: &Mounted,
    ) -> Result<Arc<Server>, Failure> {
        let slot = self
            .0
            .lock()
            .expect("no panic holds a session's servers")
            .entry(call.actor.program.clone())
            .or_default()
            .clone();
        let mut held = slot.lock().await;
        if let Some(Held { server, tenure, keyring, .. }) = &*held {
            if let Err(failure) = tenure.check() {
                server.instance.end(&failure);
            }
            let is_current = keyring.as_ref().is_none_or(|keyring| !keyring.retired.is_cancelled());
            if is_current && server.instance.is_usable() && server.client.is_responsive(server.instance.peer()).await {
                server.instance.admit(call);
                call.report(EventKind::CallStarted);
                return Ok(server.clone());
            }
            tell_of_fresh_start(call);
            *held = None;
        }
        let server = Arc::new(pool.take(call, mounted).await?);
        let tenure = Arc::new(Tenure {
            services: call.services.clone(),
            caller: call.actor.caller.clone(),
            grantee: call.session.grantee(),
            program: call.actor.program.clone(),
            since: call.epoch,
        });
        // It is the server's own, so that it still guards one that has been replaced and has calls left.
        let guard = tokio::spawn(tenure.clone().enforce(Arc::downgrade(&server)));
        let _ = server.guard.set(AbortOnDropHandle::new(guard));
        let has_own = !call.services.lease.own_secrets_of(&call.actor.program).is_empty();
        let keyring = has_own.then(|| call.actor.keyring.clone());
        let outdated = keyring.as_ref().map(|keyring| keyring.retired.clone()).or_else(|| server.instance.outdated());
        let _eviction =
            outdated.map(|outdated| AbortOnDropHandle::new(tokio::spawn(evict(Arc::downgrade(&slot), outdated))));
        *held = Some(Held { server: server.clone(), tenure, keyring, _eviction });
        Ok(server)
    }
}

pub(super) fn tell_of_fresh_start(call: &Call) {
    let data = serde_json::Value::from(format!("server `{}` is started afresh, without its state", call.actor.program));
    call.notify(Notice::Log { level: "warning".into(), logger: Some("strongroom".into()), data: data.to_string() });
}

/// A real value must not outlast its rotation in a server that nobody calls.
async fn evict(slot: Weak<Slot>, outdated: CancellationToken) {
    outdated.cancelled().await;
    if let Some(slot) = slot.upgrade() {
        slot.lock().await.take();
    }
}

impl Tenure {
    fn check(&self) -> Result<(), Failure> {
        self.services.lease.check_not_withdrawn(self.since, |subject| self.depends_on(subject))
    }

    fn depends_on(&self, subject: &Subject) -> bool {
        let deployment = &self.services.deployment;
        let is_its_tool = |name| deployment.tools.get(name).is_some_and(|tool| tool.program == self.program);
        match subject {
            Subject::Secret(name) => deployment.secrets_of(&deployment.programs[&self.program]).contains(name.as_str()),
            Subject::Caller(name) => stands_for(name, &self.caller),
            Subject::Tool(name) => *name == self.program || is_its_tool(name),
            Subject::Grant { caller, tool } => *caller == self.grantee && is_its_tool(tool),
            Subject::Enclave(_) | Subject::Deployment(_) => true,
        }
    }

    async fn enforce(self: Arc<Self>, server: Weak<Server>) {
        let mut standing = self.services.lease.standing();
        loop {
            if let Err(failure) = self.check() {
                server.upgrade().inspect(|server| server.instance.end(&failure));
                return;
            }
            let _ = standing.changed().await;
        }
    }
}
