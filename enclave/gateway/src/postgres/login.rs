use strongroom_protocol::rules::{self, Login};

use super::error::LoginError;
use crate::account::Actor;
use crate::credential::steps::{Permit, Request};

/// A tool's login, as a request that takes the gateway's steps.
pub(super) struct LoginRequest<'a> {
    pub(super) upstream: &'a str,
    pub(super) host: &'a str,
    /// The database, as the record shows it.
    pub(super) path: &'a str,
    pub(super) login: &'a Login,
}

impl Request for LoginRequest<'_> {
    type Error = LoginError;

    async fn check(&mut self, actor: &Actor) -> Result<Permit, LoginError> {
        let upstream = &actor.deployment.upstreams[self.upstream];
        rules::decide_login([(self.upstream, upstream)], &upstream.origin, self.login)?;
        // The gateway reads no SQL, so any login may write.
        Ok(Permit { may_write: true, ask: None })
    }

    fn upstream(&self) -> &str {
        self.upstream
    }

    fn host(&self) -> &str {
        self.host
    }

    fn method(&self) -> &str {
        "CONNECT"
    }

    fn path(&self) -> &str {
        self.path
    }
}
