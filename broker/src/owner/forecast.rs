//! Whom a push would refuse. The verifier holds each enclave's stored evidence to it, and nothing is released.

use std::time::{Duration, Instant};

use strongroom_protocol::evidence::Proof;
use strongroom_protocol::owner::{Forecast, WouldRefuse};
use strongroom_protocol::{Check, Failure, FailureKind};

use crate::clock;
use crate::grants::Grants;
use crate::service::Service;
use crate::store::{EnclaveRecord, StoreError};

/// The owner's command waits 60 s for its answer.
const PATIENCE: Duration = Duration::from_secs(30);

/// `grants` is the deployment as it would be.
pub(super) async fn of(service: &Service, deployment: &str, grants: &Grants) -> Result<Forecast, StoreError> {
    let (name, started) = (deployment.to_owned(), Instant::now());
    let mut enclaves = service.store.read(move |transaction| transaction.enclaves(&name, transaction.now_ms)).await?;
    enclaves.retain(|enclave| grants.barring(deployment, enclave.key).is_none());
    enclaves.sort_by_key(|enclave| enclave.admitted_ms);
    let mut forecast = Forecast::default();
    for record in enclaves {
        let (key, left) = (record.key, PATIENCE.saturating_sub(started.elapsed()));
        let mut verdict = None;
        if !left.is_zero()
            && let Some(proof) = service.store.read(move |transaction| transaction.proof_of(key)).await?
        {
            verdict = tokio::time::timeout(left, judge(service, grants, &record, &proof)).await.ok();
        }
        match verdict {
            Some(Ok(())) => forecast.admitted += 1,
            Some(Err(Failure { kind: FailureKind::Refused, check, message })) => {
                let (enclave, workload, check) = (key.id(), record.workload, check.to_string());
                forecast.refused.push(WouldRefuse { enclave, workload, check, message });
            }
            _ => forecast.unjudged.push(key.id()),
        }
    }
    Ok(forecast)
}

async fn judge(service: &Service, grants: &Grants, record: &EnclaveRecord, proof: &Proof) -> Result<(), Failure> {
    let (least, mut newest_failure) = (service.least_policy(), None);
    for candidate in grants.candidates(record.workload.as_deref(), record.digest, clock::now_ms()) {
        match service.trust.appraise(candidate, &least, &proof.binding, &proof.evidence).await {
            Ok(_) => return Ok(()),
            Err(failure) => drop(newest_failure.get_or_insert(failure)),
        }
    }
    let cause = match record.workload {
        Some(_) => "the push no longer has this workload",
        None => "its build would be retired, with no overlap left",
    };
    Err(newest_failure.unwrap_or_else(|| Failure::refused(Check::Deployment, cause)))
}
