//! From a manifest and a build to a push.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use strongroom_client::owner::{Build, Client, Push, Terms, Workload};
use strongroom_image::Manifest;
use strongroom_image::manifest::SecretSource;
use strongroom_local::{files, note};
use strongroom_protocol::boot::{Reference, files as built};
use strongroom_protocol::deployment::{self, Deployment, Keeping, as_grantee};
use strongroom_protocol::{Check, Digest, Failure};

use super::secrets;

pub fn read_build(manifest: &Manifest, folder: &Path) -> Result<(Build, Deployment), Failure> {
    let (reference_path, deployment_path) = (folder.join(built::REFERENCE), folder.join(built::DEPLOYMENT));
    if !reference_path.exists() {
        return Err(Failure::usage(
            Check::Input,
            format!("there is no build in {}; run `strongroom build`", folder.display()),
        ));
    }
    let reference: Reference = files::read_versioned(&reference_path, Reference::VERSION)?;
    let bytes = files::read(&deployment_path, deployment::MAX_BYTES)?;
    if Digest::of(&bytes) != reference.deployment_digest {
        return Err(files::unreadable(&deployment_path, "it was changed after the build; build again"));
    }
    let deployment = Deployment::parse(&bytes).map_err(|error| files::unreadable(&deployment_path, error))?;
    if deployment.name != manifest.name {
        let (folder, name) = (folder.display(), &deployment.name);
        return Err(
            manifest.error(format!("this is deployment `{}`, and {folder} is a build of `{name}`", manifest.name))
        );
    }
    check_no_value_is_shared(manifest, &deployment)?;
    let (per_caller, shared): (Vec<_>, Vec<_>) =
        deployment.secrets().into_iter().partition(|name| deployment.per_caller.contains(*name));
    let page = |name: &str| match manifest.secrets.get(name) {
        Some(SecretSource::PerCaller(minted)) => Ok((name.to_owned(), minted.as_ref().and_then(|it| it.login.clone()))),
        _ => Err(stale(manifest, folder, "secrets")),
    };
    let of_callers = deployment.callers.iter().map(|(name, caller)| (name.clone(), caller.tools.clone()));
    let of_agents =
        deployment.programs.iter().filter_map(|(name, it)| Some((as_grantee(name), it.agent()?.tools.clone())));
    let people = deployment.callers.iter().filter_map(|(name, it)| Some((name.clone(), it.oidc.as_ref()?.into())));
    let lasting = deployment.volumes.iter().filter(|(_, volume)| volume.keeping == Keeping::Lasting);
    let build = Build {
        reference,
        deployment: Some(bytes.into()),
        secrets: shared.into_iter().map(String::from).collect(),
        per_caller: per_caller.into_iter().map(page).collect::<Result<_, _>>()?,
        masked: deployment.masked_secrets().into_iter().map(String::from).collect(),
        callers: deployment.callers.iter().filter_map(|(name, caller)| Some((name.clone(), caller.key?))).collect(),
        people: people.collect(),
        granted: of_callers.chain(of_agents).collect(),
        tools: deployment.tools.keys().chain(deployment.programs.keys()).cloned().collect(),
        volumes: lasting.map(|(name, _)| name.clone()).collect(),
    };
    Ok((build, deployment))
}

/// A folder of this machine is one for all callers, so a program could leave one caller's value there for the next.
fn check_no_value_is_shared(manifest: &Manifest, deployment: &Deployment) -> Result<(), Failure> {
    for (name, program) in &deployment.programs {
        let secret = program.revealed().find(|(_, secret)| deployment.per_caller.contains(*secret));
        let folder = program.volumes.values().find(|it| matches!(deployment.volumes[*it].keeping, Keeping::Folder(_)));
        if let Some(((_, secret), folder)) = secret.zip(folder) {
            return Err(manifest.error(format!(
                "`{name}` is given each caller's own `{secret}`, and mounts volume `{folder}`, which all callers share; \
                 give that volume a `lifetime` in place of its `path`"
            )));
        }
    }
    Ok(())
}

/// Refuses a build that would still allow what the manifest has since taken away.
pub fn read_current_build(manifest: &Manifest, folder: &Path) -> Result<(Build, Deployment), Failure> {
    let (build, deployment) = read_build(manifest, folder)?;
    let Some(table) = strongroom_image::build::changed_since(manifest, folder, &build.reference, &deployment)? else {
        return Ok((build, deployment));
    };
    Err(stale(manifest, folder, &table))
}

/// Not for the builds of `up`, which list its own broker.
pub fn check_broker_keys(manifest: &Manifest, folder: &Path, built: &Deployment) -> Result<(), Failure> {
    let listed = &manifest.broker.keys;
    if !listed.iter().all(|key| built.broker_keys.contains(key)) {
        return Err(stale(manifest, folder, "broker"));
    }
    // Allowed, as that is how a rotation takes the old key out of the connection file.
    for key in built.broker_keys.iter().filter(|key| !listed.is_empty() && !listed.contains(key)) {
        note(format_args!(
            "warning: this build's enclaves still believe the broker key {key}; build again to end that"
        ));
    }
    Ok(())
}

fn stale(manifest: &Manifest, folder: &Path, table: &str) -> Failure {
    let (folder, path) = (folder.display(), manifest.path.display());
    let remedy = "build again, or give --manifest the one that it was built from";
    Failure::usage(Check::StaleBuild, format!("[{table}] in {path} is not as in the build in {folder}; {remedy}"))
}

/// The manifest's workloads.
pub fn workloads(manifest: &Manifest) -> BTreeMap<String, Arc<Workload>> {
    let pushed = manifest.workloads.iter().map(|(name, workload)| {
        (name.clone(), Arc::new(Workload { policy: workload.policy.clone(), secrets: workload.secrets.clone() }))
    });
    pushed.collect()
}

/// Reads the secrets that `build` and `workloads` use, and no others. The serial, the overlap and the manifest's age are
/// left at 0, and it may give back anything.
pub async fn prepare(
    manifest: &Manifest,
    build: Option<Build>,
    workloads: BTreeMap<String, Arc<Workload>>,
) -> Result<Push, Failure> {
    prepare_with(manifest, build, workloads, &secrets::Values::new()).await
}

/// As [`prepare`], without reading any source. The broker takes the values that it holds.
pub async fn prepare_keeping(
    manifest: &Manifest,
    build: Option<Build>,
    workloads: BTreeMap<String, Arc<Workload>>,
) -> Result<Push, Failure> {
    let prepared = prepare_with(manifest, build, workloads, &secrets::stand_ins(manifest)).await?;
    Ok(Push { keep_secrets: true, ..prepared })
}

/// As [`prepare`], without reading the secrets that are `known`.
pub async fn prepare_with(
    manifest: &Manifest,
    build: Option<Build>,
    workloads: BTreeMap<String, Arc<Workload>>,
    known: &secrets::Values,
) -> Result<Push, Failure> {
    let of_workloads = workloads.values().flat_map(|workload| &workload.secrets);
    if let Some(name) = of_workloads.clone().find(|name| manifest.per_caller_secrets().contains(*name)) {
        return Err(manifest.error(format!("secret `{name}` is `per_caller`, and a workload has no callers")));
    }
    let logins =
        build.iter().flat_map(|build| &build.per_caller).filter_map(|(name, page)| page.as_ref().and(Some(name)));
    let used = BTreeSet::from_iter(build.iter().flat_map(|build| &build.secrets).chain(of_workloads).chain(logins));
    let (secrets, minted) = secrets::read(manifest, used, known).await?;
    let (broker, usual) = (&manifest.broker, Terms::default());
    let terms = Terms {
        lease_ms: broker.lease.map_or(usual.lease_ms, |time| time.as_millis() as u64),
        approval_timeout_ms: broker.approval_timeout.map_or(usual.approval_timeout_ms, |time| time.as_millis() as u64),
        max_calls: broker.lease_calls.map_or(usual.max_calls, u64::from),
        max_requests: broker.lease_requests.map_or(usual.max_requests, u64::from),
    };
    let (name, policy) = (manifest.name.clone(), manifest.policy.clone());
    let build = build.map(Arc::new);
    Ok(Push {
        name,
        serial: 0,
        overlap_ms: 0,
        manifest_age_ms: 0,
        build,
        policy,
        workloads,
        secrets,
        minted,
        terms,
        keep_secrets: false,
        give_back: true,
        dry_run: false,
    })
}

/// The one after the broker's. Of two pushes that race for it, one is refused.
pub async fn next_serial(client: &mut Client, name: &str) -> Result<u64, Failure> {
    Ok(client.list().await?.get(name).map_or(1, |newest| newest + 1))
}
