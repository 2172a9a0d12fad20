//! `strongroom exec`: attestation-gated secrets for any program in a confidential VM.

mod azure;
mod child;
mod given;
pub(crate) mod keeper;
mod lease;
mod memory;
mod notes;
mod program;
mod source;
mod vtpm;

use std::ffi::OsString;
use std::path::PathBuf;

use strongroom_client::lease::Keeper;
use strongroom_emulator::Fault;
use strongroom_protocol::SigningKey;

use self::given::{Given, Places};
use self::program::{Handling, Program};
use crate::cli::Global;
use crate::outcome::CommandResult;

const EXAMPLES: &str = "\
Examples:
  strongroom exec --secret HF_TOKEN=hf -- python3 train.py    # emulated, from ./strongroom.toml
  strongroom exec --config /etc/strongroom/trainer.toml --secret HF_TOKEN=hf -- python3 train.py
  strongroom exec --secret-path KEY_FILE=tls --on-rotation SIGHUP -- ./server

The exit code is the program's own. If the lease ends first, the program is stopped and the code is 3.";

/// Attest this confidential VM, and run a program with its secrets for as long as the lease holds
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    places: Places,
    #[command(flatten)]
    handling: Handling,
    /// Names the workload and its broker, and belongs in the VM's measured image. Without it, all is emulated
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Which of the manifest's [workloads] to emulate [default: the only one]
    #[arg(long, value_name = "NAME", conflicts_with = "config")]
    workload: Option<String>,
    /// Make emulated evidence go wrong in this way; see `faults`
    #[arg(long, value_name = "NAME")]
    fault: Option<Fault>,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub(crate) async fn run(args: Args, global: &Global) -> CommandResult {
    let mut command = child::command(&args.command)?;
    let source = match &args.config {
        Some(path) => source::configured(path, &command, args.fault).await?,
        None => source::emulated(global, args.workload.as_deref(), &mut command, args.fault).await?,
    };
    if source.is_in_a_vm() {
        args.places.check_in_memory()?;
    }
    let key = SigningKey::generate();
    let (workload, mut leases) = lease::hold(&source, args.places.secret_names());
    let mut keeping = std::pin::pin!(Keeper::new(&workload, &key, source.broker_keys.clone()).run());
    let first = tokio::select! {
        biased;
        first = leases.first() => first,
        never = &mut keeping => never,
    };
    let first = match first {
        Ok(lease) => lease,
        Err(failure) => return Err(source.explain(failure).await),
    };
    let given = Given::new(&args.places, first, &key, &source.name)?;
    let program = Program { command: &command, name: &args.command[0], handling: args.handling, json: global.json };
    let ended = tokio::select! {
        ended = program.run(given, &mut leases) => ended,
        never = keeping => never,
    };
    std::process::exit(ended?)
}
