use std::collections::BTreeMap;

use serde_json::json;
use strongroom_image::Manifest;
use strongroom_local::note;
use strongroom_project::sandboxes::OwnersSandboxes;
use strongroom_protocol::Failure;

use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Examples:
  strongroom lock             pin what is new, and ask each server for its tools again
  strongroom lock --update    also move every package to its newest version

Review the changes to strongroom.lock, and commit it beside the manifest.";

/// Pin packages, images and servers' tools in strongroom.lock
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Resolve every package again, in place of keeping its pin
    #[arg(long)]
    update: bool,
}

pub(crate) fn run(args: Args, global: &Global) -> CommandResult {
    let locked = strongroom_image::build::lock(&Manifest::read(&global.manifest)?, &OwnersSandboxes, args.update)?;
    if let Some(reason) = &locked.process_only {
        note(format_args!("note: the lock covers process mode only: {reason}"));
    }
    let path = locked.path.display().to_string();
    let lines: String = locked.changes.iter().map(|line| format!("{line}\n")).collect();
    let modes: &[&str] = if locked.process_only.is_some() { &["process"] } else { &["process", "vm", "hardware"] };
    let state = if locked.left_out.is_empty() { "is up to date" } else { "pins the rest" };
    let json = json!({ "file": path, "changes": locked.changes, "modes": modes, "left_out": locked.left_out });
    Ok(Outcome::text(format!("{lines}{path} {state}")).with_json(json).with_failure(as_one(&locked.left_out)))
}

/// The first server's check, and every server's message.
fn as_one(left_out: &BTreeMap<String, Failure>) -> Option<Failure> {
    let lines = left_out.iter().map(|(name, failure)| format!("server `{name}` is not pinned: {failure}"));
    Some(Failure { message: Vec::from_iter(lines).join("\n"), ..left_out.values().next()?.clone() })
}
