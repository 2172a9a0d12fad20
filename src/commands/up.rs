use serde_json::json;
use strongroom_emulator::Fault;
use strongroom_local::note;
use strongroom_project::project::Project;
use strongroom_project::signals;
use strongroom_project::stack::{Claim, Follower, Stack};
use strongroom_protocol::boot::Mode;
use strongroom_protocol::{Check, Failure};

use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Example:
  strongroom up &           # prints a line with `ready`
  strongroom call hello     # uses it, as do `mcp` and the owner's commands";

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
    let mut follower = Follower::start(project, args.mode).await?;
    let served = serve(&mut follower, &claim, global.json).await;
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
