//! Getting a workload's lease and keeping it, across brokers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use strongroom_protocol::admission::{Attestation, FromBroker, FromEnclave, Lease, MAX_FROM_BROKER_BYTES, Subject};
use strongroom_protocol::receipt::ChainHead;
use strongroom_protocol::tls::{self, Peer, Purpose};
use strongroom_protocol::wire::{self, WireError};
use strongroom_protocol::{Digest, Failure, FailureKind, PublicKey, SigningKey};
use tokio::io::WriteHalf;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_rustls::TlsStream;

use super::source::Source;

const PATIENCE: Duration = Duration::from_secs(20);
const MIN_PATIENCE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(250);

pub(super) struct Leaseholder<'a> {
    source: &'a Source,
    client: tls::Client,
    key: PublicKey,
    /// The secrets that the program is given.
    used: BTreeSet<String>,
    /// The revocation marks of the lease that gave the program its values.
    marks: BTreeMap<String, u64>,
    link: Option<Link>,
    attempts: usize,
    /// Short under a short lease, so that a stalled broker leaves time to try another.
    patience: Duration,
    renew: Instant,
    expires: Instant,
}

struct Link {
    incoming: BoxStream<'static, Result<FromBroker, WireError>>,
    writer: WriteHalf<TlsStream<TcpStream>>,
    exporter: [u8; 32],
}

fn lost(cause: impl ToString) -> Failure {
    Failure::unavailable("broker", format!("cannot reach a broker: {}; check [broker] urls", cause.to_string()))
}

impl<'a> Leaseholder<'a> {
    pub(super) fn new(source: &'a Source, key: &SigningKey, used: BTreeSet<String>) -> Self {
        let client = tls::Client::new(Purpose::Admission, key, Peer::OneOf(source.broker_keys.clone()));
        let (key, now) = (key.public(), Instant::now());
        Self {
            source,
            client,
            key,
            used,
            marks: BTreeMap::new(),
            link: None,
            attempts: 0,
            patience: PATIENCE,
            renew: now,
            expires: now,
        }
    }

    /// Tries each broker once.
    pub(super) async fn first(&mut self) -> Result<Lease, Failure> {
        loop {
            match self.next().await {
                Err(failure)
                    if failure.kind == FailureKind::Unavailable && self.attempts < self.source.addresses.len() => {}
                settled => return settled.inspect(|lease| self.marks = lease.revocation_marks.clone()),
            }
        }
    }

    /// Renews for as long as it can, and gives the reason why the lease has ended.
    pub(super) async fn keep(&mut self, mut renewed: impl FnMut(&Lease)) -> Failure {
        let expired = Failure::refused(
            "lease",
            "the lease has ended, so the program was killed; check that a broker is reachable",
        );
        loop {
            match timeout_at(self.expires, self.next()).await {
                Err(_) => return expired,
                Ok(Ok(lease)) => match self.check_still_given(&lease) {
                    Ok(()) => renewed(&lease),
                    Err(failure) => return failure,
                },
                // Anyone on the path can answer with another key, so that is no verdict.
                Ok(Err(failure)) if failure.kind == FailureKind::Refused && failure.check != "broker_key" => {
                    return failure;
                }
                Ok(Err(failure)) => {
                    tracing::debug!("{failure}");
                    let _ = timeout_at(self.expires, sleep(RETRY)).await;
                }
            }
        }
    }

    /// The next lease: when a renewal is due, or sooner if the broker challenges.
    async fn next(&mut self) -> Result<Lease, Failure> {
        let (mut link, mut is_owed) = match self.link.take() {
            Some(link) => (link, false),
            None => (self.connect().await?, true),
        };
        let mut asked = Instant::now();
        loop {
            let deadline = if is_owed { Instant::now() + self.patience } else { self.renew };
            let Ok(message) = timeout_at(deadline, link.incoming.next()).await else {
                if std::mem::replace(&mut is_owed, true) {
                    return Err(lost("it does not answer"));
                }
                wire::send(&mut link.writer, &FromEnclave::Renew).await.map_err(lost)?;
                continue;
            };
            match message.unwrap_or(Err(WireError::Closed)).map_err(lost)? {
                FromBroker::Challenge { nonce } => {
                    let evidence = self.source.evidence(nonce, link.exporter, self.key).await?;
                    let name = self.source.name.clone();
                    let attestation =
                        Attestation { name, deployment: Digest::ZERO, evidence, receipts: ChainHead::EMPTY };
                    (asked, is_owed) = (Instant::now(), true);
                    wire::send(&mut link.writer, &FromEnclave::Attest(Box::new(attestation))).await.map_err(lost)?;
                }
                FromBroker::Lease(lease) => {
                    lease.revoked.iter().try_for_each(|subject| self.check_unaffected(subject))?;
                    // It runs from when the evidence was sent, so that a host that delays it gains no time.
                    let duration = Duration::from_millis(lease.duration_ms);
                    (self.renew, self.expires) = (asked + duration / 2, asked + duration);
                    self.patience = (duration / 5).clamp(MIN_PATIENCE, PATIENCE);
                    self.link = wire::send(&mut link.writer, &FromEnclave::Applied).await.ok().map(|()| link);
                    return Ok(*lease);
                }
                FromBroker::Refused { kind, check } => {
                    let message = format!(
                        "the broker did not admit this VM, by check `{check}`; `strongroom status` shows its owner why"
                    );
                    return Err(Failure::new(kind, check, message));
                }
                FromBroker::Revoked(subject) => self.check_unaffected(&subject)?,
                _ => {}
            }
        }
    }

    /// The program keeps its first values, so a revocation that this VM never heard of must end it too.
    fn check_still_given(&self, lease: &Lease) -> Result<(), Failure> {
        for name in &self.used {
            if !lease.secrets.contains_key(name) {
                return Err(Failure::refused("revoked", format!("the owner has withdrawn secret `{name}`")));
            }
            if lease.revocation_marks.get(name) != self.marks.get(name) {
                let message = format!("the owner has revoked secret `{name}` since the program got it");
                return Err(Failure::refused("revoked", message));
            }
        }
        Ok(())
    }

    fn check_unaffected(&self, subject: &Subject) -> Result<(), Failure> {
        match subject {
            Subject::Caller(_) | Subject::Tool(_) | Subject::Grant { .. } => Ok(()),
            Subject::Secret(name) if !self.used.contains(name) => Ok(()),
            _ => Err(Failure::refused("revoked", format!("the owner has revoked {subject}"))),
        }
    }

    async fn connect(&mut self) -> Result<Link, Failure> {
        let address = &self.source.addresses[self.attempts % self.source.addresses.len()];
        self.attempts += 1;
        let connecting = async {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            self.client.connect(stream).await
        };
        let channel = match timeout(self.patience, connecting).await.unwrap_or_else(|late| Err(late.into())) {
            Err(error) if tls::is_unexpected_key(&error) => {
                return Err(Failure::refused(
                    "broker_key",
                    format!("the server at {address} holds none of [broker] keys"),
                ));
            }
            connected => connected.map_err(|error| lost(format!("{address}: {error}")))?,
        };
        let (reader, writer) = tokio::io::split(channel.stream);
        Ok(Link { incoming: wire::incoming(reader, MAX_FROM_BROKER_BYTES), writer, exporter: channel.exporter })
    }
}
