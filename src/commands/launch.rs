use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;
use strongroom_emulator::Fault;
use strongroom_host::{Boot, Drain, Event, Place, Supervisor};
use strongroom_local::{files, note};
use strongroom_project::launcher::{self, Launch};
use strongroom_project::signals;
use strongroom_protocol::relay::GuestStatus;
use strongroom_protocol::{Check, Failure};

use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

pub(crate) const USUAL_ADDRESS: &str = "127.0.0.1:7700";
const LONGEST_DRAIN: Duration = Duration::from_hours(24);
/// Longer than the supervisor then waits for lasting volumes and receipts.
const AFTER_DRAIN: Duration = Duration::from_secs(40);
const EXAMPLES: &str = "\
Examples:
  strongroom launch dist --listen 0.0.0.0:7700
  strongroom launch dist --volumes s3://acme-volumes/production
  strongroom launch dist --dry-run

Prints a line with `ready` on stdout each time the enclave is admitted, and runs until it is interrupted.
It then declines new calls, and waits for those in flight. A second signal ends them.";

/// Run a build on this host, and relay its connections
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The folder that `build` wrote
    dir: PathBuf,
    /// Where callers connect
    #[arg(long, value_name = "HOST:PORT", default_value = USUAL_ADDRESS)]
    listen: String,
    /// Reach a broker here, in place of the build's addresses; may be repeated
    #[arg(long, value_name = "HOST:PORT")]
    broker: Vec<String>,
    /// Store lasting volumes in this folder, or in S3 [default: ~/.local/state/strongroom/volumes]
    #[arg(long, env = "STRONGROOM_VOLUMES", value_name = "DIR|s3://BUCKET/PREFIX")]
    volumes: Option<Place>,
    /// How long calls in flight may go on after a signal to stop
    #[arg(long, env = "STRONGROOM_DRAIN", value_name = "TIME", default_value = "1m", value_parser = drain_time)]
    drain: Duration,
    /// Keep an empty file here for as long as the enclave takes calls, for a readiness probe
    #[arg(long, value_name = "FILE")]
    ready_file: Option<PathBuf>,
    /// Spoil one thing in an emulated launch; `strongroom faults` lists them
    #[arg(long, value_name = "NAME")]
    fault: Option<Fault>,
    /// Print the commands that would start the guest, and start nothing
    #[arg(long)]
    dry_run: bool,
}

fn drain_time(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(text).ok().filter(|time| *time <= LONGEST_DRAIN);
    time.ok_or("expected a time from 0s to 24h, such as 90s")
}

pub(crate) async fn run(args: Args, global: &Global) -> CommandResult {
    let launch = Launch::read(&args.dir, args.fault)?.with_volumes(args.volumes.or_else(usual_place));
    if args.dry_run {
        return dry_run(&launch);
    }
    let (name, mode) = (launch.reference.name.clone(), launch.reference.mode);
    let show_readiness = |is_ready| args.ready_file.as_deref().map_or(Ok(()), |path| mark(path, is_ready));
    // A launcher that was killed has left its file.
    show_readiness(false)?;
    let [stop, hurry] = signals::stop_requested_twice()?;
    let drain = Drain { time: args.drain, hurry };
    let supervisor = Supervisor { drain, ..launch.supervisor(&args.listen, args.broker).await? };
    let address = supervisor.callers.local_addr().map_err(|error| Failure::unavailable(Check::Listen, error))?;
    let warn = |failure: Failure| note(format_args!("warning: {failure}"));
    let on_event = |event: Event| {
        launcher::log(&event);
        let is_ready = matches!(event, Event::Status(GuestStatus::Ready { .. })) && !stop.is_cancelled();
        show_readiness(is_ready).unwrap_or_else(warn);
        if let Event::Status(GuestStatus::Ready { enclave, .. }) = event {
            tell_systemd("READY=1");
            let emulated = if mode.is_emulated() { ", emulated" } else { "" };
            Outcome::text(format!("ready: `{name}` ({mode} mode{emulated}) is enclave {enclave} on {address}"))
                .with_json(json!({ "status": "ready", "address": address, "enclave": enclave, "mode": mode }))
                .print(global.json);
        }
    };
    let announce_stop = async {
        stop.cancelled().await;
        show_readiness(false).unwrap_or_else(warn);
        tell_systemd(&format!("STOPPING=1\nEXTEND_TIMEOUT_USEC={}", (args.drain + AFTER_DRAIN).as_micros()));
        if !args.drain.is_zero() {
            let time = humantime::format_duration(args.drain);
            note(format_args!("draining: calls in flight have up to {time}; a second signal ends them"));
        }
        std::future::pending().await
    };
    let ran = tokio::select! {
        biased;
        never = announce_stop => never,
        ran = supervisor.run(&stop, on_event) => ran,
    };
    ran.and(show_readiness(false)).map(|()| Outcome::streamed())
}

/// As sd_notify(3) has it. Without `Type=notify` nobody listens.
fn tell_systemd(state: &str) {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else { return };
    let address = match name.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(&name),
    };
    if let Err(error) = address.and_then(|address| UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &address)) {
        note(format_args!("warning: cannot notify systemd: {error}"));
    }
}

/// Not in the build's folder, which the next build replaces, nor in the cache, which may be cleared.
fn usual_place() -> Option<Place> {
    Some(Place::Folder(strongroom_local::state_folder()?.join("volumes")))
}

fn mark(path: &Path, is_ready: bool) -> Result<(), Failure> {
    match path.symlink_metadata() {
        Ok(found) if !found.is_file() || found.len() > 0 => Err(Failure::usage(
            Check::Exists,
            format!("{} is not an empty file; choose another --ready-file", path.display()),
        )),
        Ok(_) if !is_ready => std::fs::remove_file(path).map_err(|error| files::unwritable(path, error)),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(files::unwritable(path, error)),
        Err(_) if is_ready => files::replace(path, b"", 0o644),
        _ => Ok(()),
    }
}

/// Tells the operator of all that is not as it should be.
fn dry_run(launch: &Launch) -> CommandResult {
    let commands = match launch.boot()?.0 {
        Boot::Process { arguments, .. } => vec![[vec!["strongroom".into()], arguments].concat()],
        Boot::Qemu(machine) => machine.commands(&launch.folder)?,
    };
    let lines = commands.iter().map(|words| shlex::try_join(words.iter().map(String::as_str)));
    let lines = lines.collect::<Result<Vec<_>, _>>().map_err(|error| Failure::usage(Check::Input, error))?;
    Ok(Outcome::text(lines.join("\n")).with_json(json!({ "commands": commands })))
}
