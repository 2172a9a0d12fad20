//! Taking a push: checking it, storing it, and waiting for connected enclaves to have it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use strongroom_measurements::WithdrawnFirmware;
use strongroom_protocol::boot::Reference;
use strongroom_protocol::minting::Minted;
use strongroom_protocol::owner::{Push, Pushed, Terms};
use strongroom_protocol::{Check, Failure, Secret};

use super::{Authority, minted};
use crate::audit::Event;
use crate::grants::{Changes, Grants};
use crate::service::Service;
use crate::store::{Catalog, StoreError, Transaction};
use crate::{appraisal, clock, volumes, weakness};

const MAX_NAME_BYTES: usize = 128;
const MAX_SECRETS: usize = 256;
const MAX_DEPLOYMENTS: usize = 1000;
const DAY_MS: u64 = 24 * 3_600_000;
const MAX_OVERLAP_MS: u64 = 30 * DAY_MS;
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(10);
const DELIVERY_POLL: Duration = Duration::from_millis(20);

pub(super) async fn take(service: &Service, authority: Authority, push: Push) -> Result<Pushed, Failure> {
    let edited_ms = clock::now_ms().saturating_sub(push.manifest_age_ms);
    check_form(&push).map_err(|message| Failure::usage(Check::Push, message))?;
    check_trust(service, &push)?;
    minted::check_push(service, &push)?;
    if !service.trust.is_emulated() {
        check_firmware(&push)?;
        check_maskable(&push)?;
    }
    let (name, serial) = (push.name.clone(), push.serial);
    let has_volumes = !service.volumes.is_local();
    let stored = service.store.write(move |transaction| store(transaction, &authority, push, edited_ms, has_volumes));
    let mut pushed = stored.await??;
    tracing::info!(deployment = name, serial, "push");
    let started = Instant::now();
    while !pushed.behind.is_empty() && started.elapsed() < DELIVERY_TIMEOUT && !service.stopping.is_cancelled() {
        tokio::time::sleep(DELIVERY_POLL).await;
        let name = name.clone();
        // The push is stored, so trouble from here on must not read as its failure.
        if let Ok(behind) = service.store.read(move |transaction| behind(transaction, &name, serial)).await {
            pushed.behind = behind;
        }
    }
    Ok(pushed)
}

fn check_form(push: &Push) -> Result<(), String> {
    let is_name = |name: &String| {
        (1..=MAX_NAME_BYTES).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    if !is_name(&push.name) || !push.workloads.keys().all(is_name) {
        return Err(format!("a name is 1 to {MAX_NAME_BYTES} letters, digits, `-`, `_` and `.`"));
    }
    if let Some(Reference { name, version, .. }) = push.build.as_ref().map(|build| &build.reference)
        && (*name != push.name || *version != Reference::VERSION)
    {
        return Err(format!("the build is not of deployment `{}`, or is from a newer release", push.name));
    }
    let of_workloads = push.workloads.values().flat_map(|workload| &workload.secrets);
    let mut used = BTreeSet::from_iter(push.build.iter().flat_map(|build| &build.secrets).chain(of_workloads));
    let per_caller = Vec::from_iter(push.build.iter().flat_map(|build| &build.per_caller));
    if let Some((name, _)) = per_caller.iter().find(|(name, _)| used.contains(name)) {
        return Err(format!("secret `{name}` is `per_caller`, so no workload can have it"));
    }
    for (name, _) in per_caller.iter().filter(|(_, page)| page.is_some()) {
        if !push.minted.get(*name).is_some_and(Minted::suits_callers) {
            return Err(format!("secret `{name}` is `per_caller`, so each caller must be able to log in for it"));
        }
        used.insert(name);
    }
    let mut carried = Vec::from_iter(push.secrets.keys().chain(push.minted.keys()));
    carried.sort();
    if !used.iter().eq(&carried) {
        return Err("a push carries exactly the secrets that its build and workloads use".into());
    }
    let sizes = 1..=Secret::MAX_BYTES;
    let mut values = push.secrets.values().chain(push.minted.values().flat_map(|minted| minted.credentials.values()));
    if carried.len().max(per_caller.len()) > MAX_SECRETS || !values.all(|secret| sizes.contains(&secret.expose().len()))
    {
        return Err(format!("a push carries up to {MAX_SECRETS} secrets, of 1 to {} bytes each", sizes.end()));
    }
    let Terms { lease_ms, max_calls, max_requests, approval_timeout_ms } = push.terms;
    if !(1000..=DAY_MS).contains(&lease_ms) || !matches!(approval_timeout_ms, 0 | 1000..=DAY_MS) {
        return Err("a lease, and the wait for an approval, last from 1 s to 24 h".into());
    }
    if max_calls == 0 || max_requests == 0 {
        return Err("a lease must allow at least one call and one request".into());
    }
    if push.overlap_ms > MAX_OVERLAP_MS || push.serial >= 1 << 53 {
        return Err("the overlap is at most 30 days, and the serial is below 2^53".into());
    }
    Ok(())
}

fn check_trust(service: &Service, push: &Push) -> Result<(), Failure> {
    for (name, workload) in &push.workloads {
        appraisal::check_pins(None, &workload.policy)
            .map_err(|remedy| Failure::usage(Check::Policy, format!("workload `{name}` is not pinned: {remedy}")))?;
    }
    let Some(build) = &push.build else { return Ok(()) };
    appraisal::check_pins(Some(&build.reference), &push.policy.clone().unwrap_or_default())
        .map_err(|remedy| Failure::usage(Check::Policy, format!("this build is not pinned: {remedy}")))?;
    let mode = build.reference.mode;
    if mode.is_emulated() != service.trust.is_emulated() {
        let message = match mode.is_emulated() {
            true => {
                format!("this is a production broker, and the build is for `{mode}` mode; build with --mode hardware")
            }
            false => "this broker is emulated, and the build is for hardware; push it to a production broker".into(),
        };
        return Err(Failure::refused(Check::BrokerKind, message));
    }
    let tls = service.tls();
    let is_owner = |key| tls.identity.owners.values().any(|owner| owner.key == key);
    match build.callers.iter().find(|(_, key)| is_owner(**key)) {
        Some((caller, _)) => Err(Failure::refused(
            Check::CallerIsOwner,
            format!(
                "caller `{caller}` has an owner's key and could approve its own requests; give it a key of its own"
            ),
        )),
        None => Ok(()),
    }
}

/// An older release still builds with firmware that this one knows to be unsafe.
fn check_firmware(push: &Push) -> Result<(), Failure> {
    let Some(firmware) = push.build.as_ref().and_then(|build| build.reference.inputs.get("firmware")) else {
        return Ok(());
    };
    WithdrawnFirmware::check(&firmware.0).map_err(|error| Failure::refused(Check::Firmware, error))
}

fn check_maskable(push: &Push) -> Result<(), Failure> {
    let is_masked = |name: &String| push.build.as_ref().is_some_and(|build| build.masked.contains(name));
    push.secrets.iter().filter(|(name, _)| is_masked(name)).try_for_each(|(name, value)| weakness::check(name, value))
}

/// The deployment as it stands, if this owner may push this to it.
fn grants_before(catalog: &Catalog, authority: &Authority, push: &Push, restored: bool) -> Result<Grants, Failure> {
    let grants = match catalog.get(&push.name) {
        Some(_) => authority.over(catalog, &push.name)?.clone(),
        None if catalog.iter().count() >= MAX_DEPLOYMENTS => {
            return Err(Failure::usage(Check::Push, format!("a broker holds up to {MAX_DEPLOYMENTS} deployments")));
        }
        // It may be one that the restored store has lost, with its revocations.
        None => Grants::new(authority.name.clone(), restored),
    };
    // Only this owner's, so that nobody can test a guess against another owner's values.
    let others = authority.deployments(catalog).filter(|(name, _)| **name != push.name);
    if let Some((subject, other)) = grants.imports_from(others, push) {
        let message =
            format!("{subject} has a value or key that is revoked in deployment `{other}`; give it a new one");
        return Err(Failure::refused(Check::Revoked, message));
    }
    Ok(grants)
}

fn store(
    transaction: &mut Transaction<'_>,
    authority: &Authority,
    push: Push,
    edited_ms: u64,
    has_volumes: bool,
) -> Result<Result<Pushed, Failure>, StoreError> {
    let (owner, name, serial, overlap_ms) = (authority.name.clone(), push.name.clone(), push.serial, push.overlap_ms);
    let reference = push.build.as_ref().map(|build| &build.reference);
    let digest = reference.map(|reference| reference.deployment_digest);
    let launch_digest = reference.and_then(|reference| reference.launch_digest.clone());
    let workloads = push.workloads.keys().cloned().collect();
    let before = grants_before(&transaction.catalog(), authority, &push, transaction.head().restored);
    let after = before.and_then(|grants| grants.after(push, edited_ms, transaction.now_ms));
    let (grants, Changes { secrets: changed_secrets, given_back }) = match after {
        Ok(after) => after,
        Err(failure) => return Ok(Err(failure)),
    };
    let mut pushed = Pushed {
        changed_secrets: changed_secrets.clone(),
        given_back: given_back.clone(),
        behind: Vec::new(),
        restored: grants.restored,
        revoked: grants.revocations(),
    };
    if grants.restored {
        transaction.lose_unknown_logins(&grants)?;
    }
    if has_volumes {
        volumes::declare(transaction, &name, &grants)?;
    }
    transaction.put_deployment(&name, grants)?;
    let event =
        Event::Push { owner, serial, digest, launch_digest, workloads, overlap_ms, changed_secrets, given_back };
    transaction.record(Some(&name), event)?;
    pushed.behind = behind(transaction, &name, serial)?;
    Ok(Ok(pushed))
}

fn behind(transaction: &mut Transaction<'_>, name: &str, serial: u64) -> Result<Vec<String>, StoreError> {
    let grants = transaction.catalog().get(name).cloned().unwrap_or_default();
    let mut enclaves = transaction.enclaves(name, transaction.now_ms)?;
    enclaves.retain(|e| e.session.is_some() && e.serial < serial && grants.barring(name, e.key).is_none());
    Ok(enclaves.iter().map(|enclave| enclave.key.id()).collect())
}
