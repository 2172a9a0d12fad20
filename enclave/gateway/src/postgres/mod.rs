//! The gateway for PostgreSQL: takes the tool's connection without a password, logs in itself, and passes messages.
//!
//! It reads no SQL. What the role may do is the database's to decide.

mod error;
mod login;
mod messages;
mod relay;
mod server;
mod startup;

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use bytes::Bytes;
use futures_util::FutureExt;
use strongroom_protocol::deployment::Origin;
use strongroom_protocol::rules::Login;
use strongroom_protocol::{Check, Failure};
use tokio::io::AsyncWriteExt;
use tokio_rustls::TlsAcceptor;

use crate::account::{Outgoing, Tenant, no_call};
use crate::authority::{self, Authority};
use crate::credential::steps::Parsed;
use crate::dial::Dialer;
use crate::proxy::{Handler, Proxy};
use crate::scrub::{Masked, Scrubber};
use crate::stream::Stream;
use error::LoginError;
use login::LoginRequest;
use messages::CancelKey;
use relay::Progress;
use startup::Opening;

pub(crate) struct PostgresProxy {
    name: String,
    origin: Origin,
    /// The database, as the record shows it.
    path: String,
    acceptor: TlsAcceptor,
    dialer: Dialer,
    /// The open connections and their sandboxes, so that a tool can cancel only its own statements.
    open: Mutex<Vec<(Weak<Tenant>, Weak<Progress>)>>,
}

impl Proxy for PostgresProxy {
    fn handler(self: Arc<Self>, tenant: Arc<Tenant>) -> Handler {
        Box::new(move |stream| self.clone().serve(stream, tenant.clone()).boxed())
    }
}

impl PostgresProxy {
    pub(crate) fn new(
        name: &str,
        origin: &Origin,
        database: &str,
        authority: &Authority,
        dialer: Dialer,
    ) -> Result<Self, authority::Error> {
        Ok(Self {
            name: name.into(),
            origin: origin.clone(),
            path: format!("/{database}"),
            acceptor: authority.acceptor(&origin.host, &["postgresql"])?,
            dialer,
            open: Mutex::default(),
        })
    }

    async fn serve(self: Arc<Self>, stream: Stream, tenant: Arc<Tenant>) {
        let origin = &self.origin;
        let mut tool = match startup::negotiate(stream, &self.acceptor).await {
            Ok(tool) => tool,
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                let message = format!("the tool's TLS handshake failed: {error}; it must trust $PGSSLROOTCERT");
                return tenant.record_denial(Check::ToolTls, &origin.to_string(), &message);
            }
            Err(_) => return,
        };
        let (subject, error) = match startup::read(&mut tool).await {
            Ok(None) => return,
            Ok(Some(Opening::Cancel(key))) => return self.cancel(key, &tenant).await,
            Ok(Some(Opening::Login { login, greeting })) => match self.log_in(&login, &tenant).await {
                Ok((server, scrubber)) => {
                    return self.pass_messages(tool, &greeting, server, scrubber, &tenant).await;
                }
                Err(error) => (format!("CONNECT postgres://{}@{origin}/{}", login.user, login.database), error),
            },
            Err(error) => (origin.to_string(), error),
        };
        tenant.record_denial(error.check, &subject, &error.message);
        let message = format!("Strongroom refused this connection by rule `{}`: {}", error.check, error.message);
        let _ = messages::send(&mut tool, &messages::fatal(error.code, &message)).await;
        let _ = tool.shutdown().await;
    }

    async fn log_in(&self, login: &Login, tenant: &Tenant) -> Result<(Stream, Scrubber), LoginError> {
        let requester = tenant.current().ok_or_else(LoginError::no_call)?;
        let request = LoginRequest { upstream: &self.name, host: &self.origin.host, path: &self.path, login };
        let permitted = Parsed::new(request, &requester).permit().await?;
        let logging_in = async {
            let approved = permitted.approve().await?;
            let recorded = approved.record().await?;
            server::log_in(&self.dialer, &recorded).await
        };
        match requester.until_over(logging_in).await.ok_or_else(LoginError::no_call)? {
            Ok(server) => Ok((server, requester.scrubber().clone())),
            Err(error) => {
                let message = requester.scrubber().scrub_text(&format!("upstream `{}`: {}", self.name, error.message));
                Err(LoginError { message, ..error })
            }
        }
    }

    /// A `session` server's calls share its connections, so one lasts until the last of those is over.
    async fn pass_messages(
        &self,
        mut tool: Stream,
        greeting: &[u8],
        server: Stream,
        scrubber: Scrubber,
        tenant: &Arc<Tenant>,
    ) {
        let session = Session { dialer: &self.dialer, progress: Arc::default() };
        self.open().push((Arc::downgrade(tenant), Arc::downgrade(&session.progress)));
        let passing = async {
            messages::send(&mut tool, greeting).await?;
            relay::run(tool, server, &session.progress, scrubber, Ledger { proxy: self, tenant }).await
        };
        tokio::select! {
            biased;
            () = tenant.idle() => {}
            _ = passing => {}
        }
    }

    /// The protocol has no answer to this. The client waits for the connection to close.
    async fn cancel(&self, key: CancelKey, tenant: &Arc<Tenant>) {
        let is_its_own = self.open().iter().any(|(opener, progress)| {
            opener.as_ptr() == Arc::as_ptr(tenant) && progress.upgrade().is_some_and(|open| open.key() == Some(key))
        });
        if is_its_own && (Ledger { proxy: self, tenant }).list("CANCEL").await.is_ok() {
            server::cancel(self.dialer.clone(), key).await;
        }
    }

    fn open(&self) -> MutexGuard<'_, Vec<(Weak<Tenant>, Weak<Progress>)>> {
        let mut open = self.open.lock().expect("no panic holds the open connections");
        open.retain(|(_, progress)| progress.strong_count() > 0);
        open
    }
}

/// Puts what passes on a connection on the record of the calls that its sandbox works on just then.
#[derive(Clone, Copy)]
struct Ledger<'a> {
    proxy: &'a PostgresProxy,
    tenant: &'a Tenant,
}

impl Ledger<'_> {
    async fn list(self, method: &str) -> Result<(), Failure> {
        let requester = self.tenant.current().ok_or_else(no_call)?;
        let outgoing = Outgoing {
            upstream: &self.proxy.name,
            host: &self.proxy.origin.host,
            method,
            path: &self.proxy.path,
            may_write: false,
        };
        requester.account.record(outgoing).await.map(drop)
    }

    fn note(self, (bytes, masked): (Bytes, Masked)) -> Bytes {
        if !masked.is_empty() {
            self.tenant.current().inspect(|requester| requester.record_masked(&masked));
        }
        bytes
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
