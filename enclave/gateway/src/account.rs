//! The gateway's view of the runtime: who is acting, and on whose account.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use strongroom_protocol::admission::ApprovalRequest;
use strongroom_protocol::deployment::{Deployment, Program};
use strongroom_protocol::labels::Labels;
use strongroom_protocol::{Check, Failure};
use tokio::sync::{Notify, Semaphore, watch};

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
    /// The `caller` of a server that acts for nobody, as while it starts. No caller has this name.
    pub const NO_CALLER: &str = "";

    /// Whether only the upstreams' `startup` rules apply.
    pub(crate) fn is_starting(&self) -> bool {
        self.caller == Self::NO_CALLER
    }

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

    /// Grows whenever a call joins the sandbox, so that a connection can tell if all who use it have it on their record.
    fn turn(&self) -> u64 {
        0
    }

    /// Whether the work, or between calls the latest work, was aborted. The sandbox may go on with it regardless.
    fn was_cut_short(&self) -> bool {
        false
    }

    /// Whether the work's conversation has read both private and untrusted data.
    fn is_restrained(&self) -> bool {
        false
    }

    /// Whether the work may use its databases all the same, as the owner has seen its input or it only reads.
    fn is_cleared(&self) -> bool {
        false
    }

    /// Called before the sandbox gets a byte from something with these labels.
    fn take_on(&self, _: Labels) {}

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

/// For what an approver could not be shown whole.
pub(crate) fn restrained(what: &str) -> Failure {
    let message = format!(
        "this conversation has read both private and untrusted data, so {what}; use a tool, or begin a new conversation"
    );
    Failure::refused(Check::Labels, message)
}

/// One sandbox, as the gateway knows it.
pub struct Tenant {
    account: Box<dyn Fn() -> Arc<dyn Account> + Send + Sync>,
    work_began: Notify,
    /// Each request under way holds a receiver.
    requests: watch::Sender<()>,
    memory: Arc<Semaphore>,
    pub(crate) http2_connections: Arc<Semaphore>,
    pub(crate) http2_streams: Arc<Semaphore>,
}

impl Tenant {
    /// `account` gives the account that the sandbox works on just then.
    pub fn new(account: impl Fn() -> Arc<dyn Account> + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            account: Box::new(account),
            work_began: Notify::new(),
            requests: watch::Sender::default(),
            memory: Semaphore::new(HELD_BYTES).into(),
            http2_connections: Semaphore::new(MAX_HTTP2_CONNECTIONS).into(),
            http2_streams: Semaphore::new(MAX_HTTP2_STREAMS).into(),
        })
    }

    /// Says that the sandbox has been given work, which its open connections may be waiting for.
    pub fn note_work(&self) {
        self.work_began.notify_waiters();
    }

    /// Returns once no request or login is under way.
    pub async fn without_requests(&self) {
        self.requests.closed().await;
    }

    pub(crate) fn current(&self) -> Option<Requester> {
        let (account, memory) = ((self.account)(), self.memory.clone());
        Some(Requester { actor: account.actor()?, account, memory, _under_way: self.requests.subscribe() })
    }

    /// Waits until the sandbox works for someone.
    pub(crate) async fn next(&self) -> Requester {
        loop {
            let work_began = self.work_began.notified();
            match self.current() {
                Some(requester) => return requester,
                None => work_began.await,
            }
        }
    }

    /// Returns once the sandbox works for nobody, with whether its latest work was cut short.
    pub(crate) async fn idle(&self) -> bool {
        loop {
            let account = (self.account)();
            if account.actor().is_none() {
                return account.was_cut_short();
            }
            account.closed().await;
        }
    }

    pub(crate) fn is_idle_after_cut(&self) -> bool {
        let account = (self.account)();
        account.actor().is_none() && account.was_cut_short()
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
    _under_way: watch::Receiver<()>,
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
