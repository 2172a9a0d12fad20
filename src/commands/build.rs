use std::path::PathBuf;

use serde_json::json;
use strongroom_project::project::{BuildOptions, Project};
use strongroom_protocol::boot::{Mode, Platform, files};

use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Examples:
  strongroom build --mode vm
  strongroom build --mode hardware --locked --out dist    # then `push`, and `launch dist` on the host";

/// Build the deployment, its guest image and its reference values
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Where it will run: process, vm or hardware
    #[arg(long, default_value_t)]
    mode: Mode,
    /// The folder to write [default: .strongroom/build]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Fail if strongroom.lock would have to change
    #[arg(long)]
    locked: bool,
}

pub(crate) fn run(args: Args, global: &Global) -> CommandResult {
    let project = Project::open(&global.manifest)?;
    let out = args.out.unwrap_or_else(|| project.state.join("build"));
    let reference = project.build(args.mode, &out, BuildOptions { local_stack: false, locked: args.locked })?;
    let emulated = if args.mode.is_emulated() { " (emulated)" } else { "" };
    let mut text = format!("built `{}` for {} mode{emulated} in {}\n", reference.name, args.mode, out.display());
    text += &format!("deployment     {}\n", reference.deployment_digest);
    if let Some(digest) = &reference.launch_digest {
        text += &format!("launch digest  {digest}\n");
    }
    if reference.platform == Platform::Azure && args.mode != Mode::Process {
        text += &format!("disk           {}\n", out.join(files::DISK).display());
    }
    Ok(Outcome::text(text).with_json(&reference).with_json(json!({ "out": out.display().to_string() })))
}
