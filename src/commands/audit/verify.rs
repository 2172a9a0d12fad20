//! `audit verify`.

use std::path::{Path, PathBuf};

use serde_json::json;
use strongroom_broker::audit::{Omissions, Verifier};
use strongroom_client::owner::{Ending, LostCalls, Unfinished};
use strongroom_local::files::read_versioned;
use strongroom_protocol::checkpoint::Checkpoint;
use strongroom_protocol::{Check, Failure};

use super::excerpt::{self, Comparison};
use super::files;
use super::joint::Joint;
use super::live::Cursor;
use crate::broker_options::BrokerOptions;
use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

#[derive(clap::Args)]
pub(super) struct Args {
    /// What `export` printed [default: the log on the broker]
    file: Option<PathBuf>,
    /// An earlier checkpoint, which the log must still hold. Only this finds a cut tail
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// An archive, or a folder of them, that comes before the log. May be repeated, oldest first
    #[arg(long, value_name = "PATH")]
    archives: Vec<PathBuf>,
    /// The archives up to this entry were thrown away on purpose
    #[arg(long, value_name = "SEQUENCE", default_value_t = 0, requires = "archives")]
    after: u64,
    /// Check what `export` printed for a question. With a log, also check that the log gives the same answer
    #[arg(long, value_name = "FILE")]
    excerpt: Option<PathBuf>,
    #[command(flatten)]
    broker: BrokerOptions,
}

pub(super) async fn run(args: Args, global: &Global) -> CommandResult {
    let keys = args.broker.broker_keys(global)?;
    let excerpt = args.excerpt.as_deref().map(|path| excerpt::check(path, &keys)).transpose()?;
    let mut text = excerpt.as_ref().map(excerpt::describe).unwrap_or_default();
    if excerpt.is_some() && args.file.is_none() && args.archives.is_empty() && args.checkpoint.is_none() {
        text += "NOT checked: that the chain holds these entries, and no others that match. Give the whole log too.";
        return Ok(Outcome::text(text).with_json(json!({ "excerpt": excerpt, "compared": false })));
    }
    let saved = args.checkpoint.as_deref().map(|path| read_versioned::<Checkpoint>(path, Checkpoint::VERSION));
    let saved = saved.transpose()?;
    let held = saved.as_ref().map(|saved| saved.sequence);
    let mut verifier = Verifier::new(keys, saved)?;
    let mut comparison = excerpt.as_ref().map(|excerpt| Comparison::new(&excerpt.answer));
    let compare = |sequence, line: &str| comparison.iter_mut().for_each(|it| it.take(sequence, line));
    let read = read(&args, held, global, &mut verifier, compare).await;

    let start = verifier.start();
    let compared = comparison.map(|comparison| comparison.finish(&verifier));
    let finished = read.and_then(|archives| Ok((archives, verifier.finish()?)));
    let (archives, (newest, Omissions { unfinished, unexamined_entries })) =
        finished.map_err(|failure| args.file.as_deref().and_then(refusal_as_excerpt).unwrap_or(failure))?;
    if compared.transpose()?.is_some() {
        text += "The log holds exactly these, and no others that match.\n\n";
    }
    let from = if start == 0 { String::new() } else { format!(" from entry {}", start + 1) };
    text += &format!(
        "The log is whole{from} up to entry {}, which the broker signed at {}.\n",
        newest.sequence, newest.time
    );
    if archives > 0 {
        text += &format!("Archives that are part of it, and unchanged: {archives}.\n");
    }
    if start > 0 && held != Some(start) {
        let remedy = if archives == 0 { ": give --archives" } else { "" };
        text += &format!("Entries up to {start} are archived, and they and their calls were NOT checked{remedy}.\n");
    }
    text += &match held {
        Some(sequence) => format!("It agrees with the saved checkpoint of entry {sequence}.\n"),
        None => "Only a saved checkpoint shows whether it once went further: give --checkpoint.\n".into(),
    };
    if !unfinished.is_empty() {
        text += "\nBut these enclaves did not hand in their whole record:\n";
        text.extend(unfinished.iter().map(|enclave| describe_unfinished(enclave) + "\n"));
    }
    if unexamined_entries > 0 {
        text +=
            &format!("{unexamined_entries} entries of further enclaves were not examined; verify the log in parts.");
    }
    let outcome = Outcome::text(text).with_json(json!({
        "entries": newest.sequence, "first": start + 1, "archives": archives, "checkpoint": newest,
        "unfinished": unfinished, "unexamined_entries": unexamined_entries,
    }));
    Ok(outcome.with_json(excerpt.map_or(json!({}), |excerpt| json!({ "excerpt": excerpt, "compared": true }))))
}

/// An excerpt never passes for a whole log, or one could be slipped to a script that expects the other.
fn refusal_as_excerpt(path: &Path) -> Option<Failure> {
    let message = format!("{} is an excerpt, and not a whole log; check it with --excerpt", path.display());
    excerpt::is_one(path).then(|| Failure::refused(Check::LogExcerpt, message))
}

/// Has `verifier` take the archives and then the log, and says how many archives there were. `held` is the entry that
/// the saved checkpoint signs.
async fn read(
    args: &Args,
    held: Option<u64>,
    global: &Global,
    verifier: &mut Verifier,
    mut each: impl FnMut(u64, &str),
) -> Result<usize, Failure> {
    let mut archives = Vec::new();
    for path in files::expand(&args.archives)? {
        let range = files::follow_archive(&path, verifier, |sequence, line| {
            each(sequence, line);
            Ok::<_, Failure>(())
        })?;
        archives.push((path, range));
    }
    let (mut cursor, mut joint) = (Cursor::new(verifier.end().0, false), Joint::after(verifier)?);
    let take = |line: &str| {
        if joint.take(verifier, line)? {
            each(verifier.end().0, line);
        }
        Ok::<_, Failure>(())
    };
    match &args.file {
        Some(path) => files::each_line(path, take)?,
        None => cursor.catch_up(&mut args.broker.connect(global).await?, false, take).await?,
    }
    joint.finish()?;
    let start = verifier.start();
    if !args.archives.is_empty() && start > args.after && held != Some(start) {
        let remedy = format!("give them too, or --after {start} if they were thrown away on purpose");
        let message = format!("the archives of entries {} to {start} are missing; {remedy}", args.after + 1);
        return Err(Failure::refused(Check::Archive, message));
    }
    // The log does not tell of a file if archiving was killed at its last step, or the store was restored.
    for (path, range) in &archives {
        if let Some(logged) = verifier.archives().iter().find(|logged| (logged.first, logged.last) == *range)
            && files::digest_of(path)? != logged.file_digest
        {
            return Err(files::damaged(path, "its SHA-256 is not the one that the log gives it"));
        }
    }
    Ok(archives.len())
}

pub(crate) fn describe_unfinished(unfinished: &Unfinished) -> String {
    let Unfinished { enclave, deployment, ending, lease_end, calls_without_receipt } = unfinished;
    let ending = match ending {
        Ending::CutOff => format!("is cut off, and has ended uncleanly unless it returns; lease until {lease_end}"),
        Ending::Unclean => format!("ended uncleanly; its lease ran out at {lease_end}"),
        Ending::Finished => "finished, but the log lacks receipts".into(),
    };
    let calls = calls_without_receipt.iter().map(|LostCalls { call, last_call, caller, tool, writes }| {
        match (caller, tool, writes) {
            (Some(caller), Some(tool), Some(writes)) => {
                format!("\n  call {call} has no receipt: tool `{tool}`, caller `{caller}`, writes recorded: {writes}")
            }
            _ if call == last_call => format!("\n  call {call} has no receipt"),
            _ => format!("\n  calls {call} to {last_call} have no receipt"),
        }
    });
    format!("{enclave}  of `{deployment}` {ending}{}", String::from_iter(calls))
}
