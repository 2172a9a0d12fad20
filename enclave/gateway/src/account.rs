//! The gateway's view of the runtime: who is acting, and on whose account.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use strongroom_protocol::admission::ApprovalRequest;
use strongroom_protocol::deployment::{Deployment, Program};
use strongroom_protocol::{Check, Failure};
use tokio::sync::Semaphore;

use crate::credential::keyring::Keyring;
use crate::scrub::{Masked, Scrubber};

/// How much of one sandbox's request bodies the gateway holds at once. Further requests wait.
const HELD_BYTES: usize = 32 << 20;
/// One sandbox's HTTP/2 connections, and its requests on all of them at once.
pub(crate) const MAX_HTTP2_CONNECTIONS: usize = 32;
pub(crate) const MAX_HTTP2_STREAMS: usize = 256;

/// Who is acting: a program, for a caller, with the program's grants and secrets. It knows nothing of calls or time.
pub struct Actor {
    pub caller: String,
    pub program: String,
    pub deployment: Arc<Deployment>,
    pub keyring: Arc<Keyring>,
}

impl Actor {
    pub fn grants(&self) -> &Program {
        &self.deployment.programs[&self.program]
    }
}

/// Whatever answers for what a sandbox does at one moment, such as the calls that it is working on.
pub trait Account: Send + Sync {
    /// `None` while the sandbox works for nobody. It then reaches nothing.
    fn actor(&self) -> Option<Arc<Actor>>;

    /// Returns when the work is over. Its requests end then.
    fn closed(&self) -> BoxFuture<'_, ()>;

    /// Returns `Ok` once the owner has approved exactly this request.
    fn approve(&self, request: ApprovalRequest) -> BoxFuture<'_, Result<(), Failure>>;

    /// Returns `Ok` once the request is on the record.
    fn record<'a>(&'a self, request: Outgoing<'a>) -> BoxFuture<'a, Result<Entry, Failure>>;

    fn note(&self, note: Note<'_>);
}

/// What the gateway is about to send.
#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub upstream: &'a str,
    pub host: &'a str,
    pub method: &'a str,
    pub path: &'a str,
    pub may_write: bool,
}

/// A request's place on the record. It is called with the status of the answer.
pub type Entry = Box<dyn Fn(u16) + Send + Sync>;

/// What else goes on the record.
#[derive(Clone, Copy)]
pub enum Note<'a> {
    /// The texts may quote the tool, and are not scrubbed yet.
    Denied {
        check: Check,
        subject: &'a str,
        message: &'a str,
    },
    Masked(&'a Masked),
    /// No request can succeed, so the work should end with this failure.
    Fatal(&'a Failure),
}

pub fn no_call() -> Failure {
    Failure::refused(Check::NoCall, "a tool may reach its upstreams only while it serves a call")
}

/// One sandbox, as the gateway knows it.
pub struct Tenant {
    account: Box<dyn Fn() -> Arc<dyn Account> + Send + Sync>,
    memory: Arc<Semaphore>,
    pub(crate) http2_connections: Arc<Semaphore>,
    pub(crate) http2_streams: Arc<Semaphore>,
}

impl Tenant {
    /// `account` gives the account that the sandbox works on just then.
    pub fn new(account: impl Fn() -> Arc<dyn Account> + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            account: Box::new(account),
            memory: Semaphore::new(HELD_BYTES).into(),
            http2_connections: Semaphore::new(MAX_HTTP2_CONNECTIONS).into(),
            http2_streams: Semaphore::new(MAX_HTTP2_STREAMS).into(),
        })
    }

    pub(crate) fn current(&self) -> Option<Requester> {
        let account = (self.account)();
        Some(Requester { actor: account.actor()?, account, memory: self.memory.clone() })
    }

    /// Returns once the sandbox works for nobody.
    pub(crate) async fn idle(&self) {
        while let Some(requester) = self.current() {
            requester.account.closed().await;
        }
    }

    pub(crate) fn record_denial(&self, check: Check, subject: &str, message: &str) {
        (self.account)().note(Note::Denied { check, subject, message });
    }
}

/// An account that had an actor when a request began.
#[derive(Clone)]
pub(crate) struct Requester {
    pub(crate) actor: Arc<Actor>,
    pub(crate) account: Arc<dyn Account>,
    /// A permit for each byte that the gateway may hold for the sandbox.
    pub(crate) memory: Arc<Semaphore>,
}

impl Requester {
    pub(crate) fn scrubber(&self) -> &Scrubber {
        &self.actor.keyring.scrubber
    }

    /// `None` if the account is closed first.
    pub(crate) async fn until_over<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.account.closed() => None,
            done = work => Some(done),
        }
    }

    pub(crate) fn record_masked(&self, masked: &Masked) {
        if !masked.is_empty() {
            self.account.note(Note::Masked(masked));
        }
    }
}
