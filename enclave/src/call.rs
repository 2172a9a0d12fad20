//! One call in flight: who made it, which secrets it may use, and the record of what it did.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use strongroom_protocol::Failure;
use strongroom_protocol::admission::{Event, Happening, Subject};
use strongroom_protocol::call::{Notice, ToCaller};
use strongroom_protocol::receipt::{Activity, Denial, MAX_LISTED, UpstreamRequest};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::keyring::Keyring;
use crate::kinds::server::Sessions;
use crate::services::Services;

/// A tool chooses the paths and names that are recorded, so each is cut to this.
const MAX_RECORDED_BYTES: usize = 512;

/// A caller's connection, as its calls see it.
pub(crate) struct Session {
    pub(crate) caller: String,
    pub(crate) outgoing: mpsc::Sender<ToCaller>,
    /// Cancelled when the connection ends.
    pub(crate) closed: CancellationToken,
    pub(crate) servers: Sessions,
}

pub(crate) struct Call {
    /// The caller's number for it.
    pub(crate) id: u64,
    pub(crate) session: Arc<Session>,
    pub(crate) tool: String,
    pub(crate) program: String,
    pub(crate) keyring: Arc<Keyring>,
    pub(crate) services: Arc<Services>,
    /// Cancelled when the call is aborted or done. Its upstream requests end then.
    pub(crate) over: CancellationToken,
    abort_reason: OnceLock<Failure>,
    activity: Mutex<Activity>,
}

impl Call {
    pub(crate) fn begin(
        services: &Arc<Services>,
        session: &Arc<Session>,
        id: u64,
        tool: &str,
    ) -> Result<Arc<Self>, Failure> {
        let program = &services.deployment.tools[tool].program;
        let revealed = services.deployment.programs[program].revealed().map(|(_, secret)| secret.to_owned());
        let call = Arc::new(Self {
            id,
            session: session.clone(),
            tool: tool.into(),
            program: program.clone(),
            keyring: services.lease.keyring(program)?,
            services: services.clone(),
            over: CancellationToken::new(),
            abort_reason: OnceLock::new(),
            activity: Activity { secrets: revealed.collect(), ..Activity::default() }.into(),
        });
        services.lease.enrol(&call).map(|()| call)
    }

    pub(crate) fn depends_on(&self, subject: &Subject) -> bool {
        match subject {
            Subject::Secret(name) => self.keyring.names().any(|held| held == name),
            Subject::Caller(name) => *name == self.session.caller,
            Subject::Tool(name) => *name == self.tool || *name == self.program,
            Subject::Grant { caller, tool } => *caller == self.session.caller && *tool == self.tool,
            Subject::Enclave(_) | Subject::Deployment(_) => true,
        }
    }

    /// Ends the call with this failure, unless it has one already.
    pub(crate) fn abort(&self, failure: Failure) {
        let _ = self.abort_reason.set(failure);
        self.over.cancel();
    }

    pub(crate) async fn aborted(&self) -> Failure {
        self.over.cancelled().await;
        self.abort_reason.get_or_init(|| Failure::tool("cancelled", "the call was cancelled")).clone()
    }

    pub(crate) fn activity(&self) -> MutexGuard<'_, Activity> {
        self.activity.lock().expect("no panic holds a call's record")
    }

    /// Text from a tool, made fit for the record.
    pub(crate) fn recordable(&self, text: &str) -> String {
        let mut text = self.keyring.scrubber.scrub_text(text);
        text.truncate(text.floor_char_boundary(MAX_RECORDED_BYTES));
        text
    }

    /// Returns the request's place in the record, if there was room.
    pub(crate) fn record_request(&self, mut request: UpstreamRequest, secret: Option<&str>) -> Option<usize> {
        (request.method, request.path) = (self.recordable(&request.method), self.recordable(&request.path));
        let mut activity = self.activity();
        activity.secrets.extend(secret.map(str::to_owned));
        if activity.requests.len() == MAX_LISTED {
            activity.unlisted_requests += 1;
            return None;
        }
        activity.requests.push(request);
        Some(activity.requests.len() - 1)
    }

    pub(crate) fn record_status(&self, place: Option<usize>, status: u16) {
        let mut activity = self.activity();
        if let Some(request) = place.and_then(|place| activity.requests.get_mut(place)) {
            request.status = Some(status);
        }
    }

    pub(crate) fn record_denial(&self, check: &str, subject: &str, message: &str) {
        let denial =
            Denial { check: check.into(), subject: self.recordable(subject), message: self.recordable(message) };
        let mut activity = self.activity();
        if activity.denials.len() == MAX_LISTED || activity.denials.contains(&denial) {
            activity.unlisted_denials += 1;
            return;
        }
        activity.denials.push(denial.clone());
        drop(activity);
        self.report(Happening::Denied(denial));
    }

    pub(crate) fn report(&self, what: Happening) {
        self.services.outbox.push_event(Event {
            call: None,
            caller: self.session.caller.clone(),
            tool: self.tool.clone(),
            what,
        });
    }

    /// Passes news to the caller, scrubbed. News is dropped when the caller is slow to read.
    pub(crate) fn notify(&self, mut notice: Notice) {
        let texts = match &mut notice {
            Notice::Progress { message, .. } => [message.as_mut(), None],
            Notice::Log { logger, data, .. } => [logger.as_mut(), Some(data)],
        };
        texts.into_iter().flatten().for_each(|text| *text = self.keyring.scrubber.scrub_text(text));
        let _ = self.session.outgoing.try_send(ToCaller::Notice { id: self.id, notice });
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.services.lease.sign_off(self);
    }
}
