//! A workload as the holder of a lease, and what ends its program.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use strongroom_client::lease::{Challenge, Event, Grant, Holder};
use strongroom_protocol::admission::{Attestation, Lease, Subject};
use strongroom_protocol::evidence::Proof;
use strongroom_protocol::receipt::ChainHead;
use strongroom_protocol::{Check, Digest, Failure, FailureKind, Secret};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::source::Source;

/// For the first token of each minted secret.
const TOKEN_TIME: Duration = Duration::from_secs(45);
/// The broker tries again at once, so one lost request need not keep the program from starting.
const TOKEN_TIME_AFTER_FAILURE: Duration = Duration::from_secs(2);

/// What the program may have to be told of.
pub(super) enum Change {
    Lease(Box<Lease>),
    /// A minted secret's newest token, or why there is none.
    Token(String, Result<Secret, Failure>),
}

enum News {
    Granted(Box<Grant>),
    Setback(Failure),
    Token(String, Result<Secret, Failure>),
}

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
    /// A lease whose `secrets` have the first token of each minted secret that the program uses.
    pub(super) async fn first(&mut self) -> Result<Lease, Failure> {
        let mut lease = self.admitted().await?;
        let (mut tokens, mut deadline, mut latest_failure) = (BTreeMap::new(), Instant::now() + TOKEN_TIME, None);
        while let Some(name) =
            self.used.iter().find(|name| lease.minted.contains_key(*name) && !tokens.contains_key(*name))
        {
            let late =
                Failure::unavailable(Check::Mint, format!("secret `{name}` has no token; see `strongroom status`"));
            let Ok(news) = timeout_at(deadline, self.next()).await else { return Err(latest_failure.unwrap_or(late)) };
            match news? {
                News::Granted(grant) => {
                    self.check_still_given(&grant)?;
                    tokens.retain(|name, _| grant.lease.minted.get(name) == lease.minted.get(name));
                    lease = grant.lease;
                }
                News::Token(name, Ok(token)) => drop(tokens.insert(name, token)),
                News::Token(name, Err(failure)) if !tokens.contains_key(&name) => {
                    deadline = deadline.min(Instant::now() + TOKEN_TIME_AFTER_FAILURE);
                    latest_failure = Some(failure);
                }
                News::Token(..) | News::Setback(_) => {}
            }
        }
        lease.secrets.extend(tokens);
        Ok(lease)
    }

    /// Gives each broker one try.
    async fn admitted(&mut self) -> Result<Lease, Failure> {
        let mut untried = self.brokers;
        loop {
            match self.next().await? {
                News::Granted(grant) => return Ok(grant.lease),
                News::Setback(failure) if failure.kind != FailureKind::Unavailable || untried == 1 => {
                    return Err(failure);
                }
                News::Setback(_) => untried -= 1,
                News::Token(..) => {}
            }
        }
    }

    /// An error is the reason why the program must end. Cancel-safe.
    pub(super) async fn next_change(&mut self) -> Result<Change, Failure> {
        loop {
            match self.next().await? {
                News::Granted(grant) => {
                    self.check_still_given(&grant)?;
                    return Ok(Change::Lease(grant.lease.into()));
                }
                News::Token(name, token) => return Ok(Change::Token(name, token)),
                News::Setback(_) => {}
            }
        }
    }

    /// Waits for a revocation, past any other news. Cancel-safe.
    pub(super) async fn revoked(&mut self) -> Failure {
        loop {
            match self.next_change().await {
                Err(failure) if failure.check == Check::Revoked => return failure,
                _ => {}
            }
        }
    }

    /// An error ends the program. Cancel-safe.
    async fn next(&mut self) -> Result<News, Failure> {
        loop {
            match self.events.recv().await.unwrap_or(Event::Expired) {
                Event::Granted(grant) => {
                    grant.lease.revoked.iter().try_for_each(|subject| self.check_unaffected(subject))?;
                    return Ok(News::Granted(grant));
                }
                Event::Minted { secret, token } if self.used.contains(&secret) => {
                    return Ok(News::Token(secret, token.map(|token| token.value)));
                }
                Event::Minted { .. } => {}
                Event::Setback(failure) => return Ok(News::Setback(failure)),
                Event::Revoked(subject) => self.check_unaffected(&subject)?,
                Event::Refused(failure) => return Err(failure),
                Event::Expired => {
                    let message = "the lease has ended, so the program was stopped; check that a broker is reachable";
                    return Err(Failure::refused(Check::Lease, message));
                }
            }
        }
    }

    /// The program keeps its first values, so a revocation that this VM never heard of must end it too.
    fn check_still_given(&self, grant: &Grant) -> Result<(), Failure> {
        for name in &self.used {
            if grant.lease.secret_names().all(|given| given != name) {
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
