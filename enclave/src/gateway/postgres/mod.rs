//! The gateway for PostgreSQL: takes the tool's connection without a password, logs in itself, and passes messages.
//!
//! It reads no SQL. What the role may do is the database's to decide.

mod messages;
mod relay;
mod server;
mod startup;

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use strongroom_protocol::Failure;
use strongroom_protocol::deployment::{Service, Upstream};
use strongroom_protocol::receipt::UpstreamRequest;
use strongroom_protocol::rules::{self, Denied, Login};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::dial::{DialError, Dialer};
use crate::call::Call;
use crate::machine::Stream;
use crate::room::Occupants;
use messages::CancelKey;
use relay::Progress;
use startup::Opening;

/// SQLSTATE codes.
const NOT_AUTHORISED: &str = "28000";
const CONNECTION_FAILURE: &str = "08006";
const PROTOCOL_VIOLATION: &str = "08P01";

pub(super) struct Door {
    name: String,
    upstream: Upstream,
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
        Self::new(NOT_AUTHORISED, "no_call", "a tool may connect only while it serves a call")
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
                Ok((server, call)) => return self.pass_messages(tool, &greeting, server, &call, &occupants).await,
                Err(rebuff) => (format!("CONNECT postgres://{}@{origin}/{}", login.user, login.database), rebuff),
            },
            Err(rebuff) => (origin.to_string(), rebuff),
        };
        occupants.record_denial(&rebuff.check, &subject, &rebuff.message);
        let message = format!("Strongroom refused this connection by rule `{}`: {}", rebuff.check, rebuff.message);
        let _ = messages::send(&mut tool, &messages::fatal(rebuff.code, &message)).await;
        let _ = tool.shutdown().await;
    }

    async fn log_in(&self, login: &Login, occupants: &Occupants) -> Result<(Stream, Arc<Call>), Rebuff> {
        rules::decide_login([(self.name.as_str(), &self.upstream)], &self.upstream.origin, login)?;
        let call = occupants.current().ok_or_else(Rebuff::no_call)?;
        self.account(&call, "CONNECT")?;
        let password = self.upstream.secret().map(|name| &**call.keyring.secret(name));
        match call.over.run_until_cancelled(server::log_in(&self.dialer, login, password)).await {
            Some(Ok(server)) => Ok((server, call)),
            Some(Err(rebuff)) => {
                let message =
                    call.keyring.scrubber.scrub_text(&format!("upstream `{}`: {}", self.name, rebuff.message));
                Err(Rebuff { message, ..rebuff })
            }
            None => Err(Rebuff::no_call()),
        }
    }

    async fn pass_messages(
        &self,
        mut tool: Stream,
        greeting: &[u8],
        server: Stream,
        call: &Call,
        room: &Arc<Occupants>,
    ) {
        let session = Session { dialer: &self.dialer, progress: Arc::default() };
        self.open().push((Arc::downgrade(room), Arc::downgrade(&session.progress)));
        let passing = async {
            messages::send(&mut tool, greeting).await?;
            let account = || self.account(call, "QUERY").map_err(std::io::Error::other);
            relay::run(tool, server, &session.progress, &call.keyring.scrubber, account).await
        };
        call.over.run_until_cancelled(passing).await;
    }

    /// The protocol has no answer to this. The client waits for the connection to close.
    async fn cancel(&self, key: CancelKey, occupants: &Arc<Occupants>) {
        let is_its_own = self.open().iter().any(|(room, progress)| {
            room.as_ptr() == Arc::as_ptr(occupants) && progress.upgrade().is_some_and(|open| open.key() == Some(key))
        });
        if is_its_own && occupants.current().is_some_and(|call| self.account(&call, "CANCEL").is_ok()) {
            server::cancel(self.dialer.clone(), key).await;
        }
    }

    /// Charges a request to the lease, and puts it on the call's record. A spent lease ends the call.
    fn account(&self, call: &Call, method: &str) -> Result<(), Failure> {
        call.services.lease.charge_request().inspect_err(|failure| call.abort(failure.clone()))?;
        let Service::Postgres { database, .. } = &self.upstream.service else {
            unreachable!("this door is a PostgreSQL upstream's")
        };
        let request = UpstreamRequest {
            upstream: self.name.clone(),
            method: method.into(),
            host: self.upstream.origin.host.clone(),
            path: format!("/{database}"),
            status: None,
            shared_with: Vec::new(),
        };
        call.record_request(request, self.upstream.secret());
        Ok(())
    }

    fn open(&self) -> MutexGuard<'_, Vec<(Weak<Occupants>, Weak<Progress>)>> {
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
