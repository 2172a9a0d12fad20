//! Checks documents against JSON Schemas, in a process that holds no secret. The kernel ends it when it passes a limit.
//!
//! This crate is internal to Strongroom. Its API may change in any release.

mod keys;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::error::Error;
use std::io::{self, Read, Write};
use std::process::ExitCode;
use std::sync::Arc;

use jsonschema::Validator;
use rustix::process::{DumpableBehavior, Resource, Rlimit, getrlimit, set_dumpable_behavior, setrlimit};
use rustix::time::{ClockId, clock_gettime};
use serde_json::Value;
use strongroom_protocol::validation::{ARGUMENT, Job, Report, Verdict, cpu_seconds};
use strongroom_protocol::wire;

use keys::check_no_key_repeats;

const MAX_ERRORS_SHOWN: usize = 5;
const MAX_ERROR_BYTES: usize = 300;

/// If this process was started as a validator, serves jobs until standard input closes and returns the exit code.
pub fn run_if_asked() -> Option<ExitCode> {
    let is_asked = std::env::args_os().nth(1)? == ARGUMENT;
    is_asked.then(|| if run().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn run() -> Result<(), Box<dyn Error>> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    limit(Resource::Data, std::env::args().nth(2).unwrap_or_default().parse()?)?;
    let mut validators: HashMap<Arc<str>, Validator> = HashMap::new();
    loop {
        let job: Job = wire::decode(&read_frame()?)?;
        let document = read_frame()?;
        let validator = match validators.entry(job.schema) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                allow_cpu_time(u32::MAX.into())?;
                let validator = jsonschema::validator_for(&serde_json::from_str(new.key())?)?;
                new.insert(validator)
            }
        };
        allow_cpu_time(cpu_seconds(document.len()))?;
        report(&Report::Begun)?;
        let verdict = match check_no_key_repeats(&document).and_then(|()| serde_json::from_slice::<Value>(&document)) {
            Ok(value) => judge(validator, if job.is_mcp_result { &value["structuredContent"] } else { &value })?,
            Err(error) => Verdict::NotJson(error.to_string()),
        };
        report(&Report::Verdict(verdict))?;
    }
}

fn limit(resource: Resource, to: u64) -> rustix::io::Result<()> {
    let maximum = getrlimit(resource).maximum;
    setrlimit(resource, Rlimit { current: Some(maximum.map_or(to, |maximum| maximum.min(to))), maximum })
}

fn allow_cpu_time(seconds: u64) -> rustix::io::Result<()> {
    let used = clock_gettime(ClockId::ProcessCPUTime);
    limit(Resource::Cpu, used.tv_sec as u64 + u64::from(used.tv_nsec > 500_000_000) + seconds)
}

fn read_frame() -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    io::stdin().read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    io::stdin().read_exact(&mut frame).map(|()| frame)
}

fn report(report: &Report) -> io::Result<()> {
    let frame = wire::encode(report);
    io::stdout().write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat())?;
    io::stdout().flush()
}

/// Points at each field, and quotes no value.
fn judge(validator: &Validator, value: &Value) -> io::Result<Verdict> {
    if validator.is_valid(value) {
        return Ok(Verdict::Fits);
    }
    report(&Report::DoesNotFit)?;
    let describe = |error: jsonschema::ValidationError<'_>| {
        let at = error.instance_path().to_string();
        let mut text = format!("at {}: {}", if at.is_empty() { "the top level" } else { &at }, error.masked());
        text.truncate(text.floor_char_boundary(MAX_ERROR_BYTES));
        text
    };
    Ok(Verdict::Unfit(Vec::from_iter(validator.iter_errors(value).take(MAX_ERRORS_SHOWN).map(describe)).join("; ")))
}
