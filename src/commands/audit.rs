use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;
use strongroom_broker::audit::{Omissions, Verifier};
use strongroom_client::owner::{Client, Ending, LostCalls, Unfinished};
use strongroom_local::{files, note};
use strongroom_protocol::checkpoint::Checkpoint;
use strongroom_protocol::{Check, Failure, FailureKind};

use crate::broker_options::{BrokerOptions, Target};
use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Examples:
  strongroom audit export --follow | vector          # JSON lines, as they happen
  strongroom audit checkpoint > monday.json          # keep it away from the broker
  strongroom audit verify --checkpoint monday.json
  strongroom audit verify log.jsonl --broker-key broker.pub    # offline";

const MAX_LINE_BYTES: u64 = 64 << 20;
const RECONNECT: Duration = Duration::from_secs(1);

/// Export and check the broker's audit log
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the log as JSON lines, and a signed checkpoint after them
    #[command(after_help = EXAMPLES)]
    Export {
        /// Start after this entry
        #[arg(long, value_name = "SEQUENCE", default_value_t = 0)]
        after: u64,
        /// Go on printing new entries, through restarts of the broker
        #[arg(long)]
        follow: bool,
        #[command(flatten)]
        broker: BrokerOptions,
    },
    /// Check that no entry was edited, removed or reordered, and name the calls that have no receipt
    #[command(after_help = EXAMPLES)]
    Verify {
        /// What `export` printed [default: the log on the broker]
        file: Option<PathBuf>,
        /// An earlier checkpoint, which the log must still hold. Only this finds a cut tail
        #[arg(long, value_name = "FILE")]
        checkpoint: Option<PathBuf>,
        #[command(flatten)]
        broker: BrokerOptions,
    },
    /// Print a signed checkpoint of the log's newest entry
    #[command(after_help = EXAMPLES)]
    Checkpoint {
        #[command(flatten)]
        broker: BrokerOptions,
    },
}

pub(crate) async fn run(args: Args, global: &Global) -> CommandResult {
    match args.action {
        Action::Export { after, follow, broker } => match export(&broker.target(global)?, after, follow).await {
            // The reader has all that it wants.
            Err(Stop::Sink(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(Outcome::streamed()),
            Err(Stop::Sink(error)) => {
                Err(Failure::unavailable(Check::Stdout, format!("cannot write the log: {error}")))
            }
            Err(Stop::Broker(failure)) => Err(failure),
            Ok(()) => Ok(Outcome::streamed()),
        },
        Action::Verify { file, checkpoint, broker } => {
            verify(file.as_deref(), checkpoint.as_deref(), &broker, global).await
        }
        Action::Checkpoint { broker } => {
            let checkpoint = broker.connect(global).await?.log(u64::MAX, false).await?.checkpoint;
            Ok(Outcome::text(checkpoint.to_line()).with_json(checkpoint))
        }
    }
}

enum Stop<E> {
    Broker(Failure),
    Sink(E),
}

/// Gives `sink` the entries after `after`, up to the one that is newest now, and then that one's checkpoint.
async fn catch_up<E>(
    client: &mut Client,
    after: &mut u64,
    wait: bool,
    mut sink: impl FnMut(&str) -> Result<(), E>,
) -> Result<(), Stop<E>> {
    let mut page = client.log(*after, wait).await.map_err(Stop::Broker)?;
    if wait && page.checkpoint.sequence == *after {
        return Ok(());
    }
    let end = page.checkpoint.clone();
    while page.entries.first().is_some_and(|(sequence, _)| *sequence <= end.sequence) {
        for (sequence, line) in page.entries.iter().take_while(|(sequence, _)| *sequence <= end.sequence) {
            sink(line).map_err(Stop::Sink)?;
            *after = *sequence;
        }
        if *after == end.sequence {
            break;
        }
        page = client.log(*after, false).await.map_err(Stop::Broker)?;
    }
    sink(&end.to_line()).map_err(Stop::Sink)
}

async fn export(target: &Target, mut after: u64, follow: bool) -> Result<(), Stop<io::Error>> {
    let mut client = target.connect().await.map_err(Stop::Broker)?;
    let (mut out, mut wait) = (BufWriter::new(io::stdout()), false);
    loop {
        let before = after;
        let caught_up = catch_up(&mut client, &mut after, wait, |line| writeln!(out, "{line}")).await;
        out.flush().map_err(Stop::Sink)?;
        match caught_up {
            Err(Stop::Broker(failure)) if follow && failure.kind == FailureKind::Unavailable => {
                note(format_args!("{failure}; trying again"));
                client = reconnect(target).await.map_err(Stop::Broker)?;
            }
            Ok(()) if follow && wait && after == before => tokio::time::sleep(RECONNECT).await,
            Ok(()) if follow => wait = true,
            other => return other,
        }
    }
}

async fn reconnect(target: &Target) -> Result<Client, Failure> {
    loop {
        tokio::time::sleep(RECONNECT).await;
        match target.connect().await {
            Err(failure) if failure.kind == FailureKind::Unavailable => {}
            other => return other,
        }
    }
}

async fn verify(file: Option<&Path>, saved: Option<&Path>, broker: &BrokerOptions, global: &Global) -> CommandResult {
    let saved = saved.map(|path| files::read_versioned::<Checkpoint>(path, Checkpoint::VERSION)).transpose()?;
    let held = saved.as_ref().map(|saved| saved.sequence);
    let mut verifier = Verifier::new(broker.broker_keys(global)?, saved)?;
    match file {
        Some(path) => each_line(path, |line| Ok(verifier.take(line)?))?,
        None => match catch_up(&mut broker.connect(global).await?, &mut 0, false, |line| verifier.take(line)).await {
            Err(Stop::Broker(failure)) => return Err(failure),
            Err(Stop::Sink(error)) => return Err(error.into()),
            Ok(()) => {}
        },
    }
    let (newest, Omissions { unfinished, unexamined_entries }) = verifier.finish()?;
    let tail = match held {
        Some(sequence) => format!("It agrees with the saved checkpoint of entry {sequence}."),
        None => "Only a saved checkpoint shows whether it once went further: give --checkpoint.".into(),
    };
    let mut text = format!(
        "The log is whole up to entry {}, which the broker signed at {}.\n{tail}\n",
        newest.sequence, newest.time
    );
    if !unfinished.is_empty() {
        text += "\nBut these enclaves did not hand in their whole record:\n";
        text.extend(unfinished.iter().map(|enclave| describe_unfinished(enclave) + "\n"));
    }
    if unexamined_entries > 0 {
        text +=
            &format!("{unexamined_entries} entries of further enclaves were not examined; verify the log in parts.");
    }
    Ok(Outcome::text(text).with_json(json!({
        "entries": newest.sequence, "checkpoint": newest,
        "unfinished": unfinished, "unexamined_entries": unexamined_entries,
    })))
}

pub(super) fn describe_unfinished(unfinished: &Unfinished) -> String {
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

/// Gives `take` the lines of an exported log, without blank space around them.
pub(super) fn each_line(path: &Path, mut take: impl FnMut(&str) -> Result<(), Failure>) -> Result<(), Failure> {
    let mut file = BufReader::new(File::open(path).map_err(|error| files::unreadable(path, error))?);
    let mut line = String::new();
    while file.by_ref().take(MAX_LINE_BYTES).read_line(&mut line).map_err(|error| files::unreadable(path, error))? > 0 {
        match line.trim_start_matches('\u{feff}').trim_ascii() {
            "" => {}
            entry => take(entry)?,
        }
        line.clear();
    }
    Ok(())
}
