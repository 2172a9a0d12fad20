//! One database upstream, and a login to it as a request that takes the gateway's steps.

use strongroom_protocol::deployment::{Database, Origin, Service, Upstream};
use strongroom_protocol::rules::{Denied, Login};
use tokio_rustls::TlsAcceptor;

use super::refusal::Refusal;
use crate::account::Actor;
use crate::credential::steps::{Permit, Request};
use crate::dial::Dialer;

pub(crate) struct Endpoint {
    pub(super) name: String,
    pub(super) scheme: &'static str,
    pub(super) origin: Origin,
    /// The database, as the record shows it.
    pub(super) path: String,
    service: Service,
    pub(crate) granted: Database,
    pub(crate) acceptor: TlsAcceptor,
    pub(crate) dialer: Dialer,
}

impl Endpoint {
    pub(crate) fn new(
        name: &str,
        scheme: &'static str,
        upstream: &Upstream,
        granted: &Database,
        acceptor: TlsAcceptor,
        dialer: Dialer,
    ) -> Self {
        Self {
            name: name.into(),
            scheme,
            origin: upstream.origin.clone(),
            path: format!("/{}", granted.database),
            service: upstream.service.clone(),
            granted: granted.clone(),
            acceptor,
            dialer,
        }
    }

    pub(crate) fn check(&self, login: &Login) -> Result<(), Refusal> {
        Ok(login.check(&self.name, &self.service)?)
    }

    pub(super) fn check_actor(&self, actor: &Actor) -> Result<(), Refusal> {
        if actor.is_starting() && !self.granted.startup {
            return Err(Denied::NoStartupLogin { upstream: self.name.clone() }.into());
        }
        Ok(())
    }

    /// For a command that names a database.
    pub(crate) fn check_database(&self, name: &[u8]) -> Result<(), Refusal> {
        let database = String::from_utf8_lossy(name).into();
        self.check(&Login { user: self.granted.user.clone(), database, ..Login::default() })
    }
}

pub(crate) struct LoginRequest<'a> {
    pub(super) endpoint: &'a Endpoint,
    pub(super) login: &'a Login,
}

impl LoginRequest<'_> {
    /// The names that go to the server. The tool's own are only checked.
    pub(crate) fn granted(&self) -> &Database {
        &self.endpoint.granted
    }

    pub(crate) fn login(&self) -> &Login {
        self.login
    }
}

impl Request for LoginRequest<'_> {
    type Error = Refusal;

    async fn check(&mut self, actor: &Actor) -> Result<Permit, Refusal> {
        self.endpoint.check(self.login)?;
        self.endpoint.check_actor(actor)?;
        // The gateway does not know which statements write, so any login may.
        Ok(Permit { may_write: true, ask: None })
    }

    fn upstream(&self) -> &str {
        &self.endpoint.name
    }

    fn host(&self) -> &str {
        &self.endpoint.origin.host
    }

    fn method(&self) -> &str {
        "CONNECT"
    }

    fn path(&self) -> &str {
        &self.endpoint.path
    }
}
