//! A workload as the holder of a lease, and what ends its program.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

use strongroom_client::lease::{Challenge, Event, Grant, Holder};
use strongroom_protocol::admission::{Attestation, Lease, Subject};
use strongroom_protocol::evidence::Proof;
use strongroom_protocol::receipt::ChainHead;
use strongroom_protocol::{Check, Digest, Failure, FailureKind};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::source::Source;

pub(super) struct Workload<'a> {
    source: &'a Source,
    attempts: AtomicUsize,
    events: mpsc::UnboundedSender<Event>,
}

/// The lease, as the program depends on it.
pub(super) struct Leases {
    events: mpsc::UnboundedReceiver<Event>,
    /// The secrets that the program is given.
    used: BTreeSet<String>,
    brokers: usize,
}

pub(super) fn hold(source: &Source, used: BTreeSet<String>) -> (Workload<'_>, Leases) {
    let (sender, events) = mpsc::unbounded_channel();
    let leases = Leases { events, used, brokers: source.addresses.len() };
    (Workload { source, attempts: 0.into(), events: sender }, leases)
}

impl Workload<'_> {
    fn address(&self, attempt: usize) -> &str {
        &self.source.addresses[attempt % self.source.addresses.len()]
    }
}

impl Holder for Workload<'_> {
    type Stream = TcpStream;

    async fn dial(&self) -> io::Result<TcpStream> {
        let stream = TcpStream::connect(self.address(self.attempts.fetch_add(1, Ordering::Relaxed))).await?;
        stream.set_nodelay(true).map(|()| stream)
    }

    async fn attest(&self, challenge: Challenge) -> Result<(Attestation, Proof), Failure> {
        let proof = self.source.prove(challenge).await?;
        let (name, evidence) = (self.source.name.clone(), proof.evidence.clone());
        Ok((Attestation { name, deployment: Digest::ZERO, evidence, receipts: ChainHead::EMPTY }, proof))
    }

    fn on_event(&self, mut event: Event) {
        if let Event::Setback(failure) = &mut event
            && matches!(failure.check, Check::Broker | Check::BrokerKey | Check::Version)
        {
            let address = self.address(self.attempts.load(Ordering::Relaxed).saturating_sub(1));
            failure.message = format!("{address}: {}", failure.message);
        }
        let _ = self.events.send(event);
    }
}

impl Leases {
    /// Gives each broker one try.
    pub(super) async fn first(&mut self) -> Result<Lease, Failure> {
        let mut untried = self.brokers;
        loop {
            match self.next().await? {
                Ok(grant) => return Ok(grant.lease),
                Err(failure) if failure.kind != FailureKind::Unavailable || untried == 1 => return Err(failure),
                Err(_) => untried -= 1,
            }
        }
    }

    /// Passes on each renewal, and gives the reason why the program must end.
    pub(super) async fn keep(&mut self, mut renewed: impl FnMut(&Lease)) -> Failure {
        loop {
            match self.next().await {
                Ok(Ok(grant)) => match self.check_still_given(&grant) {
                    Ok(()) => renewed(&grant.lease),
                    Err(failure) => return failure,
                },
                Ok(Err(_setback)) => {}
                Err(failure) => return failure,
            }
        }
    }

    /// The next lease, or the setback that came in its place. The outer error ends the program.
    async fn next(&mut self) -> Result<Result<Box<Grant>, Failure>, Failure> {
        loop {
            match self.events.recv().await.unwrap_or(Event::Expired) {
                Event::Granted(grant) => {
                    grant.lease.revoked.iter().try_for_each(|subject| self.check_unaffected(subject))?;
                    return Ok(Ok(grant));
                }
                Event::Setback(failure) => return Ok(Err(failure)),
                Event::Revoked(subject) => self.check_unaffected(&subject)?,
                Event::Refused(failure) => return Err(failure),
                Event::Expired => {
                    let message = "the lease has ended, so the program was killed; check that a broker is reachable";
                    return Err(Failure::refused(Check::Lease, message));
                }
            }
        }
    }

    /// The program keeps its first values, so a revocation that this VM never heard of must end it too.
    fn check_still_given(&self, grant: &Grant) -> Result<(), Failure> {
        for name in &self.used {
            if !grant.lease.secrets.contains_key(name) {
                return Err(Failure::refused(Check::Revoked, format!("the owner has withdrawn secret `{name}`")));
            }
            if grant.missed_revocations.contains(name) {
                let message = format!("the owner has revoked secret `{name}` since the program got it");
                return Err(Failure::refused(Check::Revoked, message));
            }
        }
        Ok(())
    }

    fn check_unaffected(&self, subject: &Subject) -> Result<(), Failure> {
        match subject {
            Subject::Caller(_) | Subject::Tool(_) | Subject::Grant { .. } => Ok(()),
            Subject::Secret(name) if !self.used.contains(name) => Ok(()),
            _ => Err(Failure::refused(Check::Revoked, format!("the owner has revoked {subject}"))),
        }
    }
}
