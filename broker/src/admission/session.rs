//! The connection of an admitted enclave.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use strongroom_protocol::FailureKind;
use strongroom_protocol::admission::{Attestation, FromBroker, FromEnclave, MAX_FROM_ENCLAVE_BYTES};
use strongroom_protocol::evidence::Proof;
use strongroom_protocol::wire::{self, WireError};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::approvals::Approvals;
use super::holding::{Holding, News};
use super::personal::Callers;
use super::reports::Reports;
use super::tokens::Tokens;
use super::volumes::Volumes;
use super::{Challenge, Ending, LINGER, MESSAGES_PER_COMMIT, Peer, SEND_TIMEOUT, account, lease};
use crate::clock;
use crate::grants::Edition;
use crate::minting::{Order, Supply};
use crate::service::Service;
use crate::store::Catalog;

/// An emulated broker may run on a laptop, and timers stand still while that sleeps.
const CLOCK_CHECK: Duration = Duration::from_secs(1);
const RENEWAL_SPACING: Duration = Duration::from_millis(20);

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
    /// The newest edition that the store was told this enclave has applied.
    recorded_edition: Edition,
    /// It has said so since its newest lease.
    has_finished: bool,
    reports: Reports,
    approvals: Approvals<'a>,
    tokens: Tokens,
    volumes: Volumes<'a>,
    callers: Callers<'a>,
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
            recorded_edition: Edition::default(),
            has_finished: false,
            reports: Reports::new(peer.key, &holding.claim.deployment, holding.claim.digest),
            volumes: Volumes::new(&service.volumes, peer.key, &holding.claim.deployment),
            holding,
            approvals: Approvals::new(&service.store),
            tokens: Tokens::default(),
            callers: Callers::default(),
            _place: place,
        }
    }

    /// `proof` is the evidence that got `first_lease`.
    pub(super) async fn run(mut self, first_lease: FromBroker, proof: Box<Proof>) {
        let Err(ending) = self.converse(first_lease, proof).await;
        self.tokens.stop();
        tracing::info!(enclave = self.peer.key.id(), reason = %ending, "disconnected");
        let noted = account::disconnected(&self.service.store, self.peer, &ending);
        let _ = tokio::join!(noted, timeout(SEND_TIMEOUT, self.writer.shutdown()));
    }

    async fn converse(&mut self, first_lease: FromBroker, proof: Box<Proof>) -> Result<Infallible, Ending> {
        let service = self.service;
        account::open(&service.store, self.peer.key, &first_lease, Some(proof)).await?;
        self.send(first_lease).await?;
        self.tokens.follow(service, &self.holding);
        Box::pin(self.volumes.follow(&self.holding)).await;
        let (mut catalog, mut trouble) = (service.store.catalog.clone(), service.store.trouble.clone());
        let mut identity = service.tls.subscribe();
        catalog.mark_changed();
        identity.mark_changed();
        loop {
            let left = clock::until(self.holding.lease_end_ms + LINGER.as_millis() as u64);
            let look_at_clock = if service.trust.is_emulated() { left.min(CLOCK_CHECK) } else { left };
            let unanswered = self.challenge.as_ref().map(|(_, sent)| *sent + service.limits.attestation_time);
            tokio::select! {
                // Revocations go first, however much the enclave has to say.
                biased;
                () = service.stopping.cancelled() => return Err(Ending::Because("the broker is stopping")),
                Ok(()) = catalog.changed() => {
                    let newest = catalog.borrow_and_update().clone();
                    self.reconcile(&newest).await?;
                }
                Ok(()) = identity.changed() => if self.holding.least_policy != service.least_policy() {
                    self.tokens.stop();
                    self.want_challenge();
                },
                // A broker without its store hears of no revocation, so the enclave had better try another.
                Ok(()) = trouble.changed() => {
                    if let Some(error) = trouble.borrow_and_update().clone() {
                        return Err(error.into());
                    }
                }
                () = sleep(look_at_clock) => if left.is_zero() {
                    return Err(Ending::Because("its lease has ended"));
                },
                () = at(unanswered) => return Err(Ending::Because("it did not answer a challenge")),
                () = at(self.challenge_due) => self.send_challenge().await?,
                news = self.tokens.next() => Box::pin(self.pass_on(news)).await?,
                answer = self.approvals.next_answer() => self.send(answer?).await?,
                messages = self.volumes.next_messages() => for message in messages? {
                    self.send(message).await?;
                },
                messages = self.callers.next_messages(&self.holding) => for message in messages {
                    self.send(message).await?;
                },
                messages = self.incoming.next() => Box::pin(self.take(messages.ok_or(WireError::Closed)?)).await?,
            }
        }
    }

    async fn send(&mut self, message: FromBroker) -> Result<(), Ending> {
        super::send(&mut self.writer, &message).await
    }

    async fn pass_on(&mut self, news: (Order, Supply)) -> Result<(), Ending> {
        for message in self.tokens.messages(self.service, &self.holding, self.peer.key, news).await? {
            self.send(message).await?;
        }
        Ok(())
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
        if is_barred || must_attest {
            self.tokens.stop();
        } else if !revoked.is_empty() {
            self.tokens.follow(self.service, &self.holding);
        }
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
        self.tokens.stop();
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
            FromEnclave::Applied if self.recorded_edition == self.holding.edition => {}
            FromEnclave::Applied => {
                self.recorded_edition = self.holding.edition;
                self.reports.applied(self.recorded_edition);
            }
            FromEnclave::Ask(request) => {
                self.approvals.ask(&self.holding.claim.deployment, self.peer.key, *request).await?;
            }
            FromEnclave::Withdraw { id } => self.approvals.withdraw(id).await?,
            FromEnclave::Volume { id, request } => {
                if let Some(answer) = self.volumes.ask(&self.holding, id, request) {
                    self.send(answer).await?;
                }
            }
            FromEnclave::Turns(turns) => self.volumes.watch(turns),
            FromEnclave::Personal { id, request } => {
                if let Some(answer) = self.callers.ask(self.service, (&self.holding, self.peer.key), id, request) {
                    self.send(answer).await?;
                }
            }
            FromEnclave::FollowCallers(after) => {
                if let Some(news) = self.callers.follow(self.service, &self.holding, after).await {
                    self.send(FromBroker::PersonalNews(news)).await?;
                }
            }
            finished @ FromEnclave::Finished(_) => {
                self.has_finished = true;
                self.tokens.stop();
                self.approvals.withdraw_all().await?;
                self.reports.take(finished)?;
            }
            report => self.reports.take(report)?,
        }
        Ok(())
    }

    async fn store_reports(&mut self) -> Result<(), Ending> {
        for answer in self.reports.store(self.service).await? {
            self.send(answer).await?;
        }
        Ok(())
    }

    async fn renew(&mut self, attestation: Attestation) -> Result<(), Ending> {
        let (challenge, _) = self.challenge.take().ok_or(Ending::Because("it attested without a challenge"))?;
        match lease::decide(self.service, self.peer, challenge, attestation, Some(&self.holding.claim)).await {
            Ok((holding, lease)) => {
                self.holding = holding;
                if std::mem::take(&mut self.has_finished) {
                    account::open(&self.service.store, self.peer.key, &lease, None).await?;
                }
                self.tokens.follow(self.service, &self.holding);
                self.send(lease).await
            }
            Err(rejection) => {
                if rejection.failure.kind == FailureKind::Refused {
                    self.end_lease();
                }
                rejection.send(&mut self.writer).await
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
