//! The connection of an admitted enclave.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use strongroom_protocol::admission::{Attestation, FromBroker, FromEnclave, MAX_FROM_ENCLAVE_BYTES};
use strongroom_protocol::receipt::{ReceiptError, VerifiedReceipt};
use strongroom_protocol::wire::{self, WireError};
use strongroom_protocol::{Blob, FailureKind};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, sleep_until, timeout};

use super::approvals::Approvals;
use super::holding::{Holding, News};
use super::lease;
use super::reports::{self, Reports};
use super::{Challenge, Peer, refusal};
use crate::clock;
use crate::service::Service;
use crate::store::{Catalog, EnclaveRecord, StoreError};

/// How long a connection outlives its lease, for the receipts of the calls that ended with it.
const LINGER: Duration = Duration::from_secs(10);
const SEND_PATIENCE: Duration = Duration::from_secs(10);
const RENEWAL_SPACING: Duration = Duration::from_millis(20);
const MESSAGES_PER_COMMIT: usize = 64;

#[derive(Debug, thiserror::Error)]
enum Ending {
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Receipt(#[from] ReceiptError),
    #[error("{0}")]
    Because(&'static str),
}

pub(super) struct Session<'a> {
    service: &'a Service,
    peer: Peer,
    incoming: futures_util::stream::ReadyChunks<BoxStream<'static, Result<FromEnclave, WireError>>>,
    writer: Box<dyn AsyncWrite + Send + Unpin>,
    holding: Holding,
    /// The challenge that is out, and when it was sent.
    challenge: Option<(Challenge, Instant)>,
    /// When the next challenge is to be sent, if one is wanted.
    challenge_due: Option<Instant>,
    last_challenge: Instant,
    /// The newest serial that the store was told this enclave has applied.
    recorded_serial: u64,
    reports: Reports,
    approvals: Approvals<'a>,
    _place: SemaphorePermit<'a>,
}

impl<'a> Session<'a> {
    pub(super) fn new(
        service: &'a Service,
        peer: Peer,
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        holding: Holding,
        place: SemaphorePermit<'a>,
    ) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        Self {
            service,
            peer,
            incoming: wire::incoming(reader, MAX_FROM_ENCLAVE_BYTES).ready_chunks(MESSAGES_PER_COMMIT),
            writer: Box::new(writer),
            challenge: None,
            challenge_due: None,
            last_challenge: Instant::now(),
            recorded_serial: 0,
            holding,
            reports: Reports::default(),
            approvals: Approvals::new(&service.store),
            _place: place,
        }
    }

    pub(super) async fn run(mut self, first_lease: FromBroker) {
        let Err(ending) = self.converse(first_lease).await;
        let Peer { key, session, .. } = self.peer;
        tracing::info!(enclave = key.id(), reason = %ending, "disconnected");
        let forgotten = self.service.store.write(move |transaction| match transaction.enclave(key)? {
            Some(record) if record.session.as_ref().is_some_and(|(_, current)| *current == session) => {
                transaction.put_enclave(&EnclaveRecord { session: None, ..record })
            }
            _ => Ok(()),
        });
        let _ = tokio::join!(forgotten, timeout(SEND_PATIENCE, self.writer.shutdown()));
    }

    async fn converse(&mut self, first_lease: FromBroker) -> Result<std::convert::Infallible, Ending> {
        let service = self.service;
        self.send(first_lease).await?;
        let (mut catalog, mut trouble) = (service.store.catalog.clone(), service.store.trouble.clone());
        catalog.mark_changed();
        loop {
            let lapses = Instant::now() + clock::until(self.holding.lease_end_ms + LINGER.as_millis() as u64);
            let unanswered = self.challenge.as_ref().map(|(_, sent)| *sent + service.limits.attestation_time);
            tokio::select! {
                // Revocations go first, however much the enclave has to say.
                biased;
                () = service.stopping.cancelled() => return Err(Ending::Because("the broker is stopping")),
                Ok(()) = catalog.changed() => {
                    let newest = catalog.borrow_and_update().clone();
                    self.reconcile(&newest).await?;
                }
                // A broker without its store hears of no revocation, so the enclave had better try another.
                Ok(()) = trouble.changed() => {
                    if let Some(error) = trouble.borrow_and_update().clone() {
                        return Err(error.into());
                    }
                }
                () = sleep_until(lapses) => return Err(Ending::Because("its lease has ended")),
                () = at(unanswered) => return Err(Ending::Because("it did not answer a challenge")),
                () = at(self.challenge_due) => self.send_challenge().await?,
                answer = self.approvals.next_answer() => self.send(answer?).await?,
                messages = self.incoming.next() => Box::pin(self.take(messages.ok_or(WireError::Closed)?)).await?,
            }
        }
    }

    async fn send(&mut self, message: FromBroker) -> Result<(), Ending> {
        let sent = timeout(SEND_PATIENCE, wire::send(&mut self.writer, &message)).await;
        Ok(sent.map_err(|_| Ending::Because("it does not read"))??)
    }

    fn want_challenge(&mut self) {
        if self.challenge.is_none() {
            self.challenge_due = Some(self.last_challenge + RENEWAL_SPACING);
        }
    }

    async fn send_challenge(&mut self) -> Result<(), Ending> {
        let (challenge, message) = Challenge::new();
        self.last_challenge = Instant::now();
        (self.challenge, self.challenge_due) = (Some((challenge, self.last_challenge)), None);
        self.send(message).await
    }

    /// Tells the enclave what has been revoked. It gets anything new, a rotated secret for one, only by attesting.
    async fn reconcile(&mut self, catalog: &Catalog) -> Result<(), Ending> {
        let deployment = &self.holding.claim.deployment;
        let grants = catalog.get(deployment).ok_or(Ending::Because("its deployment is gone"))?;
        let News { revoked, is_barred, must_attest } = self.holding.catch_up(grants, self.peer.key);
        for subject in revoked {
            self.send(FromBroker::Revoked(subject)).await?;
        }
        if is_barred {
            self.end_lease();
        } else if must_attest {
            self.want_challenge();
        }
        Ok(())
    }

    fn end_lease(&mut self) {
        self.holding.lease_end_ms = self.holding.lease_end_ms.min(clock::now_ms());
    }

    async fn take(&mut self, messages: Vec<Result<FromEnclave, WireError>>) -> Result<(), Ending> {
        let mut taken = Ok(());
        for message in messages {
            taken = self.take_one(message).await;
            if taken.is_err() {
                break;
            }
        }
        // What came before the end of the connection is stored all the same.
        self.store_reports().await.and(taken)
    }

    async fn take_one(&mut self, message: Result<FromEnclave, WireError>) -> Result<(), Ending> {
        match message? {
            FromEnclave::Attest(attestation) => {
                self.store_reports().await?;
                self.renew(*attestation).await?;
            }
            FromEnclave::Renew => self.want_challenge(),
            FromEnclave::Applied if self.recorded_serial == self.holding.serial => {}
            FromEnclave::Applied => {
                self.recorded_serial = self.holding.serial;
                self.reports.serial = Some(self.recorded_serial);
            }
            FromEnclave::Receipts(receipts) => receipts.into_iter().try_for_each(|signed| self.take_receipt(signed))?,
            FromEnclave::Writes(writes) => self.reports.writes.extend(writes),
            FromEnclave::Finished(receipts) => {
                self.reports.finished = Some(receipts);
                self.store_reports().await?;
                self.send(FromBroker::Finished).await?;
            }
            FromEnclave::Events(events) => {
                events.iter().for_each(|event| self.service.metrics.events.count(reports::kind(&event.what)));
                self.reports.events.extend(events);
            }
            FromEnclave::Tools(tools) => self.reports.tools = Some(tools),
            FromEnclave::Ask(request) => {
                self.approvals.ask(&self.holding.claim.deployment, self.peer.key, *request).await?;
            }
            FromEnclave::Withdraw { id } => self.approvals.withdraw(id).await?,
        }
        Ok(())
    }

    fn take_receipt(&mut self, signed: Blob) -> Result<(), Ending> {
        let verified = VerifiedReceipt::check(&signed, &self.peer.key)?;
        let (receipt, claim) = (verified.receipt(), &self.holding.claim);
        if receipt.name != claim.deployment || receipt.deployment != claim.digest {
            return Err(Ending::Because("it sent a receipt of another deployment"));
        }
        self.reports.receipts.push((verified, signed));
        Ok(())
    }

    /// A failure ends the connection, and the enclave then sends again from its oldest unacknowledged receipt.
    async fn store_reports(&mut self) -> Result<(), Ending> {
        if self.reports.is_empty() {
            return Ok(());
        }
        let (reports, key) = (std::mem::take(&mut self.reports), self.peer.key);
        let has_receipts = !reports.receipts.is_empty();
        let newest_write = reports.writes.last().map(|write| write.sequence);
        let stored = self.service.store.write(move |transaction| reports.store(transaction, key)).await?;
        let stored = stored.ok_or(Ending::Because("the store has no record of it"))?;
        self.service.metrics.receipts.add(stored.new_receipts);
        if let Some(sequence) = newest_write {
            self.send(FromBroker::Recorded { sequence }).await?;
        }
        if has_receipts {
            self.send(FromBroker::Acknowledged { sequence: stored.newest_receipt }).await
        } else {
            Ok(())
        }
    }

    async fn renew(&mut self, attestation: Attestation) -> Result<(), Ending> {
        let (challenge, _) = self.challenge.take().ok_or(Ending::Because("it attested without a challenge"))?;
        match lease::decide(self.service, self.peer, challenge, attestation, Some(&self.holding.claim)).await {
            Ok((holding, lease)) => {
                self.holding = holding;
                self.send(lease).await
            }
            Err(failure) => {
                if failure.kind == FailureKind::Refused {
                    self.end_lease();
                }
                self.send(refusal(&failure)).await
            }
        }
    }
}

async fn at(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}
