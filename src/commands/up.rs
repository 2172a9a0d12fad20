use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use serde_json::json;
use strongroom_client::owner::Client;
use strongroom_emulator::Fault;
use strongroom_local::{note, visible_line};
use strongroom_project::project::{Project, Role};
use strongroom_project::signals;
use strongroom_project::stack::{Claim, Follower, Stack};
use strongroom_protocol::boot::Mode;
use strongroom_protocol::owner::Approval;
use strongroom_protocol::{Check, Failure, PublicKey, SigningKey};

use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Example:
  strongroom up &           # prints a line with `ready`
  strongroom call hello     # uses it, as do `mcp` and the owner's commands";

const RECONNECT_PAUSE: Duration = Duration::from_secs(1);
const SHOWN_CHARACTERS: usize = 200;

/// Keep an emulated stack running for this project, in step with its files
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// How to emulate: process or vm
    #[arg(long, default_value_t)]
    mode: Mode,
    /// Spoil one thing, to see the stack refused; `strongroom faults` lists them
    #[arg(long, value_name = "NAME")]
    fault: Option<Fault>,
}

pub(crate) async fn run(args: Args, global: &Global) -> CommandResult {
    let project = Project::open(&global.manifest)?;
    if let Some(fault) = args.fault {
        Stack::start(&project, args.mode, Some(fault)).await?.stop().await?;
        let message = format!("[policy] admits an enclave with fault `{fault}`, and `up` keeps none such running");
        return Err(Failure::usage(Check::Usage, message));
    }
    let claim = Claim::take(&project).await?;
    let (owner, broker_key) = (project.local_key(Role::Owner)?, project.local_key(Role::Broker)?.public());
    let mut follower = Follower::start(project, args.mode).await?;
    let (address, name) = (follower.stack.broker().owner_address().to_string(), follower.stack.connection.name.clone());
    let announcing = tokio::spawn(announce_approvals(address, owner, broker_key, name));
    let served = serve(&mut follower, &claim, global.json).await;
    announcing.abort();
    drop(claim);
    let stopped = follower.stop().await;
    served.and(stopped).map(|()| Outcome::streamed())
}

async fn serve(follower: &mut Follower, claim: &Claim, json: bool) -> Result<(), Failure> {
    let stop = signals::stop_requested()?;
    let (file, stack) = (follower.publish(claim)?, &follower.stack);
    stack.notes().iter().for_each(|text| note(format_args!("note: {text}")));
    let (name, mode, address) = (&stack.connection.name, stack.connection.mode, stack.connection.addresses.concat());
    Outcome::text(format!("ready: `{name}` ({mode} mode, emulated) on {address}"))
        .with_json(json!({ "status": "ready", "address": address, "mode": mode, "connection_file": file.display().to_string() }))
        .print(json);
    stop.run_until_cancelled(follower.serve(claim)).await.unwrap_or(Ok(()))
}

/// Prints one line for each request that begins to wait.
async fn announce_approvals(address: String, owner: SigningKey, broker_key: PublicKey, deployment: String) {
    let mut announced = BTreeSet::new();
    loop {
        if let Ok(mut client) = Client::connect(&address, &owner, vec![broker_key]).await {
            let _ = announce_while_connected(&mut client, &deployment, &mut announced).await;
        }
        tokio::time::sleep(RECONNECT_PAUSE).await;
    }
}

async fn announce_while_connected(
    client: &mut Client,
    deployment: &str,
    announced: &mut BTreeSet<String>,
) -> Result<Infallible, Failure> {
    let mut seen = None;
    loop {
        seen = Some(client.watch(seen).await?.mark);
        let (waiting, earlier) = (client.status(deployment).await?.approvals, std::mem::take(announced));
        for approval in &waiting {
            let id = approval.id();
            if !earlier.contains(&id) {
                note(announcement(approval));
            }
            announced.insert(id);
        }
    }
}

/// The tool's own text comes last, where it cannot pass for ours.
fn announcement(approval: &Approval) -> String {
    let (id, request) = (approval.id(), &approval.request);
    let url = request.url.split('?').next().unwrap_or_default();
    let text = format!("caller `{}`, tool `{}`, {} {url}", request.caller, request.tool, request.method);
    let mut shown = visible_line(text.as_bytes());
    if let Some((end, _)) = shown.char_indices().nth(SHOWN_CHARACTERS) {
        shown.replace_range(end.., "…");
    }
    format!("a request waits: read it with `strongroom status`, then `strongroom approve {id}` (or `deny`): {shown}")
}
