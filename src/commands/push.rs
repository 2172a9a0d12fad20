use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::json;
use strongroom_client::Connection;
use strongroom_client::owner::Push;
use strongroom_local::files;
use strongroom_project::owner::{push, secrets};
use strongroom_project::project::Project;
use strongroom_project::stack::Running;
use strongroom_protocol::boot::Reference;
use strongroom_protocol::{Check, Failure, PublicKey};

use super::changes;
use crate::broker_options::BrokerOptions;
use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Examples:
  strongroom push dist --broker broker.internal:7441 --key keys/owner.key --address host.internal:7700
  strongroom push dist --keep-secrets --serial $RUN_NUMBER    # in a pipeline, which holds no secret
  strongroom push dist --keep-secrets --dry-run               # what would change, and who would be refused
  GITHUB_TOKEN=new strongroom push dist    # rotates it; STRONGROOM_BROKER and STRONGROOM_OWNER_KEY are set
  GITHUB_TOKEN=new strongroom push         # rotates it in the stack that `up` runs";

/// Give the broker a build's reference values and its secrets, and write the connection file for agents
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// What `build` wrote [default: .strongroom/build]
    #[arg(value_name = "DIR")]
    build: Option<PathBuf>,
    /// How long the builds of earlier pushes are still admitted, with the values that they had
    #[arg(long, value_name = "TIME", default_value = "10m")]
    overlap: humantime::Duration,
    /// Must be above that of every earlier push, as a pipeline's run number is [default: the next]
    #[arg(long, value_name = "N")]
    serial: Option<u64>,
    /// Give back what other pushes have removed since the manifest was last edited, and values that `secret set` replaced
    #[arg(long)]
    give_back: bool,
    /// Read no secret's source: the broker keeps the values that it has, or that `secret set` gave it
    #[arg(long)]
    keep_secrets: bool,
    /// Show what would change and which enclaves and workloads would be refused, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Where agents reach a launcher. May be repeated [default: as in the connection file, or 127.0.0.1:7700]
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    address: Vec<String>,
    /// The connection file to write [default: NAME.connection.json]
    #[arg(long, value_name = "FILE")]
    connection: Option<PathBuf>,
    /// Make agents accept only this very build. Later pushes move the pin to theirs
    #[arg(long)]
    pin: bool,
    /// Take an earlier push's pin out of the connection file
    #[arg(long, conflicts_with = "pin")]
    no_pin: bool,
    #[command(flatten)]
    broker: BrokerOptions,
}

fn host_and_port(text: &str) -> Result<String, &'static str> {
    let valid = text
        .rsplit_once(':')
        .is_some_and(|(host, port)| !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok());
    valid.then(|| text.into()).ok_or("expected HOST:PORT, such as host.internal:7700")
}

pub(crate) async fn run(args: Args, global: &Global) -> CommandResult {
    let project = Project::open(&global.manifest)?;
    let edited = project.manifest.path.metadata().and_then(|file| file.modified());
    let edited = edited.map_err(|error| files::unreadable(&project.manifest.path, error))?;
    if args.broker.is_local() && args.build.is_none() && !args.dry_run {
        // The build to push is that of `up`, which first takes in any edits.
        Running::visit(&project.state).await?;
    }
    let (manifest, target) = (&project.manifest, args.broker.target(global)?);
    let folder = args.build.clone().or(target.running_build.clone()).unwrap_or_else(|| project.state.join("build"));
    let only_workloads = args.build.is_none() && manifest.programs.is_empty() && !manifest.workloads.is_empty();
    let build = (!only_workloads).then(|| push::read_current_build(manifest, &folder)).transpose()?;
    let (build, deployment) = build.unzip();
    let reference = build.as_ref().map(|build| build.reference.clone());
    // The stack that `up` runs has no use for a connection file, unless one is asked for.
    let path =
        args.connection.clone().or((!args.broker.is_local())
            .then(|| manifest.path.with_file_name(format!("{}.connection.json", manifest.name))));
    let agents_keys =
        if args.broker.is_local() || manifest.broker.keys.is_empty() { &target.keys } else { &manifest.broker.keys };
    let connection = reference
        .as_ref()
        .zip(path)
        .map(|(built, path)| Ok::<_, Failure>((connection(&args, built, agents_keys, &path)?, path)));
    let connection = connection.transpose()?;

    let mut client = target.connect().await?;
    if deployment.as_ref().is_some_and(|deployment| !deployment.broker_keys.contains(&client.broker_key())) {
        let remedy = "list it under [broker] keys, and build again";
        let message =
            format!("this build's enclaves would not believe the broker's key {}; {remedy}", client.broker_key());
        return Err(Failure::refused(Check::BrokerKey, message));
    }
    if let Some(deployment) = deployment.filter(|_| !args.broker.is_local()) {
        push::check_broker_keys(manifest, &folder, &deployment)?;
    }
    // Taken before the secrets are read, so that a slow push cannot put old values over those of one that overtook it.
    let next = push::next_serial(&mut client, &manifest.name).await?;
    let serial = args.serial.unwrap_or(next);
    let prepared = match args.keep_secrets {
        true => push::prepare_keeping(manifest, build, push::workloads(manifest)).await?,
        false => push::prepare(manifest, build, push::workloads(manifest)).await?,
    };
    let values = if args.keep_secrets { secrets::Values::new() } else { secrets::of(&prepared) };
    if !only_workloads {
        secrets::refuse_in_build(manifest, &folder, &values)?;
    }
    let secrets = BTreeSet::from_iter(prepared.secrets.keys().chain(prepared.minted.keys()).cloned());
    let overlap_ms = args.overlap.as_millis().try_into().unwrap_or(u64::MAX);
    // The broker of `up` has had no pushes but this manifest's.
    let age = edited.elapsed().ok().filter(|_| !args.give_back && !args.broker.is_local()).unwrap_or_default();
    let manifest_age_ms = age.as_millis().try_into().unwrap_or(u64::MAX);
    let (give_back, dry_run) = (args.give_back, args.dry_run);
    let pushed = client.push(Push { serial, overlap_ms, manifest_age_ms, give_back, dry_run, ..prepared }).await?;
    if args.broker.is_local() && !dry_run {
        Running::tell_of_rotation(&project.state, values).await?;
    }

    let mut text = match dry_run {
        true => format!("would push `{}` with serial {serial}; nothing was changed\n", manifest.name),
        false => format!("pushed `{}` with serial {serial}\n", manifest.name),
    };
    if let Some(Reference { deployment_digest, mode, .. }) = &reference {
        text += &format!("deployment  {deployment_digest} ({mode} mode)\n");
    }
    for name in &secrets {
        text +=
            &format!("secret      {name}{}\n", if pushed.changed_secrets.contains(name) { " (new value)" } else { "" });
    }
    text.extend(manifest.workloads.keys().map(|name| format!("workload    {}/{name}\n", manifest.name)));
    text.extend(pushed.given_back.iter().map(|what| format!("gives back  {what}\n")));
    changes::warn(pushed.restored, &pushed.revoked, &pushed.behind);
    let connection = connection.filter(|_| !dry_run);
    let mut written = Ok(());
    if let Some((connection, path)) = &connection {
        written = files::replace(path, format!("{:#}\n", json!(connection)).as_bytes(), 0o644);
        let (path, addresses) = (path.display(), connection.addresses.join(", "));
        text.extend(written.is_ok().then(|| format!("connection  {path}, which sends agents to {addresses}\n")));
    }
    text += &changes::describe(&pushed.changes, pushed.uncompared);
    text.extend(pushed.forecast.as_ref().map(changes::describe_forecast));
    let digest = reference.map(|reference| reference.deployment_digest);
    let connection = connection.map(|(_, path)| path.display().to_string());
    let json = json!({
        "name": manifest.name, "serial": serial, "digest": digest, "secrets": secrets, "connection": connection,
        "dry_run": dry_run,
    });
    Ok(Outcome::text(text).with_json(json).with_json(pushed).with_failure(written.err()))
}

fn connection(args: &Args, built: &Reference, keys: &[PublicKey], path: &Path) -> Result<Connection, Failure> {
    let earlier = path.exists().then(|| files::read_versioned::<Connection>(path, Connection::VERSION)).transpose()?;
    let was_pinned = earlier.as_ref().is_some_and(|earlier| earlier.digest.is_some());
    let is_pinned = args.pin || (was_pinned && !args.no_pin);
    let addresses = match earlier {
        Some(earlier) if args.address.is_empty() => earlier.addresses,
        None if args.address.is_empty() => vec![super::launch::USUAL_ADDRESS.into()],
        _ => args.address.clone(),
    };
    let (name, mode, digest) = (built.name.clone(), built.mode, is_pinned.then_some(built.deployment_digest));
    Ok(Connection { version: Connection::VERSION, addresses, broker_keys: keys.into(), name, mode, digest })
}
