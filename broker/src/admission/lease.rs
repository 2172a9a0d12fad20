//! The decision to release secrets. It is made nowhere else.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use strongroom_protocol::admission::{Attestation, FromBroker, Lease, Subject};
use strongroom_protocol::evidence::{Binding, Proof};
use strongroom_protocol::owner::Refusal;
use strongroom_protocol::receipt::ChainHead;
use strongroom_protocol::token::Claims;
use strongroom_protocol::{Blob, Check, Digest, Failure, FailureKind, Secret};
use tokio::io::AsyncWrite;

use super::holding::Holding;
use super::{Challenge, Ending, Peer, refusal, send};
use crate::appraisal::Appraised;
use crate::audit::Event;
use crate::grants::{Edition, Entitlement, Grants, Sources, Values};
use crate::minting::{Attested, Order};
use crate::service::Service;
use crate::store::{Catalog, EnclaveRecord, StoreError, Transaction};
use crate::{LeastPolicy, clock};

/// A build this close to retiring gets no more leases, or they would come ever shorter and faster.
const SHORTEST_LEASE_MS: u64 = 500;
const MAX_QUOTED_NAME: usize = 128;

/// What an enclave says that it is: a deployment, or `deployment/workload`.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Claim {
    pub(super) deployment: String,
    workload: Option<String>,
    pub(super) digest: Digest,
}

impl Claim {
    fn of(attestation: &Attestation) -> Self {
        let (deployment, workload) = match attestation.name.split_once('/') {
            Some((deployment, workload)) => (deployment, Some(workload.into())),
            None => (attestation.name.as_str(), None),
        };
        Self { deployment: deployment.into(), workload, digest: attestation.deployment }
    }
}

/// Evidence that passed, and what the push that it matched allows.
struct Match {
    appraised: Appraised,
    least_policy: Arc<LeastPolicy>,
    entitlement: Entitlement,
    secrets: Values,
    minted: Sources,
    retires_ms: Option<u64>,
    superseded_ms: Option<u64>,
}

struct Grant {
    matched: Match,
    grants: Arc<Grants>,
    denied: BTreeSet<Subject>,
    now_ms: u64,
    lease_end_ms: u64,
}

/// Why there is no lease.
pub(super) struct Rejection {
    pub(super) failure: Failure,
    /// An earlier lease may still run, or a program may be in the grace period that followed one.
    revoked: BTreeSet<Subject>,
}

impl<T: Into<Failure>> From<T> for Rejection {
    fn from(failure: T) -> Self {
        Self { failure: failure.into(), revoked: BTreeSet::new() }
    }
}

impl Rejection {
    pub(super) async fn send(&self, writer: &mut (impl AsyncWrite + Unpin)) -> Result<(), Ending> {
        for subject in &self.revoked {
            send(writer, &FromBroker::Revoked(subject.clone())).await?;
        }
        send(writer, &refusal(&self.failure)).await
    }
}

/// `held` is what this connection was admitted as before, if it was.
pub(super) async fn decide(
    service: &Service,
    peer: Peer,
    challenge: Challenge,
    attestation: Attestation,
    held: Option<&Claim>,
) -> Result<(Holding, FromBroker), Rejection> {
    let started = Instant::now();
    let claim = Claim::of(&attestation);
    let attestation_key = attestation.evidence.quote.as_ref().map(|quote| quote.attestation_key.clone());
    let binding = Binding {
        nonce: challenge.0,
        exporter: peer.exporter,
        enclave_key: peer.key,
        attestation_key: attestation_key.unwrap_or_default(),
    };
    let verdict = match held {
        Some(held) if *held != claim => Err(Failure::refused(
            Check::Deployment,
            "the enclave asked to renew as another deployment than it was admitted as",
        )
        .into()),
        _ => judge(service, peer, &claim, &binding, &attestation, held.is_some()).await,
    };
    service.metrics.admission_time.observe(started.elapsed());
    match verdict {
        Ok(grant) => {
            service.metrics.leases.count(if held.is_some() { "renewal" } else { "admission" });
            if held.is_none() {
                tracing::info!(enclave = peer.key.id(), deployment = attestation.name, address = %peer.address, "admitted");
            }
            Ok(issue(service, peer, claim, &attestation.name, grant))
        }
        Err(rejection) => {
            record_refusal(service, peer, claim, &rejection.failure).await;
            Err(rejection)
        }
    }
}

/// Evidence is checked outside the store's thread, so the store then confirms that no push, rollback or new value
/// came between.
async fn judge(
    service: &Service,
    peer: Peer,
    claim: &Claim,
    binding: &Binding,
    attestation: &Attestation,
    renewal: bool,
) -> Result<Grant, Rejection> {
    let edition = |catalog: &Catalog| catalog.get(&claim.deployment).map(|grants| grants.edition());
    loop {
        let catalog = service.store.catalog.borrow().clone();
        let judged_by = edition(&catalog);
        match appraise(service, &catalog, claim, binding, attestation).await {
            Ok(matched) => {
                let (claim, receipts, broker) = (claim.clone(), attestation.receipts, service.store.instance.clone());
                let mut proof = Proof { binding: binding.clone(), evidence: attestation.evidence.clone() };
                // The event log only explains the PCRs, and is large.
                proof.evidence.quote.iter_mut().for_each(|quote| quote.event_log = Blob::default());
                let admission = Admission { peer, claim, receipts, broker, renewal, judged_by, proof };
                if let Some(verdict) = service.store.write(|transaction| admission.record(transaction, matched)).await?
                {
                    return verdict;
                }
            }
            // Another broker may have taken a push that this one has not heard of.
            Err(failure) => {
                let reading =
                    service.store.read(move |transaction| Ok((transaction.catalog(), transaction.enclave(peer.key)?)));
                let (newest, known) = reading.await?;
                if edition(&newest) == judged_by {
                    let is_in_doubt = newest.get(&claim.deployment).is_some_and(|grants| grants.withholds_verdicts());
                    let revoked = known.map(|known| revoked_for(&known, &newest)).unwrap_or_default();
                    return Err(Rejection { failure: if is_in_doubt { awaits_review() } else { failure }, revoked });
                }
            }
        }
    }
}

/// For a key that was admitted once. A refusal wipes an enclave's secrets, but a workload's program keeps its own.
fn revoked_for(known: &EnclaveRecord, catalog: &Catalog) -> BTreeSet<Subject> {
    let Some(grants) = catalog.get(&known.deployment) else { return BTreeSet::new() };
    let secrets = grants.secrets_revoked_since(known.admitted_ms).filter(|_| known.workload.is_some());
    secrets.chain(grants.barring(&known.deployment, known.key)).collect()
}

async fn appraise(
    service: &Service,
    catalog: &Catalog,
    claim: &Claim,
    binding: &Binding,
    attestation: &Attestation,
) -> Result<Match, Failure> {
    let grants = catalog.get(&claim.deployment);
    let standing_at = clock::now_ms() + SHORTEST_LEASE_MS;
    let candidates = grants.map(|grants| grants.candidates(claim.workload.as_deref(), claim.digest, standing_at));
    let (least_policy, mut newest_failure) = (service.least_policy(), None);
    for candidate in candidates.unwrap_or_default() {
        match service.trust.appraise(candidate, &least_policy, binding, &attestation.evidence).await {
            Ok(appraised) => {
                return Ok(Match {
                    appraised,
                    least_policy,
                    entitlement: candidate.entitlement(),
                    secrets: candidate.values(),
                    minted: candidate.minted(),
                    retires_ms: candidate.retires_ms(),
                    superseded_ms: candidate.superseded_ms(),
                });
            }
            Err(failure) => drop(newest_failure.get_or_insert(failure)),
        }
    }
    Err(newest_failure
        .or_else(|| service.trust.foreign_root(&attestation.evidence))
        .unwrap_or_else(|| unknown(claim, &attestation.name, grants.map(Arc::as_ref), standing_at)))
}

fn awaits_review() -> Failure {
    let remedy =
        "review `strongroom status`, make the later pushes and revocations again, then run `strongroom resume`";
    Failure::unavailable(
        Check::Restored,
        format!("the broker's store was restored and may lack a revocation; {remedy}"),
    )
}

fn unknown(claim: &Claim, name: &str, grants: Option<&Grants>, standing_at: u64) -> Failure {
    let name = String::from_iter(name.chars().take(MAX_QUOTED_NAME).flat_map(char::escape_debug));
    let message = match grants {
        Some(grants) if claim.workload.is_none() => {
            let standing = grants.standing(standing_at);
            let digests =
                standing.filter_map(|release| Some(release.build.as_ref()?.reference.deployment_digest.to_string()));
            let expected = Some(Vec::from_iter(digests).join(" or ")).filter(|text| !text.is_empty());
            format!(
                "deployment check: expected {}, actual {}; launch the build that was pushed, or push this one",
                expected.as_deref().unwrap_or("no build"),
                claim.digest
            )
        }
        _ => format!("deployment check: nothing named `{name}` has been pushed to this broker; push it first"),
    };
    Failure::refused(Check::Deployment, message)
}

/// An admission on its way into the store.
struct Admission {
    peer: Peer,
    claim: Claim,
    receipts: ChainHead,
    broker: String,
    renewal: bool,
    judged_by: Option<Edition>,
    proof: Proof,
}

impl Admission {
    /// Gives `None` if the evidence was held to a push that is no longer the newest.
    fn record(
        self,
        transaction: &mut Transaction<'_>,
        matched: Match,
    ) -> Result<Option<Result<Grant, Rejection>>, StoreError> {
        let Self { peer, claim, receipts, broker, renewal, judged_by, proof } = self;
        let Claim { deployment, workload, digest } = claim;
        let newest = transaction.catalog().get(&deployment).cloned();
        let Some(grants) = newest.filter(|grants| Some(grants.edition()) == judged_by) else { return Ok(None) };
        if let Some(subject) = grants.barring(&deployment, peer.key) {
            let message = format!("{subject} is revoked; `strongroom revoke --undo` lifts that");
            return Ok(Some(Err(Failure::refused(Check::Revoked, message).into())));
        }
        if grants.restored {
            let revoked = grants.denied_during_review(&matched.entitlement);
            return Ok(Some(Err(Rejection { failure: awaits_review(), revoked })));
        }
        let now_ms = transaction.now_ms;
        let lease_end_ms = (now_ms + grants.terms.lease_ms).min(matched.retires_ms.unwrap_or(u64::MAX));
        let (key, mode) = (peer.key, matched.appraised.mode());
        let known = transaction.enclave(key)?;
        transaction.put_enclave(&EnclaveRecord {
            key,
            deployment: deployment.clone(),
            workload: workload.clone(),
            digest,
            mode,
            admitted_ms: known.as_ref().map_or(now_ms, |known| known.admitted_ms),
            lease_end_ms,
            session: Some((broker, peer.session)),
            serial: known.as_ref().map_or(0, |known| known.serial),
            revision: known.as_ref().map_or(0, |known| known.revision),
            stored: known.as_ref().map_or(ChainHead::EMPTY, |known| known.stored),
            anchored: receipts,
            account: known.as_ref().and_then(|known| known.account.clone()),
            templates: known.as_ref().map(|known| known.templates.clone()).unwrap_or_default(),
            tools: known.map(|known| known.tools).unwrap_or_default(),
        })?;
        transaction.put_evidence(&matched.appraised.summary(), &proof)?;
        let (enclave, address) = (key.id(), peer.address.to_string());
        let (evidence, waivers) = (matched.appraised.facts().clone(), matched.appraised.waivers().to_vec());
        let admission =
            Event::Admission { enclave, key, address, renewal, workload, digest, mode, evidence, waivers, receipts };
        let mut matched = matched;
        let denied = grants.denied_to(&matched.entitlement);
        matched.secrets.retain(|name, _| !denied.contains(&Subject::Secret(name.clone())));
        matched.minted.retain(|name, _| !denied.contains(&Subject::Secret(name.clone())));
        let secrets = matched.secrets.keys().cloned().collect();
        transaction.record_lease(&deployment, admission, grants.edition(), secrets, lease_end_ms)?;
        Ok(Some(Ok(Grant { matched, grants, denied, now_ms, lease_end_ms })))
    }
}

fn issue(service: &Service, peer: Peer, claim: Claim, name: &str, grant: Grant) -> (Holding, FromBroker) {
    let Grant { matched, grants, denied, now_ms, lease_end_ms } = grant;
    let Match { appraised, least_policy, entitlement, secrets, minted, retires_ms, superseded_ms } = matched;
    let Claim { deployment, workload, digest } = claim.clone();
    let attested = Attested { deployment, workload, mode: appraised.mode(), digest };
    let (appraisal, certificates) = appraised.into_verdict(name, claim.digest);
    let claims =
        Claims::new(peer.key, now_ms / 1000, lease_end_ms.div_ceil(1000), appraisal).retiring_at_ms(retires_ms);
    let marks = grants.marks_for(&entitlement);
    let lease = Lease {
        token: claims.sign(&service.tls().identity.key),
        now_ms,
        duration_ms: lease_end_ms.saturating_sub(now_ms),
        max_calls: grants.terms.max_calls,
        max_requests: grants.terms.max_requests,
        approval_timeout_ms: grants.terms.approval_timeout_ms,
        secrets: secrets.into_iter().map(|(name, value)| (name, Secret::new(value.expose().to_vec()))).collect(),
        minted: minted.iter().map(|(name, source)| (name.clone(), source.series)).collect(),
        per_caller: entitlement.build().iter().flat_map(|build| build.per_caller.keys().cloned()).collect(),
        revoked: denied.clone(),
        revocation_marks: marks.clone(),
        certificates,
    };
    let minted = Order::all(&claim.deployment, &grants, minted);
    let (edition, revoked) = (grants.edition(), denied);
    let holding = Holding {
        claim,
        edition,
        least_policy,
        lease_end_ms,
        entitlement,
        attested,
        minted,
        superseded_ms,
        revoked,
        marks,
    };
    (holding, FromBroker::Lease(Box::new(lease)))
}

/// Done before the enclave hears of it, so that whoever asks next finds the reason.
async fn record_refusal(service: &Service, peer: Peer, claim: Claim, failure: &Failure) {
    service.metrics.refusals.count(failure.check.name());
    let Some(unlogged) = service.refusal_logging.pass() else { return };
    let Failure { check, message, kind } = failure.clone();
    let check = check.to_string();
    let (enclave, address) = (peer.key.id(), peer.address.to_string());
    tracing::warn!(enclave, address, check, reason = message, "refused");
    let recorded = service.store.write(move |transaction| {
        if let Some(known) = transaction.enclave(peer.key)?.filter(|_| kind == FailureKind::Refused) {
            let lease_end_ms = known.lease_end_ms.min(transaction.now_ms);
            transaction.put_enclave(&EnclaveRecord { lease_end_ms, ..known })?;
        }
        let deployment = transaction.catalog().get(&claim.deployment).map(|_| claim.deployment.as_str());
        transaction.record(deployment, Event::Refusal(Refusal { enclave, address, check, message, unlogged }))
    });
    let _ = recorded.await;
}
