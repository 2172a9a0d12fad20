//! The state machine: connect, answer a challenge, take the lease, renew it halfway, and start over on any failure.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use strongroom_protocol::admission::{FromBroker, FromEnclave, Lease, MAX_FROM_BROKER_BYTES};
use strongroom_protocol::evidence::Proof;
use strongroom_protocol::link::Mismatch;
use strongroom_protocol::tls::{self, Peer, Purpose};
use strongroom_protocol::wire::{self, WireError};
use strongroom_protocol::{Check, Failure, FailureKind, PublicKey, SigningKey};
use tokio::io::AsyncWrite;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::marks::Marks;
use super::{Challenge, Event, Grant, Holder, Reports, Term};

/// For a handshake, and for each answer that the broker owes. It may have to fetch a certificate first.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
const MIN_ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(3);
/// While a lease is held, calls that write are waiting for the broker's log.
const LAST_LEASED_RETRY: Duration = Duration::from_secs(1);
/// The pause between tries shrinks to this as a lease runs out.
const URGENT_RETRY: Duration = Duration::from_millis(100);
/// After a refusal, for the broker to take the last reports.
const HAND_IN_TIMEOUT: Duration = Duration::from_secs(5);

type Incoming = BoxStream<'static, Result<FromBroker, WireError>>;

/// Keeps one attested connection to a broker.
pub struct Keeper<'a, H> {
    holder: &'a H,
    client: tls::Client,
    key: PublicKey,
    marks: Marks,
    term: watch::Sender<Option<Term>>,
    retry: Duration,
    /// Short under a short lease, so that a stalled broker leaves time to try another.
    answer_timeout: Duration,
}

/// Why a connection has ended.
enum Ended {
    /// The holder has been told.
    Refused,
    Setback(Failure),
}

enum State {
    /// The broker owes a challenge by then.
    AwaitingChallenge(Instant),
    /// It owes a verdict on this evidence.
    AwaitingVerdict { proof: Box<Proof>, sent: Instant },
    /// The lease is to be renewed then.
    Holding(Instant),
}

/// One connection, as the side that listens sees it.
struct Conversation {
    incoming: Incoming,
    exporter: [u8; 32],
    urgent: mpsc::Sender<FromEnclave>,
    /// Whether the broker takes reports.
    is_heard: watch::Sender<bool>,
}

fn unreachable(cause: impl ToString) -> Ended {
    let message = format!("cannot reach a broker: {}; check that it runs, and [broker] urls", cause.to_string());
    Ended::Setback(Failure::unavailable(Check::Broker, message))
}

/// Anyone on the path can answer with another key or version, so neither is a verdict.
fn not_connected(error: io::Error) -> Ended {
    if tls::is_unexpected_key(&error) {
        let message = "the server holds none of [broker] keys; check those and the address";
        return Ended::Setback(Failure::refused(Check::BrokerKey, message));
    }
    Mismatch::behind(&error).map_or_else(|| unreachable(error), |mismatch| Ended::Setback(mismatch.into()))
}

/// Backing off must not cost a lease that a broker is back in time to renew.
fn pause(retry: Duration, time_left: Option<Duration>) -> Duration {
    time_left.map_or(retry, |left| retry.min((left / 20).clamp(URGENT_RETRY, LAST_LEASED_RETRY)))
}

impl<'a, H: Holder> Keeper<'a, H> {
    /// The lease is for `key`, and must come from one of `brokers`.
    pub fn new(holder: &'a H, key: &SigningKey, brokers: Vec<PublicKey>) -> Self {
        Self {
            holder,
            client: tls::Client::new(Purpose::Admission, key, Peer::OneOf(brokers)),
            key: key.public(),
            marks: Marks::default(),
            term: watch::Sender::new(None),
            retry: FIRST_RETRY,
            answer_timeout: ANSWER_TIMEOUT,
        }
    }

    /// Tries again after every failure, refusals included, until it is dropped.
    pub async fn run(mut self) -> ! {
        let (holder, term) = (self.holder, self.term.clone());
        let reconnect = async {
            loop {
                let Err(ended) = self.converse().await;
                if let Ended::Setback(failure) = ended {
                    tracing::debug!(check = %failure.check, "{failure}");
                    holder.on_event(Event::Setback(failure));
                }
                let time_left = self.term.borrow().as_ref().map(Term::time_left);
                sleep(pause(self.retry, time_left)).await;
                self.retry = (self.retry * 2).min(LAST_RETRY);
            }
        };
        // A lease that has run out is ended before a new one is taken.
        tokio::select! {
            biased;
            never = enforce_expiry(holder, term) => never,
            never = reconnect => never,
        }
    }

    async fn converse(&mut self) -> Result<Infallible, Ended> {
        let connecting = async { self.client.connect(self.holder.dial().await?).await };
        let connected = timeout(self.answer_timeout, connecting).await.map_err(unreachable)?;
        let channel = connected.map_err(not_connected)?;
        let reports = self.holder.reports();
        reports.rewind();

        let (reader, writer) = tokio::io::split(channel.stream);
        let (urgent, queued) = mpsc::channel(4);
        let (is_heard, mut heard) = watch::channel(false);
        let incoming = wire::incoming(reader, MAX_FROM_BROKER_BYTES);
        let speaking = speak(reports, writer, queued, heard.clone());
        let reporting = async {
            let _ = heard.wait_for(|is_heard| *is_heard).await;
            reports.while_heard().await;
            std::future::pending().await
        };
        let mut conversation = Conversation { incoming, exporter: channel.exporter, urgent, is_heard };
        // Writing never holds up reading, so a revocation gets through however much is waiting to go out.
        tokio::select! {
            ended = self.listen(&mut conversation) => ended,
            ended = speaking => ended,
            never = reporting => never,
        }
    }

    async fn listen(&mut self, link: &mut Conversation) -> Result<Infallible, Ended> {
        let mut state = self.awaiting_challenge();
        loop {
            let Some(message) = self.next_message(link, &state).await? else {
                link.send(FromEnclave::Renew)?;
                state = self.awaiting_challenge();
                continue;
            };
            match message {
                FromBroker::Challenge { nonce } => state = self.answer(link, nonce).await?.unwrap_or(state),
                FromBroker::Lease(lease) => {
                    let State::AwaitingVerdict { proof, sent } = state else {
                        return Err(unreachable("it sent a lease unasked"));
                    };
                    state = self.take_up(*lease, *proof, sent);
                    link.send(FromEnclave::Applied)?;
                    link.is_heard.send_replace(true);
                }
                FromBroker::Refused { kind, check } => return Err(self.take_refusal(link, kind, check).await),
                FromBroker::Revoked(subject) => self.holder.on_event(Event::Revoked(subject)),
                FromBroker::Minted { secret, token } => self.holder.on_event(Event::Minted { secret, token }),
                answer => self.holder.reports().on_answer(answer),
            }
        }
    }

    fn awaiting_challenge(&self) -> State {
        State::AwaitingChallenge(Instant::now() + self.answer_timeout)
    }

    /// `None` when it is time to renew.
    async fn next_message(&self, link: &mut Conversation, state: &State) -> Result<Option<FromBroker>, Ended> {
        let quiet = async {
            let deadline = match *state {
                State::Holding(renewal) => return self.renewal_due(renewal).await.map(|()| None),
                State::AwaitingChallenge(deadline) => deadline,
                State::AwaitingVerdict { sent, .. } => sent + self.answer_timeout,
            };
            sleep_until(deadline).await;
            Err(unreachable("it does not answer"))
        };
        tokio::select! {
            message = link.incoming.next() => message.unwrap_or(Err(WireError::Closed)).map(Some).map_err(unreachable),
            due = quiet => due,
        }
    }

    async fn renewal_due(&self, at: Instant) -> Result<(), Ended> {
        let mut term = self.term.subscribe();
        tokio::select! {
            // The machine has slept through the renewal, so the connection is most likely dead.
            _ = term.wait_for(Option::is_none) => Err(unreachable("the lease ended while the machine slept")),
            _ = timeout_at(at, self.holder.running_low()) => Ok(()),
        }
    }

    /// `None` if the challenge is left unanswered.
    async fn answer(&self, link: &mut Conversation, nonce: [u8; 32]) -> Result<Option<State>, Ended> {
        let challenge = Challenge { nonce, exporter: link.exporter, key: self.key };
        let (attestation, proof) = self.holder.attest(challenge).await.map_err(Ended::Setback)?;
        // An admission after its last word would make a stopped enclave look as if it had been killed.
        if self.holder.reports().is_closing() && *link.is_heard.borrow() {
            return Ok(None);
        }
        link.send(FromEnclave::Attest(attestation.into()))?;
        Ok(Some(State::AwaitingVerdict { proof: proof.into(), sent: Instant::now() }))
    }

    /// The lease runs from when the evidence was sent, so that a host that delays it gains no time.
    fn take_up(&mut self, lease: Lease, proof: Proof, sent: Instant) -> State {
        let duration = Duration::from_millis(lease.duration_ms);
        self.retry = FIRST_RETRY;
        self.answer_timeout = (duration / 5).clamp(MIN_ANSWER_TIMEOUT, ANSWER_TIMEOUT);
        // A term reads the wall clock, so that is set first.
        self.holder.set_clock(lease.now_ms);
        let term = Term::until(sent + duration);
        let missed_revocations = self.marks.update(&lease);
        self.term.send_replace(Some(term));
        self.holder.on_event(Event::Granted(Grant { lease, term, proof, missed_revocations }.into()));
        State::Holding(sent + duration / 2)
    }

    async fn take_refusal(&self, link: &mut Conversation, kind: FailureKind, check: Check) -> Ended {
        let message =
            format!("the broker did not admit this machine, by check `{check}`; `strongroom status` says why");
        let failure = Failure::new(kind, check, message);
        if kind != FailureKind::Refused {
            return Ended::Setback(failure);
        }
        self.term.send_replace(None);
        self.holder.on_event(Event::Refused(failure));

        let reports = self.holder.reports();
        link.is_heard.send_replace(!reports.is_settled());
        let handing_in = async {
            while !reports.is_settled()
                && let Some(Ok(message)) = link.incoming.next().await
            {
                reports.on_answer(message);
            }
        };
        let _ = timeout(HAND_IN_TIMEOUT, handing_in).await;
        Ended::Refused
    }
}

impl Conversation {
    fn send(&self, message: FromEnclave) -> Result<(), Ended> {
        self.urgent.try_send(message).map_err(|_| unreachable("it does not read what it is sent"))
    }
}

async fn enforce_expiry(holder: &impl Holder, term: watch::Sender<Option<Term>>) -> ! {
    let mut changes = term.subscribe();
    loop {
        let Some(current) = *changes.borrow_and_update() else {
            let _ = changes.changed().await;
            continue;
        };
        tokio::select! {
            biased;
            _ = changes.changed() => {}
            () = current.ended() => {
                term.send_replace(None);
                holder.on_event(Event::Expired);
            }
        }
    }
}

async fn speak(
    reports: &impl Reports,
    mut writer: impl AsyncWrite + Unpin,
    mut urgent: mpsc::Receiver<FromEnclave>,
    mut heard: watch::Receiver<bool>,
) -> Result<Infallible, Ended> {
    loop {
        let is_heard = *heard.borrow_and_update();
        let waiting = urgent.try_recv().ok().or_else(|| is_heard.then(|| reports.next_message()).flatten());
        let message = match waiting {
            Some(message) => message,
            None => tokio::select! {
                Some(message) = urgent.recv() => message,
                Ok(()) = heard.changed() => continue,
                () = reports.news() => continue,
            },
        };
        wire::send(&mut writer, &message).await.map_err(unreachable)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_second_of_a_lease_has_tries_for_several_brokers() {
        for lease in [1, 12, 300].map(Duration::from_secs) {
            let tries = std::iter::successors(Some(lease), |left| left.checked_sub(pause(LAST_RETRY, Some(*left))));
            assert!(tries.filter(|left| *left < Duration::from_secs(1)).count() >= 8, "{lease:?}");
        }
        assert_eq!(pause(LAST_RETRY, Some(Duration::from_secs(150))), LAST_LEASED_RETRY);
        assert_eq!(pause(LAST_RETRY, None), LAST_RETRY);
    }
}
