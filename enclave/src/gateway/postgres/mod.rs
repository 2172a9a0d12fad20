//! The gateway for PostgreSQL: takes the tool's connection without a password, logs in itself, and passes messages.
//!
//! It reads no SQL. What the role may do is the database's to decide.

mod messages;
mod relay;
mod server;
mod startup;

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use bytes::Bytes;
use strongroom_protocol::Failure;
use strongroom_protocol::deployment::{Service, Upstream};
use strongroom_protocol::rules::{self, Denied, Login};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::dial::{DialError, Dialer};
use crate::machine::Stream;
use crate::requester::{Outgoing, Recorded, Requester, no_call};
use crate::room::Occupants;
use crate::scrub::{Masked, Scrubber};
use messages::CancelKey;
use relay::Progress;
use startup::Opening;

/// SQLSTATE codes.
const NOT_AUTHORISED: &str = "28000";
const CONNECTION_FAILURE: &str = "08006";
const PROTOCOL_VIOLATION: &str = "08P01";

pub(super) struct Door {
    name: String,
    pub(super) upstream: Upstream,
    acceptor: TlsAcceptor,
    dialer: Dialer,
    /// The open connections and their rooms, so that a tool can cancel only its own statements.
    open: Mutex<Vec<(Weak<Occupants>, Weak<Progress>)>>,
}

/// An error that the gateway gives in the server's place.
#[derive(Debug)]
struct Rebuff {
    code: &'static str,
    check: String,
    message: String,
}

impl Rebuff {
    fn new(code: &'static str, check: &str, message: impl ToString) -> Self {
        Self { code, check: check.into(), message: message.to_string() }
    }

    fn no_call() -> Self {
        let Failure { check, message, .. } = no_call();
        Self::new(NOT_AUTHORISED, &check, message)
    }
}

impl From<Denied> for Rebuff {
    fn from(denied: Denied) -> Self {
        Self::new(NOT_AUTHORISED, denied.check(), denied)
    }
}

impl From<DialError> for Rebuff {
    fn from(error: DialError) -> Self {
        Self::new(CONNECTION_FAILURE, error.check(), error)
    }
}

impl From<Failure> for Rebuff {
    fn from(failure: Failure) -> Self {
        Self::new(CONNECTION_FAILURE, &failure.check, failure.message)
    }
}

impl Door {
    pub(super) fn new(name: &str, upstream: Upstream, acceptor: TlsAcceptor, dialer: Dialer) -> Self {
        Self { name: name.into(), upstream, acceptor, dialer, open: Mutex::default() }
    }

    pub(super) async fn serve(self: Arc<Self>, stream: TcpStream, occupants: Arc<Occupants>) {
        let origin = &self.upstream.origin;
        let mut tool = match startup::negotiate(stream, &self.acceptor).await {
            Ok(tool) => tool,
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                let message = format!("the tool's TLS handshake failed: {error}; it must trust $PGSSLROOTCERT");
                return occupants.record_denial("tool_tls", &origin.to_string(), &message);
            }
            Err(_) => return,
        };
        let (subject, rebuff) = match startup::read(&mut tool).await {
            Ok(None) => return,
            Ok(Some(Opening::Cancel(key))) => return self.cancel(key, &occupants).await,
            Ok(Some(Opening::Login { login, greeting })) => match self.log_in(&login, &occupants).await {
                Ok((server, scrubber)) => {
                    return self.pass_messages(tool, &greeting, server, scrubber, &occupants).await;
                }
                Err(rebuff) => (format!("CONNECT postgres://{}@{origin}/{}", login.user, login.database), rebuff),
            },
            Err(rebuff) => (origin.to_string(), rebuff),
        };
        occupants.record_denial(&rebuff.check, &subject, &rebuff.message);
        let message = format!("Strongroom refused this connection by rule `{}`: {}", rebuff.check, rebuff.message);
        let _ = messages::send(&mut tool, &messages::fatal(rebuff.code, &message)).await;
        let _ = tool.shutdown().await;
    }

    async fn log_in(&self, login: &Login, occupants: &Occupants) -> Result<(Stream, Scrubber), Rebuff> {
        rules::decide_login([(self.name.as_str(), &self.upstream)], &self.upstream.origin, login)?;
        let requester = occupants.current().ok_or_else(Rebuff::no_call)?;
        let keyring = requester.keyring();
        let password = self.upstream.secret().map(|name| &keyring.secret(name).value);
        let logging_in = async {
            // The gateway reads no SQL, so any login may write.
            let recorded = self.record(&requester, "CONNECT", true).await?;
            server::log_in(&self.dialer, login, password, &recorded).await
        };
        match requester.until_over(logging_in).await.ok_or_else(Rebuff::no_call)? {
            Ok(server) => Ok((server, keyring.scrubber.clone())),
            Err(rebuff) => {
                let message = keyring.scrubber.scrub_text(&format!("upstream `{}`: {}", self.name, rebuff.message));
                Err(Rebuff { message, ..rebuff })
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
        room: &Arc<Occupants>,
    ) {
        let session = Session { dialer: &self.dialer, progress: Arc::default() };
        self.open().push((Arc::downgrade(room), Arc::downgrade(&session.progress)));
        let passing = async {
            messages::send(&mut tool, greeting).await?;
            relay::run(tool, server, &session.progress, scrubber, Ledger { door: self, room }).await
        };
        tokio::select! {
            biased;
            () = room.idle() => {}
            _ = passing => {}
        }
    }

    /// The protocol has no answer to this. The client waits for the connection to close.
    async fn cancel(&self, key: CancelKey, occupants: &Arc<Occupants>) {
        let is_its_own = self.open().iter().any(|(room, progress)| {
            room.as_ptr() == Arc::as_ptr(occupants) && progress.upgrade().is_some_and(|open| open.key() == Some(key))
        });
        if is_its_own && (Ledger { door: self, room: occupants }).list("CANCEL").await.is_ok() {
            server::cancel(self.dialer.clone(), key).await;
        }
    }

    async fn record(&self, requester: &Requester, method: &str, may_write: bool) -> Result<Recorded, Failure> {
        let Service::Postgres { database, .. } = &self.upstream.service else {
            unreachable!("this door is a PostgreSQL upstream's")
        };
        requester.record(&Outgoing { upstream: &self.name, method, path: &format!("/{database}"), may_write }).await
    }

    fn open(&self) -> MutexGuard<'_, Vec<(Weak<Occupants>, Weak<Progress>)>> {
        let mut open = self.open.lock().expect("no panic holds the open connections");
        open.retain(|(_, progress)| progress.strong_count() > 0);
        open
    }
}

/// Puts what passes on a connection on the record of the calls that its sandbox works on just then.
#[derive(Clone, Copy)]
struct Ledger<'a> {
    door: &'a Door,
    room: &'a Occupants,
}

impl Ledger<'_> {
    async fn list(self, method: &str) -> Result<(), Failure> {
        self.door.record(&self.room.current().ok_or_else(no_call)?, method, false).await.map(drop)
    }

    fn note(self, (bytes, masked): (Bytes, Masked)) -> Bytes {
        if !masked.is_empty() {
            self.room.current().inspect(|requester| requester.record_masked(&masked));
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
