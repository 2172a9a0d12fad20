//! The child process that validates. It holds no secret, and the kernel ends it when it passes a limit.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::error::Error;
use std::io::{self, Read, Write};
use std::sync::Arc;

use jsonschema::Validator;
use rustix::process::{DumpableBehavior, Resource, Rlimit, getrlimit, set_dumpable_behavior, setrlimit};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strongroom_protocol::wire;

use crate::json::check_no_key_repeats;

pub(crate) const ARGUMENT: &str = "__validator";
pub(super) const MAX_REPORT_BYTES: usize = 16 << 10;
const MAX_ERRORS_SHOWN: usize = 5;
const MAX_ERROR_BYTES: usize = 300;

/// The document follows in a frame of its own, so that it is in memory once.
#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    pub(super) schema: Arc<str>,
    /// The schema is then for its `structuredContent`.
    pub(super) is_mcp_result: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    Begun,
    /// The verdict follows, if the faults can be found.
    DoesNotFit,
    Verdict(Verdict),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Verdict {
    Fits,
    NotJson(String),
    Unfit(String),
}

pub(super) fn cpu_seconds(document_bytes: usize) -> u64 {
    3 + (document_bytes >> 20) as u64
}

/// Serves jobs from standard input until it closes. The argument after [`ARGUMENT`] is its memory, in bytes.
pub(crate) fn run() -> Result<(), Box<dyn Error>> {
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
