//! `audit export`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::time::Duration;

use strongroom_broker::audit::{Matcher, Verifier, as_asked};
use strongroom_client::owner::Client;
use strongroom_client::owner::log::{Archived, Excerpt, Filter, Outcome as CallOutcome};
use strongroom_local::{note, visible_json};
use strongroom_protocol::{Check, Failure, FailureKind};

use super::live::Cursor;
use super::{files, time};
use crate::broker_options::{BrokerOptions, Target};
use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

const RECONNECT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(super) struct Args {
    /// Start after this entry
    #[arg(long, value_name = "SEQUENCE", default_value_t = 0)]
    after: u64,
    /// Go on printing new entries, through restarts of the broker
    #[arg(long, conflicts_with_all = ["until", "on", "archives"])]
    follow: bool,
    /// Read this archive, or this folder of them, and not the broker. May be repeated
    #[arg(long, value_name = "PATH")]
    archives: Vec<PathBuf>,
    #[command(flatten)]
    question: Question,
    #[command(flatten)]
    broker: BrokerOptions,
}

#[derive(clap::Args)]
#[command(
    next_help_heading = "The question (an entry must fit every flag, and any one value of a flag that is repeated)"
)]
struct Question {
    /// From this time on: 2027-01-05, '2027-01-05 14:30' (UTC), yesterday, tuesday, or 36h for that long ago
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    since: Option<u64>,
    /// Before this time. A day stands for its start
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    until: Option<u64>,
    /// On this day, in UTC
    #[arg(long, value_name = "DAY", value_parser = time::day, conflicts_with_all = ["since", "until"])]
    on: Option<u64>,
    /// Of this deployment [default: all that you may audit]
    #[arg(long, value_name = "NAME")]
    deployment: Vec<String>,
    /// That name this caller, or this person as TABLE/SUB
    #[arg(long, value_name = "NAME")]
    caller: Vec<String>,
    /// That name this secret: its uses, releases, changes and revocations
    #[arg(long, value_name = "NAME")]
    secret: Vec<String>,
    /// That name this tool
    #[arg(long, value_name = "NAME")]
    tool: Vec<String>,
    /// That name this enclave
    #[arg(long, value_name = "ID")]
    enclave: Vec<String>,
    /// Of this kind, such as receipt or write
    #[arg(long, value_name = "KIND")]
    kind: Vec<String>,
    /// Only the receipts of calls that failed
    #[arg(long)]
    failed: bool,
    /// That hold this text, in any case. No index helps with it
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
}

impl Question {
    fn into_filter(self) -> Result<Filter, Failure> {
        let (since_ms, until_ms) =
            self.on.map_or((self.since, self.until), |day| (Some(day), Some(day + time::DAY_MS)));
        if since_ms.zip(until_ms).is_some_and(|(since, until)| until <= since) {
            return Err(Failure::usage(Check::Usage, "--until must be later than --since; for one day, give --on DAY"));
        }
        Ok(Filter {
            since_ms,
            until_ms,
            deployments: self.deployment.into_iter().collect(),
            callers: self.caller.into_iter().collect(),
            secrets: self.secret.into_iter().collect(),
            tools: self.tool.into_iter().collect(),
            enclaves: self.enclave.into_iter().collect(),
            kinds: self.kind.into_iter().collect(),
            outcome: self.failed.then_some(CallOutcome::Failed),
            text: self.search,
            ..Filter::default()
        })
    }
}

enum Stop {
    Failed(Failure),
    Stdout(io::Error),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

fn print(out: &mut impl Write, line: &str) -> Result<(), Stop> {
    writeln!(out, "{line}").map_err(Stop::Stdout)
}

pub(super) async fn run(args: Args, global: &Global) -> CommandResult {
    let Args { after, follow, archives, question, broker } = args;
    let (filter, mut out) = (question.into_filter()?, BufWriter::with_capacity(1 << 16, io::stdout()));
    let exported = match archives.is_empty() {
        true => from_broker(&broker.target(global)?, filter, after, follow, &mut out).await,
        false => from_archives(&archives, &as_asked(filter)?, after, &mut out),
    };
    match exported.and(out.flush().map_err(Stop::Stdout)) {
        // The reader has all that it wants.
        Err(Stop::Stdout(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(Outcome::streamed()),
        Err(Stop::Stdout(error)) => Err(Failure::unavailable(Check::Stdout, format!("cannot write the log: {error}"))),
        Err(Stop::Failed(failure)) => Err(failure),
        Ok(()) => Ok(Outcome::streamed()),
    }
}

fn from_archives(paths: &[PathBuf], filter: &Filter, after: u64, out: &mut impl Write) -> Result<(), Stop> {
    let (matcher, paths) = (Matcher::new(filter), files::expand(paths)?);
    if paths.is_empty() {
        return Err(Failure::usage(Check::Archive, "there is no archive in that folder; check --archives").into());
    }
    // An archive has no checkpoint, so this needs no key. It finds a gap or a change within the files.
    let mut verifier = Verifier::new(Vec::new(), None).map_err(Failure::from)?;
    for path in paths {
        let take =
            |sequence, line: &str| if sequence > after && matcher.matches(line) { print(out, line) } else { Ok(()) };
        files::follow_archive(&path, &mut verifier, take)?;
    }
    let (first, (last, _)) = (verifier.start() + 1, verifier.end());
    note(format_args!(
        "Searched entries {first} to {last}. `audit verify --archives` checks that they are your broker's."
    ));
    Ok(())
}

/// How far an export has come, so that it can go on over a new connection.
enum Progress {
    Whole(Cursor),
    Excerpt { filter: Box<Filter>, after: u64, so_far: Option<Box<Excerpt>>, signed_entries: Option<u64> },
}

async fn from_broker(
    target: &Target,
    filter: Filter,
    after: u64,
    follow: bool,
    out: &mut impl Write,
) -> Result<(), Stop> {
    let mut client = target.connect().await?;
    let mut progress = match filter == Filter::default() && may_read_all(&mut client).await? {
        true => Progress::Whole(Cursor::new(after, follow)),
        false => Progress::Excerpt { filter: Box::new(filter), after, so_far: None, signed_entries: None },
    };
    if let Progress::Whole(Cursor { after: 0, .. }) = progress
        && let Some(archive) = client.archives().await?.pop()
    {
        note_archived(&Archived { last: archive.last, latest: archive.latest });
    }
    let mut wait = false;
    loop {
        let before = progress.position();
        let caught_up = progress.catch_up(&mut client, wait, out).await;
        out.flush().map_err(Stop::Stdout)?;
        match caught_up {
            Err(Stop::Failed(failure)) if follow && failure.kind == FailureKind::Unavailable => {
                note(format_args!("{failure}; trying again"));
                // The broker may be back with a shorter log, and waiting for that to grow would only put off the news.
                (client, wait) = (reconnect(target).await?, false);
            }
            Ok(()) if follow && wait && progress.position() == before => tokio::time::sleep(RECONNECT).await,
            Ok(()) if follow => wait = true,
            other => return other,
        }
    }
}

/// An owner who may audit only some deployments gets an excerpt, even with no question.
async fn may_read_all(client: &mut Client) -> Result<bool, Failure> {
    let nothing = Filter { until_ms: Some(0), ..Filter::default() };
    Ok(client.excerpt(nothing, 0, None, false).await?.excerpt.answer.filter.deployments.is_empty())
}

fn note_archived(Archived { last, latest }: &Archived) {
    let remedy = "ask the files with `audit export --archives`";
    note(format_args!("Entries up to {last}, of {latest}, are archived and left out; {remedy}."));
}

impl Progress {
    fn position(&self) -> u64 {
        match self {
            Self::Excerpt { so_far: Some(so_far), .. } => so_far.answer.through,
            Self::Excerpt { after, .. } | Self::Whole(Cursor { after, .. }) => *after,
        }
    }

    async fn catch_up(&mut self, client: &mut Client, wait: bool, out: &mut impl Write) -> Result<(), Stop> {
        let (filter, after, so_far, signed_entries) = match self {
            Self::Whole(cursor) => return cursor.catch_up(client, wait, |line| print(out, line)).await,
            Self::Excerpt { filter, after, so_far, signed_entries } => (&**filter, *after, so_far, signed_entries),
        };
        let mut end = None;
        loop {
            let page = client.excerpt(filter.clone(), after, so_far.as_deref().cloned(), wait && end.is_none()).await?;
            page.entries.iter().try_for_each(|line| print(out, line))?;
            let known = so_far.take().and_then(|earlier| earlier.answer.archived);
            let excerpt = so_far.insert(Box::new(page.excerpt));
            if let Some(archived) = excerpt.answer.archived.as_ref().filter(|now| known.as_ref() != Some(*now)) {
                note_archived(archived);
            }
            if excerpt.answer.through >= *end.get_or_insert(page.newest) {
                let is_news = signed_entries.replace(excerpt.answer.entries) != Some(excerpt.answer.entries);
                return if is_news { print(out, &visible_json(excerpt.to_line())) } else { Ok(()) };
            }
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
