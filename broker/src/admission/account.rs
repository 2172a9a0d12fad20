//! The entries that say when an enclave began to owe the log its record, and when it was cut off.

use strongroom_protocol::admission::FromBroker;
use strongroom_protocol::evidence::{Binding, Evidence, Proof};
use strongroom_protocol::{Blob, PublicKey};

use super::{Challenge, Ending, Peer};
use crate::audit::Event;
use crate::clock::rfc3339;
use crate::store::{Account, Store, StoreError};

/// The evidence as receipts carry it. The event log only explains the PCRs, and is large.
pub(super) fn proof(peer: Peer, challenge: &Challenge, evidence: &Evidence) -> Box<Proof> {
    let mut evidence = evidence.clone();
    let mut attestation_key = Blob::default();
    if let Some(quote) = &mut evidence.quote {
        quote.event_log = Blob::default();
        attestation_key = quote.attestation_key.clone();
    }
    let binding = Binding { nonce: challenge.0, exporter: peer.exporter, enclave_key: peer.key, attestation_key };
    Box::new(Proof { binding, evidence })
}

/// Done before the enclave has its lease, so that it makes no call that the log could not account for.
pub(super) async fn open(
    store: &Store,
    key: PublicKey,
    lease: &FromBroker,
    mut proof: Option<Box<Proof>>,
) -> Result<(), StoreError> {
    let FromBroker::Lease(lease) = lease else { return Ok(()) };
    if let Some(proof) = &mut proof {
        proof.evidence.report.certificates = lease.certificates.clone();
    }
    let token = lease.token.clone();
    let opened = store.write(move |transaction| {
        let Some(mut record) = transaction.enclave(key)?.filter(|record| record.workload.is_none()) else {
            return Ok(());
        };
        // It was admitted by an earlier release, and so neither numbers its calls nor says when it stops.
        if record.account.is_none() && record.stored.sequence > 0 {
            return Ok(());
        }
        let (enclave, lease_end) = (key.id(), rfc3339(record.lease_end_ms));
        let event = match (&record.account, proof) {
            (None, Some(proof)) => Some(Event::Attestation { enclave, token, proof, lease_end }),
            (Some(Account { calls, .. }), _) if calls.is_finished() => {
                Some(Event::EnclaveResumed { enclave, calls: calls.highest(), lease_end })
            }
            _ => None,
        };
        let account = record.account.get_or_insert_default();
        account.calls.set_finished(false);
        account.refused_ms = None;
        transaction.put_enclave(&record)?;
        event.map_or(Ok(()), |event| transaction.record(Some(&record.deployment), event))
    });
    opened.await
}

/// Does nothing if the enclave has a newer connection by now.
pub(super) async fn disconnected(store: &Store, peer: Peer, ending: &Ending) -> Result<(), StoreError> {
    let reason = ending.to_string();
    let noted = store.write(move |transaction| {
        let Some(record) = transaction.enclave(peer.key)? else { return Ok(()) };
        if record.session.as_ref().is_none_or(|(_, session)| *session != peer.session) {
            return Ok(());
        }
        transaction.cut_off(record, reason)
    });
    noted.await
}
