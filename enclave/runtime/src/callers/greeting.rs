//! The start of a caller's link: the enclave proves itself, and then the caller says who it is.

use std::time::Duration;

use strongroom_gateway::Stream;
use strongroom_protocol::call::{FromCaller, ToCaller};
use strongroom_protocol::evidence::{Binding, Proof};
use strongroom_protocol::front_door::MAX_BEARER_BYTES;
use strongroom_protocol::labels::Labels;
use strongroom_protocol::tls::Channel;
use strongroom_protocol::{Check, Failure, Secret, wire};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::timeout;

use crate::lease::{Standing, stopping};
use crate::reception::Reception;
use crate::roster::Identity;

/// A security processor may be slow, and an issuer too.
const GREETING_TIME: Duration = Duration::from_secs(30);
const MAX_HELLO_BYTES: usize = MAX_BEARER_BYTES + 1024;

pub(super) struct Greeted {
    pub(super) channel: Channel<Stream>,
    pub(super) identity: Identity,
    pub(super) labels: Labels,
    /// The caller has been shown all before its next change.
    pub(super) standing: watch::Receiver<Option<Standing>>,
    pub(super) place: OwnedSemaphorePermit,
}

/// `None` for a peer that is not served.
pub(super) async fn greet(reception: &Reception, mut channel: Channel<Stream>) -> Option<Greeted> {
    let mut standing = reception.services.lease.standing();
    let admitted = async {
        if !reception.roster.has_issuers() {
            reception.roster.holder_of(channel.peer)?;
        }
        let _ = standing.wait_for(Option::is_some).await;
        let (id_token, labels) =
            timeout(GREETING_TIME, hello(reception, &mut channel, &mut standing)).await.map_err(lost)??;
        let identity = match id_token {
            Some(token) => reception.roster.person_with(&String::from_utf8_lossy(token.expose())).await?,
            None => reception.roster.holder_of(channel.peer)?,
        };
        if reception.services.drain.closing.is_cancelled() {
            return Err(stopping());
        }
        let count = |failure: &Failure| reception.services.outbox.count_refusal(&identity.known().name, failure);
        let place = identity.known().quota.connect().inspect_err(count)?;
        Ok((identity, labels, place))
    };
    match admitted.await {
        Ok((identity, labels, place)) => Some(Greeted { channel, identity, labels, standing, place }),
        Err(failure) => {
            let _ = timeout(GREETING_TIME, wire::send(&mut channel.stream, &ToCaller::Refused(failure))).await;
            None
        }
    }
}

fn lost(cause: impl ToString) -> Failure {
    Failure::unavailable(Check::Connection, format!("the caller did not say who it is: {}", cause.to_string()))
}

async fn hello(
    reception: &Reception,
    channel: &mut Channel<Stream>,
    standing: &mut watch::Receiver<Option<Standing>>,
) -> Result<(Option<Secret>, Labels), Failure> {
    let (mut reader, mut writer) = tokio::io::split(&mut channel.stream);
    standing.mark_changed();
    let mut message = next(&mut reader, &mut writer, standing).await?;
    if let FromCaller::Challenge { nonce } = message {
        let proof = prove(reception, nonce, channel.exporter).await?;
        wire::send(&mut writer, &ToCaller::Evidence(proof.into())).await.map_err(lost)?;
        message = next(&mut reader, &mut writer, standing).await?;
    }
    let FromCaller::Hello { id_token, labels } = message else { return Err(lost("it sent something else")) };
    Ok((id_token, labels))
}

/// A caller that finds the token expired waits for a newer one, so each is shown meanwhile.
async fn next(
    reader: &mut (impl AsyncRead + Unpin),
    writer: &mut (impl AsyncWrite + Unpin),
    standing: &mut watch::Receiver<Option<Standing>>,
) -> Result<FromCaller, Failure> {
    let mut receiving = std::pin::pin!(wire::receive(reader, MAX_HELLO_BYTES));
    loop {
        tokio::select! {
            biased;
            Ok(()) = standing.changed() => {
                let newest = standing.borrow_and_update().clone().ok_or_else(|| lost("the enclave is stopping"))?;
                wire::send(writer, &ToCaller::Credentials(Box::new((*newest?).clone()))).await.map_err(lost)?;
            }
            received = &mut receiving => return received.map_err(lost),
        }
    }
}

/// One at a time, so that a renewal of the lease waits for no more than one.
async fn prove(reception: &Reception, nonce: [u8; 32], exporter: [u8; 32]) -> Result<Proof, Failure> {
    let (services, turn) = (reception.services.clone(), reception.challenges.clone().lock_owned().await);
    let certificates = reception.credentials()?.proof.evidence.report.certificates.clone();
    // A peer that is pushed out must not leave a device in the middle of a request.
    let proving = tokio::spawn(async move {
        let (machine, enclave_key, _turn) = (&services.machine, services.key.public(), turn);
        let binding = Binding { nonce, exporter, enclave_key, attestation_key: machine.attestation_key().await? };
        let mut evidence = machine.evidence(&binding).await?;
        evidence.report.certificates = certificates;
        Ok(Proof { binding, evidence })
    });
    proving.await.map_err(lost)?
}
