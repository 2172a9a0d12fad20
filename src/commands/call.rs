use std::io::Read;

use serde_json::json;
use strongroom_client::Answer;
use strongroom_image::Manifest;
use strongroom_local::{note, visible_line};
use strongroom_project::project::Project;
use strongroom_protocol::boot::Mode;
use strongroom_protocol::call::MAX_INPUT_BYTES;
use strongroom_protocol::deployment::file_tools;
use strongroom_protocol::listing::may_be_made_to_fit;
use strongroom_protocol::{Check, Failure};

use super::explain::grants;
use crate::cli::Global;
use crate::destination;
use crate::outcome::{CommandResult, Outcome};
use crate::output::{self, KeyOrder};

const EXAMPLES: &str = "\
Examples:
  strongroom call hello --input '{\"name\": \"Ada\"}'
  strongroom call hello --json                       # with the mode and the signed receipt
  strongroom call hello --fault debug                # see a tampered enclave refused
  strongroom call hello --connect acme.connection.json --key keys/agent.key
  strongroom call hello --connect acme.connection.json --id-token me.jwt --reference dist/reference.json";

/// Make one call, on an emulated stack that is started for it unless `up` is running
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The tool's name
    tool: String,
    /// The tool's arguments as JSON, or - to read them from standard input
    #[arg(long, value_name = "JSON", default_value = "{}", allow_hyphen_values = true)]
    input: String,
    #[command(flatten)]
    destination: destination::Options,
}

pub(crate) async fn run(args: Args, global: &Global) -> CommandResult {
    let input = read_input(args.input)?;
    let project = args.destination.project(global)?;
    project.iter().try_for_each(|project| check_known(project, &args.tool))?;
    let destination = args.destination.reach(project.as_ref()).await?;
    let fleet = destination.fleet();
    let called = fleet.call(&args.tool, input, None).await.map(|answer| (answer, fleet.mode()));
    drop(fleet);
    let notes = destination.notes();
    let lost = destination.close().await.err();
    // A gap in the record comes first, but the call's own failure is still shown.
    let own = called.as_ref().map_or_else(Some, |(answer, _)| answer.result.failure.as_ref());
    if let Some(own) = own.filter(|_| lost.is_some()) {
        note(format_args!("error [{}]: {}", own.check, own.message));
    }
    let (answer, mode) = called.map_err(|own| lost.clone().unwrap_or(own))?;
    destination::note_emulation(mode, notes);
    let denials = answer.result.denials.clone();
    let mut outcome = present(answer, mode);
    // With --connect, the manifest is at hand only for the deployment's owner.
    let at_hand = || Manifest::read(&global.manifest).ok();
    if !denials.is_empty()
        && let Some(manifest) = project.map(|project| project.manifest).or_else(at_hand)
        && let Some(lines) = grants::lines_for(&manifest, &args.tool, &denials)
    {
        let path = manifest.path.display();
        note(format_args!("if the tool should be allowed that, set these keys in {path}:\n\n{lines}"));
        outcome = outcome.with_json(json!({ "grant": lines }));
    }
    Ok(if lost.is_some() { outcome.with_failure(lost) } else { outcome })
}

fn read_input(argument: String) -> Result<String, Failure> {
    let mut input = argument;
    if input == "-" {
        input.clear();
        let read = std::io::stdin().take(MAX_INPUT_BYTES as u64 + 1).read_to_string(&mut input);
        read.map_err(|error| Failure::usage(Check::Input, format!("cannot read the input: {error}")))?;
    }
    if input.len() > MAX_INPUT_BYTES {
        return Err(Failure::usage(
            Check::Input,
            format!("the input is larger than the limit of {MAX_INPUT_BYTES} bytes"),
        ));
    }
    if input.starts_with('\u{feff}') {
        input.remove(0);
    }
    match serde_json::from_str::<serde::de::IgnoredAny>(&input) {
        Ok(_) => Ok(input),
        Err(error) => Err(Failure::usage(
            Check::Input,
            format!("--input is not JSON: {error}; write it as '{{\"name\": \"value\"}}'"),
        )),
    }
}

/// Catches a misspelt name before anything starts. A server's tools are known only once it is locked.
fn check_known(project: &Project, tool: &str) -> Result<(), Failure> {
    let programs = &project.manifest.programs;
    let program = tool.split_once("__").map_or(tool, |(server, _)| server);
    let is_for_files = program == file_tools::PROGRAM && !project.manifest.volumes.is_empty();
    if programs.get(program).is_some_and(|program| program.runs.agent().is_some()) {
        let message = format!("`{program}` is an agent, which takes HTTP requests; use `strongroom proxy {program}`");
        return Err(Failure::usage(Check::Tool, message));
    }
    if programs.contains_key(program) || is_for_files || may_be_made_to_fit(tool) {
        return Ok(());
    }
    Err(Failure::usage(Check::Tool, strongroom_image::unknown_name("tool", program, programs.keys())))
}

fn present(answer: Answer, mode: Mode) -> Outcome {
    let receipt = answer.receipt();
    let result = answer.result;
    if !result.diagnostics.is_empty() {
        note(String::from_utf8_lossy(&result.diagnostics).trim_end());
    }
    for denial in &result.denials {
        // A line break in a name that the tool asked for must not begin a line that looks like ours.
        note(visible_line(format!("denied [{}] {}: {}", denial.check, denial.subject, denial.message).as_bytes()));
    }
    output::describe_masked(&result.masked).for_each(note);
    let (printed, from_server) = output::for_terminal(&result.output, result.format);
    let mut json = json!({
        "output": String::from_utf8_lossy(&printed),
        "result": from_server,
        "mode": mode,
        "denials": result.denials,
        "masked": result.masked,
        "receipt": receipt,
    });
    if !json["result"].is_null() {
        json["key_order"] = json!(KeyOrder::of(&result.output));
    }
    if !output::survives_saving(&json["result"]) || output::from_call(&json).as_deref() != Some(&result.output) {
        json["output_base64"] = json!(result.output);
    }
    Outcome::bytes(printed).with_json(json).with_failure(result.failure)
}
