//! Puts what passes on a connection on the record of the calls that its sandbox works on just then.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use strongroom_protocol::rules::Login;
use strongroom_protocol::{Check, Failure};
use tokio::time::timeout;

use super::endpoint::{Endpoint, LoginRequest};
use super::refusal::Refusal;
use super::usage::Usage;
use crate::account::{Outgoing, Requester, Tenant, no_call};
use crate::credential::steps::{Parsed, Recorded};
use crate::scrub::Scrubber;
use crate::stream::Stream;

pub(crate) const LOGIN_TIMEOUT: Duration = Duration::from_secs(45);

/// A connection whose server has accepted the gateway's login, and the secrets that may come back on it.
pub(crate) struct LoggedIn {
    pub(super) stream: Stream,
    pub(super) scrubber: Scrubber,
    pub(crate) usage: Arc<Usage>,
}

#[derive(Clone, Copy)]
pub(crate) struct Ledger<'a> {
    pub(crate) endpoint: &'a Endpoint,
    pub(super) tenant: &'a Tenant,
}

impl<'a> Ledger<'a> {
    pub(crate) fn new(endpoint: &'a Endpoint, tenant: &'a Tenant) -> Self {
        Self { endpoint, tenant }
    }

    /// Takes the login through the gateway's steps, of which `attempt` is the last. A refusal is recorded.
    pub(crate) async fn log_in<F: Future<Output = Result<Stream, Refusal>>>(
        self,
        login: &'a Login,
        attempt: impl FnOnce(Recorded<LoginRequest<'a>>) -> F,
    ) -> Result<LoggedIn, Refusal> {
        let steps = async {
            let requester = self.tenant.current().ok_or_else(no_call)?;
            let request = LoginRequest { endpoint: self.endpoint, login };
            let permitted = Parsed::new(request, &requester).permit().await?;
            let logging_in = async {
                let approved = permitted.approve().await?;
                let recorded = approved.record().await?;
                attempt(recorded).await
            };
            let stream = self.with_server(&requester, logging_in).await?;
            Ok(LoggedIn { stream, scrubber: requester.scrubber().clone(), usage: Usage::new(&requester).into() })
        };
        steps.await.map_err(|refusal| {
            let Endpoint { scheme, origin, .. } = self.endpoint;
            self.deny(&format!("CONNECT {scheme}://{}@{origin}/{}", login.user, login.database), refusal)
        })
    }

    /// For a server that speaks first, and so is dialled before the tool has named a user. `listen` sends nothing.
    pub(crate) async fn dial<T>(self, listen: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
        let steps = async {
            let requester = self.tenant.current().ok_or_else(no_call)?;
            self.endpoint.check_actor(&requester.actor)?;
            self.record(&requester, "DIAL", false).await?;
            self.with_server(&requester, listen).await
        };
        steps.await.map_err(|refusal| self.deny_connection(refusal))
    }

    async fn with_server<T>(
        self,
        requester: &Requester,
        work: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        let done = requester.until_over(timeout(LOGIN_TIMEOUT, work)).await.ok_or_else(no_call)?;
        done.unwrap_or_else(|late| Err(io::Error::from(late).into())).map_err(|Refusal { check, message }| {
            // The server's error may quote the secret.
            Refusal::new(
                check,
                requester.scrubber().scrub_text(&format!("upstream `{}`: {message}", self.endpoint.name)),
            )
        })
    }

    /// For the steps before a login. `None` if the sandbox's work ends first.
    pub(crate) async fn until_idle<T>(self, step: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            _ = self.tenant.idle() => None,
            done = step => Some(done),
        }
    }

    /// Charges a command that has a connection of its own to the lease, and lists it for the receipt.
    pub(crate) async fn list(self, method: &str) -> Result<(), Failure> {
        self.record(&self.tenant.current().ok_or_else(no_call)?, method, false).await
    }

    pub(super) async fn record(self, requester: &Requester, method: &str, may_write: bool) -> Result<(), Failure> {
        let Endpoint { name, origin, path, .. } = self.endpoint;
        let outgoing = Outgoing { upstream: name, host: &origin.host, method, path, may_write };
        requester.account.record(outgoing).await.map(drop)
    }

    pub(crate) fn deny_connection(self, refusal: Refusal) -> Refusal {
        self.deny(&self.endpoint.origin.to_string(), refusal)
    }

    pub(crate) fn deny_command(self, command: &str, refusal: Refusal) -> Refusal {
        let Endpoint { scheme, origin, path, .. } = self.endpoint;
        self.deny(&format!("{command} {scheme}://{origin}{path}"), refusal)
    }

    fn deny(self, subject: &str, refusal: Refusal) -> Refusal {
        self.tenant.record_denial(refusal.check, subject, &refusal.message);
        refusal
    }

    /// A tool that merely goes away is not denied anything. `roots` is the variable that names the gateway's CA.
    pub(crate) fn note_failed_handshake(self, error: &io::Error, roots: &str) {
        if error.kind() == io::ErrorKind::InvalidData {
            let message = format!("the tool's TLS handshake failed: {error}; it must trust {roots}");
            self.deny_connection(Refusal::new(Check::ToolTls, message));
        }
    }
}
