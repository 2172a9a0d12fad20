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
/// After a refusal, for the broker to take the rest of the record.
const LAST_RECEIPTS: Duration = Duration::from_secs(5);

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
        let (takes_record, may_report) = watch::channel(false);
        let incoming = wire::incoming(reader, MAX_FROM_BROKER_BYTES);
        // Writing never holds up reading, so a revocation gets through however much is waiting to go out.
        tokio::select! {
            failure = self.listen(incoming, channel.exporter, urgent, takes_record) => failure,
            failure = speak(services, writer, queued, may_report.clone()) => failure,
            never = report_refusals(services, may_report) => never,
        }
    }

    async fn listen(
        &mut self,
        mut incoming: Incoming,
        exporter: [u8; 32],
        urgent: mpsc::Sender<FromEnclave>,
        takes_record: watch::Sender<bool>,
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
                           // The machine has slept through the renewal, so the connection is most likely dead.
                           () = services.lease.expired(), if matches!(next, Next::Renew) => {
            return Err(unreachable("the lease ended while the machine slept"));
            }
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
                    // An admission after its last word would make a stopped enclave look as if it had been killed.
                    if services.lease.is_closed() && *takes_record.borrow() {
                        continue;
                    }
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
                    takes_record.send_replace(true);
                }
                FromBroker::Refused { kind, check } => {
                    let message = format!("the broker did not admit the enclave, by check `{check}`; its log says why");
                    let failure = Failure::new(kind, check, message);
                    if kind == FailureKind::Refused {
                        services.lease.refuse(failure.clone());
                        takes_record.send_replace(!services.outbox.is_settled());
                        let _ = timeout(LAST_RECEIPTS, hand_in_record(services, &mut incoming)).await;
                    }
                    return Err(failure);
                }
                FromBroker::Revoked(subject) => services.lease.revoke(subject),
                FromBroker::Answer { id, request, verdict } => services.approvals.settle(id, request, verdict),
                acknowledgement => take_acknowledgement(services, &acknowledgement),
            }
        }
    }
}

async fn hand_in_record(services: &Services, incoming: &mut Incoming) {
    while !services.outbox.is_settled()
        && let Some(Ok(message)) = incoming.next().await
    {
        take_acknowledgement(services, &message);
    }
}

fn take_acknowledgement(services: &Services, message: &FromBroker) {
    match *message {
        FromBroker::Acknowledged { sequence } => services.outbox.acknowledge_receipts(sequence),
        FromBroker::Recorded { sequence } => services.outbox.acknowledge_writes(sequence),
        FromBroker::Finished => services.outbox.acknowledge_finish(),
        _ => {}
    }
}

async fn report_refusals(services: &Services, mut may_report: watch::Receiver<bool>) -> ! {
    let _ = may_report.wait_for(|may_report| *may_report).await;
    services.outbox.report_refusals().await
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
    services.approvals.set_timeout(Duration::from_millis(lease.approval_timeout_ms));
    services.clock.set(lease.now_ms);
    services.machine.set_time(lease.now_ms);
    proof.evidence.report.certificates = std::mem::take(&mut lease.certificates);
    // The log only explains the PCRs, and would make every receipt large.
    if let Some(quote) = &mut proof.evidence.quote {
        quote.event_log = Default::default();
    }
    let token = std::mem::take(&mut lease.token);
    services.lease.grant(lease, asked, Credentials { token, proof });
    services.outbox.note_admission();
}

async fn speak(
    services: &Services,
    mut writer: impl AsyncWrite + Unpin,
    mut urgent: mpsc::Receiver<FromEnclave>,
    mut may_report: watch::Receiver<bool>,
) -> Result<Infallible, Failure> {
    let mut standing = services.lease.standing();
    let has_lease = || services.lease.check_held().is_ok();
    let news = || services.approvals.next_message().or_else(|| services.outbox.next_message(has_lease));
    loop {
        let is_heard = *may_report.borrow_and_update();
        let message = match urgent.try_recv().ok().or_else(|| is_heard.then(news).flatten()) {
            Some(message) => message,
            None => tokio::select! {
                Some(message) = urgent.recv() => message,
                Ok(()) = may_report.changed() => continue,
                Ok(()) = standing.changed() => continue,
                () = services.approvals.news() => continue,
                () = services.outbox.news() => continue,
            },
        };
        wire::send(&mut writer, &message).await.map_err(unreachable)?;
    }
}
