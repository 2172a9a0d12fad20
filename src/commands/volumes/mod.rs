//! An owner's commands for lasting volumes.

mod export;

use serde_json::{Value, json};
use strongroom_client::owner::Client;
use strongroom_client::owner::volumes::{Listed, Request, Which};
use strongroom_project::project::Project;
use strongroom_project::stack::broker::LocalBroker;
use strongroom_project::stack::{self, Running};
use strongroom_protocol::Failure;
use strongroom_protocol::sealed::BlockId;
use strongroom_protocol::sealed::broker::Doubt;

use crate::broker_options::{self, BrokerOptions};
use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Examples:
  strongroom volumes list
  strongroom volumes export notes notes.tar --caller agent
  strongroom volumes delete notes --caller agent

Without --broker these are the volumes that `call`, `up` and `mcp` keep for this project.";

/// List, export and delete lasting volumes
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show each caller's copy of each lasting volume
    List(Target),
    /// Write a volume's committed files to a tar archive
    Export(export::Args),
    /// Destroy a volume's key, and free its storage. The next call starts with a new one
    Delete(Named),
    /// Go on from the version that the host has, after a restore of the broker's store or of the host's storage
    Accept(Accept),
    /// Give a volume to the key that has its caller's name now
    HandOver(Named),
}

#[derive(clap::Args)]
struct Target {
    /// Which deployment [default: the manifest's]
    #[arg(long, value_name = "NAME")]
    deployment: Option<String>,
    #[command(flatten)]
    broker: BrokerOptions,
}

#[derive(clap::Args)]
struct Named {
    volume: String,
    /// Whose copy; a person is TABLE/SUB [default: the only one]
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
struct Accept {
    #[arg(required_unless_present = "all")]
    volume: Option<String>,
    /// Whose copy [default: the only one]
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// This version [default: the host's newest, if it is no older than the broker's]
    #[arg(long, value_name = "NUMBER", value_parser = clap::value_parser!(u64).range(1..))]
    version: Option<u64>,
    /// Exactly the commit that has this `root` in the audit log
    #[arg(long, value_name = "ROOT", conflicts_with = "version", value_parser = root)]
    root: Option<BlockId>,
    /// Every volume that a restore of the broker's store has left in doubt
    #[arg(long, conflicts_with_all = ["volume", "caller", "version", "root"])]
    all: bool,
    #[command(flatten)]
    target: Target,
}

fn root(text: &str) -> Result<BlockId, &'static str> {
    BlockId::parse(text).filter(|block| block.is_root()).ok_or("expected the `root` of a `volume_committed` entry")
}

pub(crate) async fn run(Args { action }: Args, global: &Global) -> CommandResult {
    let (target, request) = match action {
        Action::Export(args) => return export::run(args, global).await,
        Action::List(target) => (target, Request::List),
        Action::Delete(Named { volume, caller, target }) => (target, Request::Delete(Which { volume, caller })),
        Action::HandOver(Named { volume, caller, target }) => (target, Request::HandOver(Which { volume, caller })),
        Action::Accept(Accept { volume: None, target, .. }) => (target, Request::AcceptAll),
        Action::Accept(Accept { volume: Some(volume), caller, version, root, target, .. }) => {
            (target, Request::Accept { which: Which { volume, caller }, version, root })
        }
    };
    let (deployment, volumes) = match target.idle_project(global)? {
        Some(project) => ask_own_broker(&project, target.deployment, request.clone()).await?,
        None => {
            let mut client = target.broker.connect(global).await?;
            let deployment = broker_options::one_deployment(target.deployment, global, &mut client).await?;
            ask(&mut client, deployment, request.clone()).await?
        }
    };
    let lines = Vec::from_iter(volumes.iter().map(|volume| describe(&request, volume)));
    let text = match request {
        Request::List if lines.is_empty() => format!("`{deployment}` has not used a lasting volume"),
        _ if lines.is_empty() => format!("no volume of `{deployment}` is in doubt"),
        _ => lines.join("\n"),
    };
    let volumes = Vec::from_iter(volumes.iter().map(to_json));
    Ok(Outcome::text(text).with_json(json!({ "deployment": deployment, "volumes": volumes })))
}

impl Target {
    /// The project, if it is the one that is meant and `up` is not running for it.
    fn idle_project(&self, global: &Global) -> Result<Option<Project>, Failure> {
        let project = self.broker.is_local().then(|| Project::open(&global.manifest)).transpose()?;
        let Some(project) = project else { return Ok(None) };
        Ok(Running::find(&project)?.is_none().then_some(project))
    }
}

async fn ask(client: &mut Client, deployment: String, request: Request) -> Result<(String, Vec<Listed>), Failure> {
    client.volumes(&deployment, request).await.map(|volumes| (deployment, volumes))
}

/// A broker alone needs no build and no secret.
async fn ask_own_broker(
    project: &Project,
    named: Option<String>,
    request: Request,
) -> Result<(String, Vec<Listed>), Failure> {
    let (broker, is_deletion) = (LocalBroker::start(project).await?, matches!(request, Request::Delete(_)));
    let deployment = named.unwrap_or_else(|| project.manifest.name.clone());
    let asked = ask(&mut broker.client().await?, deployment, request).await;
    broker.stop().await;
    let (deployment, mut volumes) = asked?;
    for volume in volumes.iter_mut().filter(|_| is_deletion) {
        stack::volumes::erase(project, &deployment, volume.id).await?;
        volume.is_stored = false;
    }
    Ok((deployment, volumes))
}

fn state(volume: &Listed) -> (&'static str, String) {
    match volume.doubt {
        Some(Doubt::Restored) => ("in_doubt", "IN DOUBT since the broker's store was restored: `accept` it".into()),
        _ if volume.has_new_key => ("new_key", "ITS CALLER HAS A NEW KEY OR ISSUER: `hand-over` or `delete` it".into()),
        Some(Doubt::TakeNewest) => ("accepted", "goes on from the host's newest version at its next call".into()),
        Some(Doubt::Take(version)) => ("accepted", format!("goes on from version {version} at its next call")),
        Some(Doubt::TakeRoot(root)) => ("accepted", format!("goes on from root {root} at its next call")),
        None => ("ready", String::new()),
    }
}

fn describe(request: &Request, listed: &Listed) -> String {
    let Listed { id, volume, caller, version, committed, .. } = listed;
    let name = format!("`{volume}` of caller `{caller}`");
    match request {
        Request::Delete(_) if listed.is_stored => {
            format!(
                "{name} is deleted; its key is gone, and its blocks go once an enclave of the deployment reaches them"
            )
        }
        Request::Delete(_) => format!("{name} is deleted"),
        Request::HandOver(_) => format!("{name} now belongs to whoever has that name at present"),
        Request::Accept { .. } | Request::AcceptAll => format!("{name}: {}", state(listed).1),
        Request::List | Request::Permit { .. } => {
            let committed = committed.as_ref().map(|time| format!(", committed {time}")).unwrap_or_default();
            format!("{name}  version {version}{committed}, stored as {id}\n  {}", state(listed).1).trim_end().into()
        }
    }
}

fn to_json(listed: &Listed) -> Value {
    let Listed { id, volume, caller, version, committed, enclave, is_stored, .. } = listed;
    json!({
        "volume": volume, "caller": caller, "id": id.to_string(), "version": version, "committed": committed,
        "enclave": enclave, "state": state(listed).0, "stored": is_stored,
    })
}
