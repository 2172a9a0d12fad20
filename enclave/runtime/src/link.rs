//! The enclave as the holder of a lease: its evidence, what a change in the lease does, and what it tells a broker.

use std::io;
use std::time::Duration;

use strongroom_client::lease::{Challenge, Event, Grant, Holder, Keeper, Reports};
use strongroom_gateway::Stream;
use strongroom_protocol::admission::{Attestation, FromBroker, FromEnclave};
use strongroom_protocol::evidence::{Binding, Proof};
use strongroom_protocol::relay::GuestRequest;
use strongroom_protocol::{Check, Failure};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::sealed;
use crate::services::Services;

const EVIDENCE_TIMEOUT: Duration = Duration::from_secs(20);

/// Keeps a lease for as long as the enclave runs. The host tries its brokers in turn.
pub(crate) async fn maintain(services: &Services) -> ! {
    let link = Link { services, lease_changed: Notify::new() };
    let keeper = Keeper::new(&link, &services.key, services.deployment.broker_keys.clone());
    let mut standing = services.lease.standing();
    let follow_lease = async {
        loop {
            let _ = standing.changed().await;
            link.review_volumes();
            link.lease_changed.notify_one();
        }
    };
    tokio::select! {
        never = keeper.run() => never,
        never = follow_lease => never,
        never = services.lease.tend() => never,
        never = sealed::free_deleted(services) => never,
    }
}

struct Link<'a> {
    services: &'a Services,
    /// The outbox has a last word to send once the lease is gone.
    lease_changed: Notify,
}

impl Link<'_> {
    async fn prove(&self, challenge: Challenge) -> Result<Proof, Failure> {
        let machine = &self.services.machine;
        let Challenge { nonce, exporter, key } = challenge;
        let binding = Binding { nonce, exporter, enclave_key: key, attestation_key: machine.attestation_key().await? };
        Ok(Proof { evidence: machine.evidence(&binding).await?, binding })
    }

    /// The broker names only the check, and refuses a retiring build just before its time.
    fn explained(&self, refusal: Failure) -> Failure {
        let Services { lease, clock, .. } = self.services;
        let has_retired = lease.retires_ms().is_some_and(|retires_ms| retires_ms <= clock.now_ms() + 1000);
        if refusal.check != Check::Deployment || !has_retired {
            return refusal;
        }
        Failure::refused(
            refusal.check,
            "this build's overlap has ended; launch the newest, and next time push with a longer `--overlap`",
        )
    }

    /// A volume's key is part of the lease.
    fn review_volumes(&self) {
        let Services { lease, volumes, .. } = self.services;
        volumes.review(|caller| caller.map_or_else(|| lease.check_held(), |caller| lease.check_caller(caller)));
    }

    fn take_up(&self, mut grant: Grant) {
        let services = self.services;
        let Grant { lease, proof, .. } = &mut grant;
        services.approvals.set_timeout(Duration::from_millis(lease.approval_timeout_ms));
        proof.evidence.report.certificates = std::mem::take(&mut lease.certificates);
        // The log only explains the PCRs, and would make every receipt large.
        if let Some(quote) = &mut proof.evidence.quote {
            quote.event_log = Default::default();
        }
        services.lease.grant(grant);
        services.outbox.note_admission();
    }
}

impl Holder for Link<'_> {
    type Stream = Stream;

    async fn dial(&self) -> io::Result<Stream> {
        self.services.machine.request(&GuestRequest::Broker).await
    }

    async fn attest(&self, challenge: Challenge) -> Result<(Attestation, Proof), Failure> {
        let silent = |_| Failure::unavailable(Check::Evidence, "the security processor or the TPM does not answer");
        let proof = timeout(EVIDENCE_TIMEOUT, self.prove(challenge)).await.map_err(silent)??;
        let attestation = Attestation {
            name: self.services.deployment.name.clone(),
            deployment: self.services.settings.deployment,
            evidence: proof.evidence.clone(),
            receipts: self.services.outbox.head(),
        };
        Ok((attestation, proof))
    }

    fn on_event(&self, event: Event) {
        let lease = &self.services.lease;
        match event {
            Event::Granted(grant) => self.take_up(*grant),
            Event::Revoked(subject) => lease.revoke(subject),
            Event::Minted { secret, token } => lease.renew(&secret, token),
            Event::Refused(failure) => lease.refuse(self.explained(failure)),
            Event::Setback(failure) => lease.note_setback(failure),
            Event::Expired => lease.expire(),
        }
        self.review_volumes();
    }

    fn set_clock(&self, now_ms: u64) {
        self.services.clock.set(now_ms);
        self.services.machine.set_time(now_ms);
    }

    async fn running_low(&self) {
        self.services.lease.running_low().await;
    }

    fn reports(&self) -> &impl Reports {
        self
    }
}

impl Reports for Link<'_> {
    fn rewind(&self) {
        self.services.outbox.rewind();
        self.services.approvals.rewind();
        self.services.volumes.rewind();
        self.services.lease.personal.rewind();
    }

    fn next_message(&self) -> Option<FromEnclave> {
        let Services { approvals, outbox, lease, volumes, .. } = self.services;
        approvals
            .next_message()
            .or_else(|| volumes.next_message())
            .or_else(|| lease.personal.next_message())
            .or_else(|| outbox.next_message(|| lease.check_held().is_ok()))
    }

    async fn news(&self) {
        tokio::select! {
            () = self.lease_changed.notified() => {}
            () = self.services.approvals.news() => {}
            () = self.services.volumes.news() => {}
            () = self.services.lease.personal.news() => {}
            () = self.services.outbox.news() => {}
        }
    }

    async fn while_heard(&self) {
        self.services.outbox.report_refusals().await
    }

    fn on_answer(&self, message: FromBroker) {
        let Services { approvals, outbox, volumes, lease, .. } = self.services;
        match message {
            FromBroker::Answer { id, request, verdict } => approvals.settle(id, request, verdict),
            FromBroker::Acknowledged { sequence } => outbox.acknowledge_receipts(sequence),
            FromBroker::Recorded { sequence } => outbox.acknowledge_writes(sequence),
            FromBroker::Finished => outbox.acknowledge_finish(),
            FromBroker::Volume { id, answer } => volumes.settle(id, answer),
            FromBroker::VolumeNews(news) => volumes.take_news(news),
            FromBroker::Personal { id, answer } => lease.personal.settle(id, answer),
            FromBroker::PersonalNews(news) => lease.take_news(news),
            _ => {}
        }
    }

    fn is_settled(&self) -> bool {
        self.services.outbox.is_settled()
    }

    fn is_closing(&self) -> bool {
        self.services.lease.is_closed()
    }
}
