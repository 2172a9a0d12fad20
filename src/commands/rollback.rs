use std::path::{Path, PathBuf};

use serde_json::json;
use strongroom_client::Connection;
use strongroom_client::owner::{PastPush, Rollback, RolledBack};
use strongroom_local::{files, note};
use strongroom_protocol::{Check, Failure};

use super::changes;
use crate::broker_options::{self, BrokerOptions};
use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Examples:
  strongroom rollback            # to the build that the newest push replaced; then launch that build again
  strongroom rollback --list
  strongroom rollback --to 41 --dry-run";

/// Return to the build of an earlier push, with today's secrets, policy and revocations
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The push to return to [default: the one whose build the newest push replaced]
    #[arg(long, value_name = "SERIAL")]
    to: Option<u64>,
    /// Only show the pushes that the broker keeps
    #[arg(long, conflicts_with_all = ["to", "overlap", "give_back", "dry_run", "connection"])]
    list: bool,
    /// How long the build that is left is still admitted
    #[arg(long, value_name = "TIME", default_value = "10m")]
    overlap: humantime::Duration,
    /// Accept that the earlier build has tools, hosts or rules that were removed since
    #[arg(long)]
    give_back: bool,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// The connection file, whose pin follows the build [default: NAME.connection.json, if it exists]
    #[arg(long, value_name = "FILE")]
    connection: Option<PathBuf>,
    /// Which one [default: the manifest's]
    #[arg(long, value_name = "NAME")]
    deployment: Option<String>,
    #[command(flatten)]
    broker: BrokerOptions,
}

pub(crate) async fn run(args: Args, global: &Global) -> CommandResult {
    let Args { to, list, overlap, give_back, dry_run, connection, deployment, broker } = args;
    let mut client = broker.connect(global).await?;
    let name = broker_options::one_deployment(deployment, global, &mut client).await?;
    if list {
        let pushes = client.pushes(&name).await?;
        let text = if pushes.is_empty() {
            "nothing has been pushed".into()
        } else {
            pushes.iter().map(line).collect::<String>()
        };
        return Ok(Outcome::text(text).with_json(json!({ "name": name, "pushes": pushes })));
    }
    if broker.is_local() {
        let message = "`up` runs the project as its files are now; undo the edit there, or give --broker";
        return Err(Failure::usage(Check::Usage, message));
    }
    // Read first, so that a file which cannot be followed stops the rollback before it is made.
    let usual = || Some(global.manifest.with_file_name(format!("{name}.connection.json"))).filter(|it| it.exists());
    let file = connection.or_else(usual).map(|path| read(&path, &name).map(|read| (read, path))).transpose()?;
    let overlap_ms = overlap.as_millis().try_into().unwrap_or(u64::MAX);
    let done = client.rollback(Rollback { deployment: name.clone(), to, overlap_ms, give_back, dry_run }).await?;

    let mut text = describe(&name, &done, dry_run);
    let (mut repinned, mut written) = (None, Ok(()));
    if let Some((earlier, path)) = file.filter(|_| !dry_run) {
        let digest = earlier.digest.and(done.to.digest);
        let followed = Connection { digest, mode: done.to.mode.unwrap_or(earlier.mode), ..earlier.clone() };
        if followed != earlier {
            written = files::replace(&path, format!("{:#}\n", json!(followed)).as_bytes(), 0o644);
            repinned = written.is_ok().then(|| path.display().to_string());
        }
    }
    text.extend(repinned.iter().map(|path| format!("connection  {path} now names that build; hand it to agents\n")));
    text.extend(done.changed.then(|| changes::describe(&done.changes, done.uncompared)));
    for subject in &done.withheld {
        note(format_args!("warning: {subject} was removed since, and stays so; only a push gives that back"));
    }
    changes::warn(done.restored, &done.revoked, &done.behind);
    let json = json!({ "name": name, "dry_run": dry_run, "connection": repinned });
    Ok(Outcome::text(text).with_json(json).with_json(done).with_failure(written.err()))
}

fn read(path: &Path, deployment: &str) -> Result<Connection, Failure> {
    let connection: Connection = files::read_versioned(path, Connection::VERSION)?;
    if connection.name != deployment {
        return Err(files::unreadable(path, format!("it is for `{}`, not for `{deployment}`", connection.name)));
    }
    Ok(connection)
}

fn describe(name: &str, RolledBack { to, changed, given_back, .. }: &RolledBack, dry_run: bool) -> String {
    let serial = to.serial;
    let mut text = match (changed, dry_run) {
        (false, _) => format!("`{name}` has the build of push {serial} already\n"),
        (true, false) => format!("rolled `{name}` back to the build of push {serial}; launch that build\n"),
        (true, true) => format!("would roll `{name}` back to the build of push {serial}; nothing was changed\n"),
    };
    text.extend(to.digest.zip(to.mode).map(|(digest, mode)| format!("deployment  {digest} ({mode} mode)\n")));
    text.extend(
        given_back.iter().map(|what| format!("gives back  {}\n", strongroom_local::visible_line(what.as_bytes()))),
    );
    text
}

fn line(PastPush { serial, pushed, owner, digest, is_current, retires, .. }: &PastPush) -> String {
    let build = digest.map_or("only workloads".into(), |digest| digest.to_string());
    let by = owner.as_ref().map(|owner| format!(" by `{owner}`")).unwrap_or_default();
    let state = match retires {
        _ if *is_current => ", CURRENT".into(),
        Some(time) => format!(", admitted until {time}"),
        None => String::new(),
    };
    format!("serial {serial}: {build}, pushed {pushed}{by}{state}\n")
}
