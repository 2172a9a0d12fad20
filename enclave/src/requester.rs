//! Whom a request from a sandbox is made for, and putting it on their record.

use std::sync::Arc;
use std::time::Duration;

use strongroom_protocol::Failure;
use strongroom_protocol::admission::Write;
use strongroom_protocol::deployment::Record;
use strongroom_protocol::receipt::UpstreamRequest;

use crate::call::{Call, Listing};
use crate::keyring::Keyring;
use crate::scrub::Masked;
use crate::services::Services;

/// How long a request that may write waits for a broker.
const RECORDING_TIME: Duration = Duration::from_secs(10);
/// Keeps a receipt small however many calls a caller may make at once.
const MAX_SHARERS_LISTED: usize = 64;

/// The calls that a sandbox was working on when it began a request, oldest first. There is at least one.
///
/// Only a `session` server has several, all of one caller. Nothing shows which of them a request is for, so it goes on
/// the record of each, and may go on until the last of them is over.
#[derive(Clone)]
pub(crate) struct Requester {
    calls: Vec<Arc<Call>>,
    /// The numbers of calls that were cut short, and that the server may still be working on.
    lingering: Vec<u64>,
}

/// What the gateway is about to send.
pub(crate) struct Outgoing<'a> {
    pub(crate) upstream: &'a str,
    pub(crate) method: &'a str,
    pub(crate) path: &'a str,
    pub(crate) may_write: bool,
}

/// Proof that a request is on the record, and so may be sent.
pub(crate) struct Recorded {
    pub(crate) may_write: bool,
    listings: Vec<(Arc<Call>, Listing)>,
}

impl Recorded {
    pub(crate) fn set_status(&self, status: u16) {
        self.listings.iter().for_each(|(call, listing)| call.record_status(*listing, status));
    }
}

pub(crate) fn no_call() -> Failure {
    Failure::refused("no_call", "a tool may reach its upstreams only while it serves a call")
}

impl Requester {
    pub(crate) fn new(calls: Vec<Arc<Call>>, lingering: impl Iterator<Item = u64>) -> Option<Self> {
        (!calls.is_empty()).then(|| Self { calls, lingering: lingering.take(MAX_SHARERS_LISTED).collect() })
    }

    pub(crate) fn calls(&self) -> &[Arc<Call>] {
        &self.calls
    }

    fn newest(&self) -> &Call {
        &self.calls[self.calls.len() - 1]
    }

    pub(crate) fn services(&self) -> &Services {
        &self.newest().services
    }

    pub(crate) fn keyring(&self) -> &Keyring {
        &self.newest().keyring
    }

    pub(crate) fn caller(&self) -> &str {
        &self.newest().session.caller
    }

    pub(crate) fn program(&self) -> &str {
        &self.newest().program
    }

    /// The server's name, if the calls are of different tools.
    pub(crate) fn tool(&self) -> &str {
        let tool = &self.newest().tool;
        if self.calls.iter().all(|call| call.tool == *tool) { tool } else { self.program() }
    }

    pub(crate) async fn over(&self) {
        for call in &self.calls {
            call.over.cancelled().await;
        }
    }

    /// `None` if the calls are over first.
    pub(crate) async fn until_over<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.over() => None,
            done = work => Some(done),
        }
    }

    pub(crate) fn abort(&self, failure: &Failure) {
        self.calls.iter().for_each(|call| call.abort(failure.clone()));
    }

    pub(crate) fn record_denial(&self, check: &str, subject: &str, message: &str) {
        self.calls.iter().for_each(|call| call.record_denial(check, subject, message));
    }

    pub(crate) fn record_masked(&self, masked: &Masked) {
        self.calls.iter().for_each(|call| call.record_masked(masked));
    }

    /// Charges the request to the lease and lists it for the receipts. One that may write goes to the broker's log first.
    pub(crate) async fn record(&self, request: &Outgoing<'_>) -> Result<Recorded, Failure> {
        self.services().lease.charge_request().inspect_err(|failure| self.abort(failure))?;
        if request.may_write {
            self.log(request).await?;
        }
        self.list(request)
    }

    async fn log(&self, request: &Outgoing<'_>) -> Result<(), Failure> {
        let Services { deployment, outbox, .. } = self.services();
        let (upstream, oldest) = (&deployment.upstreams[request.upstream], &self.calls[0]);
        let write = Write {
            sequence: 0,
            call: oldest.number,
            shared_with: self.numbers_but(oldest),
            caller: self.caller().into(),
            tool: self.tool().into(),
            upstream: request.upstream.into(),
            method: self.newest().recordable(request.method),
            host: upstream.origin.host.clone(),
            path: self.keyring().scrubber.scrub_text(request.path),
            secret: upstream.secret().map(str::to_owned),
        };
        let logged = async {
            match upstream.record {
                Record::Before => outbox.log_write(write).await,
                Record::After => outbox.log_write_later(write).await,
            }
        };
        tokio::time::timeout(RECORDING_TIME, logged).await.map_err(|_| {
            let message = format!(
                "it may change something, and no broker has logged it within {RECORDING_TIME:?}, so it was not sent; \
                 check that the enclave reaches a broker"
            );
            Failure::unavailable("record", message)
        })
    }

    fn list(&self, request: &Outgoing<'_>) -> Result<Recorded, Failure> {
        let upstream = &self.services().deployment.upstreams[request.upstream];
        let mut listings = Vec::new();
        for call in &self.calls {
            let listed = UpstreamRequest {
                upstream: request.upstream.into(),
                method: request.method.into(),
                host: upstream.origin.host.clone(),
                path: request.path.into(),
                status: None,
                shared_with: self.numbers_but(call),
            };
            listings.push((call.clone(), call.list_request(listed, request.may_write, upstream.secret())));
        }
        let is_on_a_receipt = listings.iter().any(|(_, listing)| *listing != Listing::TooLate);
        if is_on_a_receipt { Ok(Recorded { may_write: request.may_write, listings }) } else { Err(no_call()) }
    }

    fn numbers_but(&self, own: &Call) -> Vec<u64> {
        let others = self.calls.iter().map(|call| call.number).chain(self.lingering.iter().copied());
        others.filter(|number| *number != own.number).take(MAX_SHARERS_LISTED).collect()
    }
}
