//! Keeps one attested connection to a broker: gets the lease, renews it, and carries news both ways.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use strongroom_protocol::admission::{Attestation, FromBroker, FromEnclave, Lease, MAX_FROM_BROKER_BYTES};
use strongroom_protocol::call::Credentials;
use strongroom_protocol::evidence::{Binding, Proof};
use strongroom_protocol::relay::GuestRequest;
use strongroom_protocol::tls::{self, Peer, Purpose};
use strongroom_protocol::{Failure, FailureKind, wire};
use tokio::io::AsyncWrite;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::services::Services;

/// For a handshake, and for each answer that the broker owes. It may have to fetch a certificate first.
const PATIENCE: Duration = Duration::from_secs(20);
const MIN_PATIENCE: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(3);
/// News waits this long for more, so that a busy enclave costs the broker few transactions.
const LINGER: Duration = Duration::from_millis(20);

/// After a refusal, for the receipts of the calls that it ended. No later connection would take them.
const LAST_RECEIPTS: Duration = Duration::from_secs(2);

fn unreachable(cause: impl ToString) -> Failure {
    Failure::unavailable("broker", format!("the enclave cannot reach a broker: {}", cause.to_string()))
}

/// Reconnects for as long as the enclave runs. The host tries its brokers in turn.
pub(crate) async fn maintain(services: &Services) -> ! {
    let client =
        tls::Client::new(Purpose::Admission, &services.key, Peer::OneOf(services.deployment.broker_keys.clone()));
    let mut link = Link { services, retry: FIRST_RETRY, patience: PATIENCE };
    loop {
        let Err(failure) = link.converse(&client).await;
        tracing::debug!(check = failure.check, "{failure}");
        services.lease.note_setback(failure);
        sleep(link.retry).await;
        link.retry = (link.retry * 2).min(LAST_RETRY);
    }
}

type Incoming = futures_util::stream::BoxStream<'static, Result<FromBroker, wire::WireError>>;

struct Link<'a> {
    services: &'a Services,
    retry: Duration,
    /// Short under a short lease, so that a stalled broker leaves time to try another.
    patience: Duration,
}

/// What happens when the conversation has been quiet until its deadline.
enum Next {
    GiveUp,
    Renew,
}

impl Link<'_> {
    async fn converse(&mut self, client: &tls::Client) -> Result<Infallible, Failure> {
        let services = self.services;
        let connecting = async { client.connect(services.machine.request(&GuestRequest::Broker).await?).await };
        let channel = match timeout(self.patience, connecting).await.map_err(unreachable)? {
            Err(error) if tls::is_unexpected_key(&error) => {
                let message = "the broker's key is not in the deployment; check `[broker] keys` and the address";
                return Err(Failure::refused("broker_key", message));
            }
            connected => connected.map_err(unreachable)?,
        };
        services.outbox.rewind();
        services.approvals.rewind();
        let (reader, writer) = tokio::io::split(channel.stream);
        let (urgent, queued) = mpsc::channel(4);
        let (admitted, admission) = watch::channel(false);
        // Writing never holds up reading, so a revocation gets through however much is waiting to go out.
        tokio::select! {
            failure = self.listen(wire::incoming(reader, MAX_FROM_BROKER_BYTES), channel.exporter, urgent, admitted) => failure,
            failure = speak(services, writer, queued, admission) => failure,
        }
    }

    async fn listen(
        &mut self,
        mut incoming: Incoming,
        exporter: [u8; 32],
        urgent: mpsc::Sender<FromEnclave>,
        admitted: watch::Sender<bool>,
    ) -> Result<Infallible, Failure> {
        let services = self.services;
        let send = |message| urgent.try_send(message).map_err(|_| unreachable("it does not read what it is sent"));
        let (mut deadline, mut next) = (Instant::now() + self.patience, Next::GiveUp);
        let mut offered = None;
        loop {
            let quiet = async {
                match next {
                    Next::GiveUp => sleep_until(deadline).await,
                    Next::Renew => drop(tokio::time::timeout_at(deadline, services.lease.running_low()).await),
                }
            };
            let message = tokio::select! {
                message = incoming.next() => message.unwrap_or(Err(wire::WireError::Closed)).map_err(unreachable)?,
                () = quiet => match next {
                    Next::GiveUp => return Err(unreachable("it does not answer")),
                    Next::Renew => {
                        send(FromEnclave::Renew)?;
                        (deadline, next) = (Instant::now() + self.patience, Next::GiveUp);
                        continue;
                    }
                },
            };
            match message {
                FromBroker::Challenge { nonce } => {
                    let proof = prove(services, nonce, exporter).await?;
                    send(FromEnclave::Attest(Box::new(Attestation {
                        name: services.deployment.name.clone(),
                        deployment: services.settings.deployment,
                        evidence: proof.evidence.clone(),
                        receipts: services.outbox.head(),
                    })))?;
                    offered = Some((proof, Instant::now()));
                    (deadline, next) = (Instant::now() + self.patience, Next::GiveUp);
                }
                FromBroker::Lease(lease) => {
                    let (proof, asked) = offered.take().ok_or_else(|| unreachable("it sent a lease unasked"))?;
                    let duration = Duration::from_millis(lease.duration_ms);
                    (self.retry, self.patience) = (FIRST_RETRY, (duration / 5).clamp(MIN_PATIENCE, PATIENCE));
                    (deadline, next) = (asked + duration / 2, Next::Renew);
                    take_up(services, *lease, proof, asked);
                    send(FromEnclave::Applied)?;
                    admitted.send_replace(true);
                }
                FromBroker::Refused { kind, check } => {
                    let message = format!("the broker did not admit the enclave, by check `{check}`; its log says why");
                    let failure = Failure::new(kind, check, message);
                    if kind == FailureKind::Refused {
                        services.lease.end(failure.clone());
                    }
                    if kind == FailureKind::Refused && *admitted.borrow() {
                        let _ = timeout(LAST_RECEIPTS, take_acknowledgements(services, &mut incoming)).await;
                    }
                    return Err(failure);
                }
                FromBroker::Revoked(subject) => services.lease.revoke(subject),
                FromBroker::Acknowledged { sequence } => services.outbox.acknowledge(sequence),
                FromBroker::Recorded { .. } | FromBroker::Finished => {}
                FromBroker::Answer { id, request, verdict } => services.approvals.settle(id, request, verdict),
            }
        }
    }
}

async fn take_acknowledgements(services: &Services, incoming: &mut Incoming) {
    while let Some(Ok(message)) = incoming.next().await {
        if let FromBroker::Acknowledged { sequence } = message {
            services.outbox.acknowledge(sequence);
        }
    }
}

async fn prove(services: &Services, nonce: [u8; 32], exporter: [u8; 32]) -> Result<Proof, Failure> {
    let gather = async {
        let attestation_key = services.machine.attestation_key().await?;
        let binding = Binding { nonce, exporter, enclave_key: services.key.public(), attestation_key };
        Ok(Proof { evidence: services.machine.evidence(&binding).await?, binding })
    };
    let silent = |_| Failure::unavailable("evidence", "the security processor or the TPM does not answer");
    timeout(PATIENCE, gather).await.map_err(silent)?
}

fn take_up(services: &Services, mut lease: Lease, mut proof: Proof, asked: Instant) {
    services.clock.set(lease.now_ms);
    services.machine.set_time(lease.now_ms);
    proof.evidence.report.certificates = std::mem::take(&mut lease.certificates);
    // The log only explains the PCRs, and would make every receipt large.
    if let Some(quote) = &mut proof.evidence.quote {
        quote.event_log = Default::default();
    }
    let token = std::mem::take(&mut lease.token);
    services.lease.grant(lease, asked, Credentials { token, proof });
}

async fn speak(
    services: &Services,
    mut writer: impl AsyncWrite + Unpin,
    mut urgent: mpsc::Receiver<FromEnclave>,
    mut admission: watch::Receiver<bool>,
) -> Result<Infallible, Failure> {
    loop {
        let is_admitted = *admission.borrow_and_update();
        let news = || services.approvals.next_message().or_else(|| services.outbox.next_message());
        let message = match urgent.try_recv().ok().or_else(|| is_admitted.then(news).flatten()) {
            Some(message) => message,
            None => tokio::select! {
                Some(message) = urgent.recv() => message,
                Ok(()) = admission.changed() => continue,
                () = services.approvals.news() => continue,
                () = async { services.outbox.news().await; sleep(LINGER).await } => continue,
            },
        };
        wire::send(&mut writer, &message).await.map_err(unreachable)?;
    }
}
