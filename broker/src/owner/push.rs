//! Taking a push: checking it, storing it, and waiting for connected enclaves to have it.

use std::collections::BTreeSet;
use std::sync::Arc;

use strongroom_protocol::boot::Reference;
use strongroom_protocol::minting::Minted;
use strongroom_protocol::owner::{Action, Granted, Push, Pushed, Terms};
use strongroom_protocol::{Check, Failure, Secret};

use super::delivery::Delivery;
use super::vetting::{self, Vetting};
use super::{Authority, forecast};
use crate::audit::Event;
use crate::grants::{Changes, Grants, Pusher};
use crate::service::Service;
use crate::store::{Catalog, StoreError, Transaction};
use crate::{appraisal, clock, granted, volumes};

const MAX_SECRETS: usize = 256;
const DAY_MS: u64 = 24 * 3_600_000;

/// A push that has passed the checks which need no store.
struct Checked {
    authority: Authority,
    vetting: Vetting,
    push: Push,
    edited_ms: u64,
    described: Option<Vec<Granted>>,
}

/// The deployment after a push, with what the owner and the log are told.
struct Decided {
    grants: Grants,
    pushed: Pushed,
    event: Event,
}

pub(super) async fn take(service: &Service, authority: Authority, push: Push) -> Result<Pushed, Failure> {
    let (name, serial, is_dry_run) = (push.name.clone(), push.serial, push.dry_run);
    let checked = check(service, authority, push).await?;
    if is_dry_run {
        let Decided { grants, pushed, .. } = service.store.read(|all| Ok(checked.decide(all))).await??;
        return Ok(Pushed { forecast: Some(forecast::of(service, &name, &grants).await?), ..pushed });
    }
    let (deployment, has_volumes) = (name.clone(), !service.volumes.is_local());
    let stored = service.store.write(move |transaction| match checked.decide(transaction) {
        Ok(decided) => decided.store(transaction, &deployment, has_volumes).map(Ok),
        Err(failure) => Ok(Err(failure)),
    });
    let (pushed, delivery) = stored.await??;
    tracing::info!(deployment = name, serial, "push");
    Ok(Pushed { behind: delivery.finish(service).await, ..pushed })
}

async fn check(service: &Service, authority: Authority, mut push: Push) -> Result<Checked, Failure> {
    let edited_ms = clock::now_ms().saturating_sub(push.manifest_age_ms);
    check_roles(&authority, &*service.store.read(|transaction| Ok(transaction.catalog())).await?, &push)?;
    check_form(&push).map_err(|message| Failure::usage(Check::Push, message))?;
    check_pins(&push)?;
    let (vetting, mut described) = (Vetting::of(service), None);
    if let Some(mut build) = push.build.take().map(Arc::unwrap_or_clone) {
        vetting.check_build(&build, |_| true)?;
        let read = tokio::task::spawn_blocking(move || granted::take_from(&mut build).map(|rows| (build, rows)));
        let unreadable = |_| Failure::usage(Check::Push, "the broker cannot read this build's deployment");
        let (build, rows) = read.await.map_err(unreadable)??;
        (push.build, described) = (Some(Arc::new(build)), rows);
    }
    Ok(Checked { authority, vetting, push, edited_ms, described })
}

fn values(push: &Push) -> impl Iterator<Item = &Arc<Secret>> {
    push.secrets.values().chain(push.minted.values().flat_map(|minted| minted.credentials.values()))
}

fn check_roles(authority: &Authority, catalog: &Catalog, push: &Push) -> Result<(), Failure> {
    authority.may(Action::Push, catalog, &push.name)?;
    if push.keep_secrets || values(push).next().is_none() {
        return Ok(());
    }
    let with_remedy =
        |failure: Failure| Failure { message: format!("{failure}; or push with --keep-secrets"), ..failure };
    authority.may(Action::SetSecret, catalog, &push.name).map_err(with_remedy)
}

fn check_form(push: &Push) -> Result<(), String> {
    vetting::check_names(push.workloads.keys().chain([&push.name]))?;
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
    if carried.len().max(per_caller.len()) > MAX_SECRETS {
        return Err(format!("a push carries up to {MAX_SECRETS} secrets"));
    }
    if !push.keep_secrets {
        vetting::check_sizes(values(push))?;
    } else if values(push).any(|value| !value.expose().is_empty()) {
        return Err("a push that keeps its secrets carries no value".into());
    }
    let Terms { lease_ms, max_calls, max_requests, approval_timeout_ms } = push.terms;
    if !(1000..=DAY_MS).contains(&lease_ms) || !matches!(approval_timeout_ms, 0 | 1000..=DAY_MS) {
        return Err("a lease, and the wait for an approval, last from 1 s to 24 h".into());
    }
    if max_calls == 0 || max_requests == 0 {
        return Err("a lease must allow at least one call and one request".into());
    }
    if push.serial >= 1 << 53 {
        return Err("the serial is below 2^53".into());
    }
    vetting::check_overlap(push.overlap_ms)
}

fn check_pins(push: &Push) -> Result<(), Failure> {
    for (name, workload) in &push.workloads {
        appraisal::check_pins(None, &workload.policy)
            .map_err(|remedy| Failure::usage(Check::Policy, format!("workload `{name}` is not pinned: {remedy}")))?;
    }
    let Some(build) = &push.build else { return Ok(()) };
    appraisal::check_pins(Some(&build.reference), &push.policy.clone().unwrap_or_default())
        .map_err(|remedy| Failure::usage(Check::Policy, format!("this build is not pinned: {remedy}")))
}

impl Checked {
    fn decide(self, transaction: &Transaction<'_>) -> Result<Decided, Failure> {
        let (Self { authority, vetting, mut push, edited_ms, described }, catalog) = (self, transaction.catalog());
        check_roles(&authority, &catalog, &push)?;
        let before = vetting::existing_or_new(transaction, &authority, &push.name)?;
        if push.keep_secrets {
            before.fill_in(&mut push)?;
        }
        push.minted.iter().try_for_each(|(name, minted)| vetting.check_minted(&push.name, name, minted))?;
        push.build.iter().try_for_each(|build| vetting.check_maskable(build, &push.secrets))?;
        // Only this owner's, so that nobody can test a guess against another owner's values.
        let action = if push.keep_secrets { Action::Push } else { Action::SetSecret };
        let others = authority.deployments(action, &catalog).filter(|(name, _)| **name != push.name);
        if let Some((subject, other)) = before.imports_from(others, &push) {
            let message =
                format!("{subject} has a value or key that is revoked in deployment `{other}`; give it a new one");
            return Err(Failure::refused(Check::Revoked, message));
        }

        let (owner, serial, overlap_ms) = (authority.name.clone(), push.serial, push.overlap_ms);
        let reference = push.build.as_ref().map(|build| &build.reference);
        let digest = reference.map(|reference| reference.deployment_digest);
        let launch_digest = reference.and_then(|reference| reference.launch_digest.clone());
        let workloads = push.workloads.keys().cloned().collect();
        let (grants, Changes { secrets: changed_secrets, given_back }) =
            before.clone().after(push, Pusher { owner: &owner, edited_ms, described }, transaction.now_ms)?;
        let (changes, uncompared) = grants.changes_since(&before);
        let pushed = Pushed {
            changed_secrets: changed_secrets.clone(),
            given_back: given_back.clone(),
            behind: Vec::new(),
            restored: grants.restored,
            revoked: grants.revocations(),
            changes,
            uncompared,
            forecast: None,
        };
        let event =
            Event::Push { owner, serial, digest, launch_digest, workloads, overlap_ms, changed_secrets, given_back };
        Ok(Decided { grants, pushed, event })
    }
}

impl Decided {
    fn store(
        self,
        transaction: &mut Transaction<'_>,
        name: &str,
        has_volumes: bool,
    ) -> Result<(Pushed, Delivery), StoreError> {
        let Self { grants, pushed, event } = self;
        if grants.restored {
            transaction.lose_unknown_logins(&grants)?;
        }
        if has_volumes {
            volumes::declare(transaction, name, &grants)?;
        }
        transaction.put_deployment(name, grants)?;
        transaction.record(Some(name), event)?;
        Ok((pushed, Delivery::begin(transaction, name)?))
    }
}
