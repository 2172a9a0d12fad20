//! What the owner is shown of one deployment.

use std::collections::{BTreeMap, BTreeSet};

use strongroom_protocol::Failure;
use strongroom_protocol::owner::{
    Action, EnclaveEvidence, EnclaveState, EnclaveStatus, ReleaseStatus, Status, TimedRefusal,
};
use strongroom_protocol::sealed::broker::Doubt;

use super::Authority;
use crate::clock::rfc3339;
use crate::grants::{Grants, Release};
use crate::store::{EnclaveRecord, StoreError, Transaction};

/// An enclave is listed for this long after its lease has ended.
const EXPIRED_SHOWN_MS: u64 = 600_000;
const APPROVALS_SHOWN: usize = 32;
const REFUSALS_SHOWN: usize = 5;
const REFUSALS_SEARCHED: u64 = 200;

pub(super) fn of(
    transaction: &mut Transaction<'_>,
    authority: &Authority,
    name: String,
    emulated: bool,
) -> Result<Result<Status, Failure>, StoreError> {
    let catalog = transaction.catalog();
    let grants = match authority.over(Action::Read, &catalog, &name) {
        Ok(grants) => grants,
        Err(failure) => return Ok(Err(failure)),
    };
    // Whoever may read the log also sees the refusals that named no known deployment.
    let whole_broker = authority.over_the_log().is_ok();
    let now_ms = transaction.now_ms;
    let mut enclaves = transaction.enclaves(&name, now_ms.saturating_sub(EXPIRED_SHOWN_MS))?;
    enclaves.sort_by_key(|enclave| enclave.admitted_ms);
    let mut evidence = transaction.evidence_summaries(&name)?;
    let with_evidence = |enclave: EnclaveRecord| {
        let evidence = evidence.remove(&enclave.key.to_string());
        enclave_status(enclave, evidence, grants, now_ms)
    };
    // A request's body may be private.
    let shown = if authority.may(Action::Settle, &catalog, &name).is_ok() { APPROVALS_SHOWN } else { 0 };
    let (approvals, waiting) = transaction.waiting_approvals(&name, shown)?;
    let (mut secret_status, last_uses) = (grants.secret_status(now_ms), transaction.last_uses(&name)?);
    for (secret, status) in &mut secret_status {
        status.last_used = last_uses.get(secret).copied().map(rfc3339);
    }
    let (unfinished, unlisted_unfinished) = transaction.unfinished_enclaves(&name)?;
    let refusals = transaction.latest_refusals(REFUSALS_SEARCHED)?;
    let refusals = refusals.iter().filter_map(|line| serde_json::from_str::<TimedRefusal>(line).ok());
    let own = |refusal: &TimedRefusal| refusal.deployment.as_ref().map_or(whole_broker, |named| *named == name);
    // A refused enclave tries again and again.
    let mut seen = BTreeSet::new();
    let is_new =
        |TimedRefusal { refusal, .. }: &TimedRefusal| seen.insert((refusal.enclave.clone(), refusal.check.clone()));
    Ok(Ok(Status {
        owner: grants.owner.clone(),
        restored: grants.restored,
        volumes_in_doubt: transaction.volumes(&name).living().filter(|it| it.doubt == Some(Doubt::Restored)).count(),
        emulated,
        serial: grants.serial,
        pushed: rfc3339(grants.pushed_ms),
        releases: grants.standing(now_ms).map(|release| release_status(release, grants)).collect(),
        secrets: grants.standing(now_ms).flat_map(|release| release.secret_names().cloned()).collect(),
        secret_status,
        minted: BTreeMap::new(),
        per_caller: BTreeMap::new(),
        revoked: grants.revocations(),
        enclaves: enclaves.into_iter().map(with_evidence).collect(),
        unfinished,
        unlisted_unfinished,
        unlisted_approvals: waiting - approvals.len(),
        approvals,
        refusals: refusals.filter(own).filter(is_new).take(REFUSALS_SHOWN).collect(),
        name,
    }))
}

fn release_status(release: &Release, grants: &Grants) -> ReleaseStatus {
    let reference = release.build.as_ref().map(|build| &build.reference);
    ReleaseStatus {
        serial: release.serial,
        digest: reference.map(|reference| reference.deployment_digest),
        launch_digest: reference.and_then(|reference| reference.launch_digest.clone()),
        mode: reference.map(|reference| reference.mode),
        workloads: grants.workloads.keys().filter(|_| release.retires_ms.is_none()).cloned().collect(),
        retires: release.retires_ms.map(rfc3339),
    }
}

fn enclave_status(
    enclave: EnclaveRecord,
    evidence: Option<EnclaveEvidence>,
    grants: &Grants,
    now_ms: u64,
) -> EnclaveStatus {
    let state = match enclave.session {
        _ if grants.barring(&enclave.deployment, enclave.key).is_some() => EnclaveState::Revoked,
        _ if enclave.lease_end_ms <= now_ms => EnclaveState::Expired,
        Some(_) => EnclaveState::Connected,
        None => EnclaveState::Disconnected,
    };
    EnclaveStatus {
        id: enclave.key.id(),
        state,
        workload: enclave.workload,
        digest: enclave.digest,
        mode: enclave.mode,
        serial: enclave.serial,
        broker: enclave.session.map(|(broker, _)| broker),
        admitted: rfc3339(enclave.admitted_ms),
        lease_end: rfc3339(enclave.lease_end_ms),
        receipts: enclave.stored.sequence,
        tools: enclave.tools,
        templates: enclave.templates,
        evidence,
    }
}
