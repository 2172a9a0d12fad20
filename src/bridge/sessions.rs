//! Which HTTP sessions are in use. Many clients leave without a DELETE, so a full table makes room by itself.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rmcp::model::RequestId;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::session::{SessionId, SessionManager};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

const MAX_SESSIONS: usize = 64;
/// A client gets this long between two requests before its session may be taken from it.
const GRACE: Duration = Duration::from_secs(2);

pub(super) struct Table {
    pub(super) manager: Arc<LocalSessionManager>,
    usage: Mutex<HashMap<SessionId, Usage>>,
    /// Held from making room until the new session is in the table.
    opening: tokio::sync::Mutex<()>,
    response_ended: watch::Sender<()>,
}

struct Usage {
    open_responses: usize,
    open_requests: HashSet<RequestId>,
    last_used: Instant,
    /// A session that has made a call may have state in a `session` server.
    has_called: bool,
}

/// Marks a session as in use for as long as one of its responses is open.
pub(super) struct InUse {
    table: Arc<Table>,
    session: SessionId,
    request: Option<RequestId>,
}

impl Table {
    pub(super) fn new(manager: LocalSessionManager) -> Arc<Self> {
        Arc::new(Self {
            manager: manager.into(),
            usage: Mutex::default(),
            opening: Default::default(),
            response_ended: watch::Sender::new(()),
        })
    }

    fn usage(&self) -> MutexGuard<'_, HashMap<SessionId, Usage>> {
        self.usage.lock().expect("no panic holds the table of sessions")
    }

    pub(super) async fn enter(self: &Arc<Self>, id: &str, is_call: bool) -> Option<InUse> {
        let id = self.manager.sessions.read().await.get_key_value(id)?.0.clone();
        let mut all = self.usage();
        let unused =
            || Usage { open_responses: 0, open_requests: HashSet::new(), last_used: Instant::now(), has_called: false };
        let usage = all.entry(id.clone()).or_insert_with(unused);
        usage.open_responses += 1;
        usage.has_called |= is_call;
        Some(InUse { table: self.clone(), session: id, request: None })
    }

    /// Ends the session that is likeliest to be abandoned, if the table is full. `None` if all are in use.
    pub(super) async fn make_room(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        let opening = self.opening.lock().await;
        for _ in 0..2 {
            let ids = Vec::from_iter(self.manager.sessions.read().await.keys().cloned());
            self.usage().retain(|id, _| ids.contains(id));
            if ids.len() < MAX_SESSIONS {
                return Some(opening);
            }
            let (idlest, free_at) = self.idlest(ids)?;
            if free_at <= Instant::now() {
                let _ = self.manager.close_session(&idlest).await;
                return Some(opening);
            }
            tokio::time::sleep_until(free_at).await;
        }
        None
    }

    /// With the time from which it may be ended.
    fn idlest(&self, ids: Vec<SessionId>) -> Option<(SessionId, Instant)> {
        let all = self.usage();
        // This one's client left before it was told the session's id.
        if let Some(orphan) = ids.into_iter().find(|id| !all.contains_key(id)) {
            return Some((orphan, Instant::now()));
        }
        let idle = all.iter().filter(|(_, usage)| usage.open_responses == 0);
        let (id, usage) = idle.min_by_key(|(_, usage)| (usage.has_called, usage.last_used))?;
        Some((id.clone(), usage.last_used + GRACE))
    }
}

impl InUse {
    /// False if another open response has this id. Waits a moment, as a client may have its answer before that one ends.
    pub(super) async fn claim(&mut self, id: &RequestId) -> bool {
        let mut ended = self.table.response_ended.subscribe();
        let claims = |usage: &mut Usage| usage.open_requests.insert(id.clone());
        let claimed = ended.wait_for(|()| self.table.usage().get_mut(&self.session).is_none_or(claims));
        self.request = timeout(GRACE, claimed).await.is_ok().then(|| id.clone());
        self.request.is_some()
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        if let Some(usage) = self.table.usage().get_mut(&self.session) {
            usage.open_responses -= 1;
            usage.last_used = Instant::now();
            if let Some(id) = &self.request {
                usage.open_requests.remove(id);
            }
        }
        self.table.response_ended.send_replace(());
    }
}
