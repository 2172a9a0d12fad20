//! The gateway for PostgreSQL: takes the tool's connection without a password, logs in itself, and passes messages.
//!
//! It reads no SQL. What the role may do is the database's to decide.

mod messages;
mod relay;
mod server;
mod startup;

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use futures_util::FutureExt;

use crate::account::Tenant;
use crate::database_proxy::{Endpoint, Ledger, LoggedIn, Pipe, send, send_last};
use crate::dial::Dialer;
use crate::proxy::{Handler, Proxy};
use crate::stream::Stream;
use messages::CancelKey;
use relay::Progress;
use startup::Opening;

pub(crate) struct PostgresProxy {
    endpoint: Endpoint,
    /// The open connections and their sandboxes, so that a tool can cancel only its own statements.
    open: Mutex<Vec<(Weak<Tenant>, Weak<Progress>)>>,
}

impl Proxy for PostgresProxy {
    fn handler(self: Arc<Self>, tenant: Arc<Tenant>) -> Handler {
        Box::new(move |stream| self.clone().serve(stream, tenant.clone()).boxed())
    }
}

impl PostgresProxy {
    pub(crate) fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, open: Mutex::default() }
    }

    async fn serve(self: Arc<Self>, stream: Stream, tenant: Arc<Tenant>) {
        let (endpoint, ledger) = (&self.endpoint, Ledger::new(&self.endpoint, &tenant));
        let mut tool = match startup::negotiate(stream, &endpoint.acceptor).await {
            Ok(tool) => tool,
            Err(error) => return ledger.note_failed_handshake(&error, "$PGSSLROOTCERT"),
        };
        let refusal = match startup::read(&mut tool).await {
            Ok(None) => return,
            Ok(Some(Opening::Cancel(key))) => return self.cancel(key, &tenant).await,
            Ok(Some(Opening::Login { login, greeting })) => {
                match ledger.log_in(&login, |recorded| server::log_in(&endpoint.dialer, recorded)).await {
                    Ok(server) => return self.pass_messages(tool, &greeting, server, &tenant).await,
                    Err(refusal) => refusal,
                }
            }
            Err(refusal) => ledger.deny_connection(refusal),
        };
        send_last(tool, &messages::fatal(&refusal)).await;
    }

    async fn pass_messages(&self, mut tool: Stream, greeting: &[u8], server: LoggedIn, tenant: &Arc<Tenant>) {
        let ledger = Ledger::new(&self.endpoint, tenant);
        let session = Session { dialer: &self.endpoint.dialer, progress: Arc::default() };
        self.open().push((Arc::downgrade(tenant), Arc::downgrade(&session.progress)));
        let usage = server.usage.clone();
        let passing = async {
            send(&mut tool, greeting).await?;
            let (up, down) = Pipe::pair(tool, server, ledger);
            relay::run(up, down, &session.progress).await
        };
        ledger.while_open(&usage, || session.progress.is_busy(), passing).await;
    }

    /// The protocol has no answer to this. The client waits for the connection to close.
    async fn cancel(&self, key: CancelKey, tenant: &Arc<Tenant>) {
        let is_its_own = self.open().iter().any(|(opener, progress)| {
            opener.as_ptr() == Arc::as_ptr(tenant) && progress.upgrade().is_some_and(|open| open.key() == Some(key))
        });
        if is_its_own && Ledger::new(&self.endpoint, tenant).list("CANCEL").await.is_ok() {
            server::cancel(self.endpoint.dialer.clone(), key).await;
        }
    }

    fn open(&self) -> MutexGuard<'_, Vec<(Weak<Tenant>, Weak<Progress>)>> {
        let mut open = self.open.lock().expect("no panic holds the open connections");
        open.retain(|(_, progress)| progress.strong_count() > 0);
        open
    }
}

/// A server notices a closed connection only when it next writes, so a statement that is left running is cancelled.
struct Session<'a> {
    dialer: &'a Dialer,
    progress: Arc<Progress>,
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        let running = self.progress.key().filter(|_| self.progress.is_busy());
        if let (Some(key), Ok(runtime)) = (running, tokio::runtime::Handle::try_current()) {
            runtime.spawn(server::cancel(self.dialer.clone(), key));
        }
    }
}
