use serde_json::json;
use strongroom_emulator::Fault;
use strongroom_image::Manifest;
use strongroom_protocol::boot::Mode;

use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Examples:
  strongroom faults --mode vm
  strongroom call hello --fault old-tcb    refused by `tcb_floor`, with exit code 3";

/// List the dishonest launches that `call --fault` can try, each with the check that must refuse it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// process, vm or hardware
    #[arg(long, default_value_t)]
    mode: Mode,
}

pub(crate) fn run(args: Args, global: &Global) -> CommandResult {
    // Outside a project, the list is the one for a new project.
    let is_named = global.manifest.as_os_str() != "strongroom.toml";
    let manifest = (is_named || global.manifest.exists()).then(|| Manifest::read(&global.manifest)).transpose()?;
    let machine = manifest.map(|manifest| manifest.machine).unwrap_or_default();
    let faults = Fault::applicable(args.mode, machine.platform, machine.tpm);

    let row = |name: &str, check: &str, description: &str| format!("{name:<23}{check:<19}{description}\n");
    let rows: String = faults
        .iter()
        .map(|fault| row(fault.name(), fault.check(machine.platform).name(), fault.description()))
        .collect();
    let text = if faults.is_empty() {
        format!("No fault applies to `{}` mode on `{}`.", args.mode, machine.platform)
    } else {
        row("FAULT", "CHECK", "WHAT HAPPENS") + &rows
    };
    let object = |fault: &Fault| json!({ "name": fault.name(), "check": fault.check(machine.platform), "description": fault.description() });
    Ok(Outcome::text(text).with_json(json!({ "faults": faults.iter().map(object).collect::<Vec<_>>() })))
}
