//! The order of the gateway's work, as types. Each step takes the one before it, and only the last has a credential.

use strongroom_protocol::Failure;
use strongroom_protocol::admission::ApprovalRequest;

use super::Credential;
use crate::account::{Actor, Entry, Note, Outgoing, Requester};

/// A request in one wire protocol.
pub trait Request: Send {
    type Error: From<Failure>;

    /// Checks the request against the actor's grants, and leaves it as it will be sent.
    fn check(&mut self, actor: &Actor) -> impl Future<Output = Result<Permit, Self::Error>> + Send;

    fn upstream(&self) -> &str;

    fn host(&self) -> &str;

    fn method(&self) -> &str;

    fn path(&self) -> &str;
}

/// The terms on which a request is allowed.
pub struct Permit {
    pub may_write: bool,
    /// What the owner must approve first.
    pub ask: Option<ApprovalRequest>,
}

/// A request that has been read. It gets its credential after three more steps:
///
/// ```
/// # use strongroom_gateway::*;
/// async fn send<R: Request>(parsed: Parsed<R>) -> Result<(), R::Error> {
///     parsed.permit().await?.approve().await?.record().await?.credential();
/// #   Ok(())
/// }
/// ```
///
/// Leaving out any of them does not compile:
///
/// ```compile_fail,E0599
/// # use strongroom_gateway::*;
/// async fn send<R: Request>(parsed: Parsed<R>) -> Result<(), R::Error> {
///     parsed.approve().await?.record().await?.credential();
/// #   Ok(())
/// }
/// ```
///
/// ```compile_fail,E0599
/// # use strongroom_gateway::*;
/// async fn send<R: Request>(parsed: Parsed<R>) -> Result<(), R::Error> {
///     parsed.permit().await?.record().await?.credential();
/// #   Ok(())
/// }
/// ```
///
/// ```compile_fail,E0599
/// # use strongroom_gateway::*;
/// async fn send<R: Request>(parsed: Parsed<R>) -> Result<(), R::Error> {
///     parsed.permit().await?.approve().await?.credential();
/// #   Ok(())
/// }
/// ```
///
/// Nor does taking the secret from the keyring:
///
/// ```compile_fail,E0624
/// fn take(actor: &strongroom_gateway::Actor) {
///     actor.keyring.secret("token");
/// }
/// ```
pub struct Parsed<R> {
    request: R,
    requester: Requester,
}

/// A rule allows it.
pub struct Permitted<R> {
    parsed: Parsed<R>,
    permit: Permit,
}

/// The owner has approved it, or no rule asks for that.
pub struct Approved<R> {
    parsed: Parsed<R>,
    may_write: bool,
}

/// It is on the record, and so may be sent.
pub struct Recorded<R> {
    request: R,
    requester: Requester,
    may_write: bool,
    credential: Option<Credential>,
    entry: Entry,
}

impl<R: Request> Parsed<R> {
    pub(crate) fn new(request: R, requester: &Requester) -> Self {
        Self { request, requester: requester.clone() }
    }

    pub async fn permit(mut self) -> Result<Permitted<R>, R::Error> {
        let permit = self.request.check(&self.requester.actor).await?;
        Ok(Permitted { parsed: self, permit })
    }
}

impl<R: Request> Permitted<R> {
    pub async fn approve(self) -> Result<Approved<R>, R::Error> {
        let Self { parsed, permit } = self;
        if let Some(shown) = permit.ask {
            parsed.requester.account.approve(shown).await?;
        }
        Ok(Approved { parsed, may_write: permit.may_write })
    }
}

impl<R: Request> Approved<R> {
    pub async fn record(self) -> Result<Recorded<R>, R::Error> {
        let Self { parsed: Parsed { request, requester }, may_write } = self;
        let Requester { actor, account, .. } = &requester;
        // A request whose secret cannot be sent must not show in the log as one that may have taken effect.
        let credential = Credential::of(&actor.deployment.upstreams[request.upstream()], &actor.keyring)
            .inspect_err(|failure| account.note(Note::Fatal(failure)))?;
        let outgoing = Outgoing {
            upstream: request.upstream(),
            host: request.host(),
            method: request.method(),
            path: request.path(),
            may_write,
        };
        let entry = account.record(outgoing).await?;
        Ok(Recorded { request, requester, may_write, credential, entry })
    }
}

impl<R> Recorded<R> {
    /// `None` for an upstream without `auth`.
    pub fn credential(&self) -> Option<&Credential> {
        self.credential.as_ref()
    }

    pub(crate) fn may_write(&self) -> bool {
        self.may_write
    }

    pub(crate) fn requester(&self) -> &Requester {
        &self.requester
    }

    pub(crate) fn request(&self) -> &R {
        &self.request
    }

    pub(crate) fn request_mut(&mut self) -> &mut R {
        &mut self.request
    }

    pub(crate) fn into_parts(self) -> (R, Option<Credential>, Entry) {
        (self.request, self.credential, self.entry)
    }
}
