//! The command line's grammar, and the dispatch to each command.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use strongroom_project::stack;
use strongroom_protocol::{Check, Failure};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::commands;
use crate::outcome::{CommandResult, Outcome};

const AFTER_HELP: &str = "\
Examples:
  strongroom demo                  the whole story, offline
  strongroom init                  a starter project in this folder
  strongroom call hello            one attested, sandboxed call

Exit codes: 0 done, 1 the tool failed or hit a limit, 2 bad usage or unreadable input, 3 refused, 4 unavailable.";

/// Run an AI agent's tools in an attested confidential VM, with credentials that they never hold
#[derive(Parser)]
#[command(name = "strongroom", version, after_help = AFTER_HELP, max_term_width = 110)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

/// The options that every command takes.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub(crate) struct Global {
    /// The project's manifest; state is kept in .strongroom/ beside it
    #[arg(long, global = true, value_name = "FILE", default_value = "strongroom.toml")]
    pub(crate) manifest: PathBuf,
    /// Print the result as one JSON object
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// How much to log to stderr: off, error, warn, info, debug or trace
    #[arg(long, global = true, env = "STRONGROOM_LOG", value_name = "LEVEL")]
    pub(crate) log: Option<LevelFilter>,
}

#[derive(clap::Subcommand)]
enum Command {
    Demo(commands::demo::Args),
    Init(commands::init::Args),
    Add(commands::add::Args),
    Doctor(commands::doctor::Args),
    Call(commands::call::Args),
    Files(commands::files::Args),
    Mcp(commands::mcp::Args),
    Proxy(commands::proxy::Args),
    SignIn(commands::sign_in::Args),
    Up(commands::up::Args),
    Inspect(commands::inspect::Args),
    Explain(commands::explain::Args),
    Faults(commands::faults::Args),
    Lock(commands::lock::Args),
    Build(commands::build::Args),
    Launch(commands::launch::Args),
    Measure(commands::measure::Args),
    Keygen(commands::keygen::Args),
    Broker(commands::broker::Args),
    Push(commands::push::Args),
    Rollback(commands::rollback::Args),
    Secret(commands::secret::Args),
    Login(commands::login::Args),
    Forget(commands::forget::Args),
    Status(commands::status::Args),
    Revoke(commands::revoke::Args),
    Resume(commands::resume::Args),
    /// Let one request that waits for approval through, once
    Approve(commands::settle::Args),
    /// Refuse a request that waits for approval
    Deny(commands::settle::Args),
    Volumes(commands::volumes::Args),
    Audit(commands::audit::Args),
    Console(commands::console::Args),
    Exec(commands::exec::Args),
    Verify(commands::verify::Args),
    #[command(hide = true)]
    WriteManuals {
        share: PathBuf,
    },
    #[command(hide = true, name = commands::exec::keeper::COMMAND)]
    ExecKeeper(commands::exec::keeper::Args),
    #[command(hide = true)]
    LocalBroker,
    #[command(hide = true)]
    LocalLauncher,
    #[command(hide = true, name = strongroom_host::qemu::PIPE_COMMAND)]
    GuestPipe {
        peer: String,
    },
    #[command(hide = true)]
    Enclave {
        cmdline: String,
    },
}

pub(crate) fn run() -> ExitCode {
    match Cli::try_parse() {
        Ok(Cli { global, command }) => dispatch(command, &global).unwrap_or_else(Outcome::from).print(global.json),
        Err(error) if error.use_stderr() && std::env::args_os().any(|argument| argument == "--json") => {
            Outcome::from(Failure::usage(Check::Usage, error.render().to_string().trim_start_matches("error: ")))
                .print(true)
        }
        Err(error) => error.exit(),
    }
}

fn dispatch(command: Command, global: &Global) -> CommandResult {
    start_logging(&command, global);
    match command {
        Command::Demo(args) => block_on(commands::demo::run(args)),
        Command::Doctor(args) => block_on(commands::doctor::run(args, global)),
        Command::Call(args) => block_on(commands::call::run(args, global)),
        Command::Files(args) => block_on(commands::files::run(args, global)),
        Command::Mcp(args) => block_on(commands::mcp::run(args, global)),
        Command::Proxy(args) => block_on(commands::proxy::run(args, global)),
        Command::SignIn(args) => block_on(commands::sign_in::run(args, global)),
        Command::Inspect(args) => block_on(commands::inspect::run(args, global)),
        Command::Up(args) => block_on(commands::up::run(args, global)),
        Command::Launch(args) => block_on(commands::launch::run(args, global)),
        Command::Init(args) => commands::init::run(args, global),
        Command::Add(args) => commands::add::run(args, global),
        Command::Explain(args) => commands::explain::run(args, global),
        Command::Faults(args) => commands::faults::run(args, global),
        Command::Lock(args) => commands::lock::run(args, global),
        Command::Build(args) => commands::build::run(args, global),
        Command::Verify(args) => commands::verify::run(args),
        Command::Measure(args) => commands::measure::run(args),
        Command::Keygen(args) => commands::keygen::run(args),
        Command::Broker(args) => commands::broker::run(args, global),
        Command::Push(args) => block_on(commands::push::run(args, global)),
        Command::Rollback(args) => block_on(commands::rollback::run(args, global)),
        Command::Secret(args) => block_on(commands::secret::run(args, global)),
        Command::Forget(args) => block_on(commands::forget::run(args, global)),
        Command::Login(args) => block_on(commands::login::run(args, global)),
        Command::Status(args) => block_on(commands::status::run(args, global)),
        Command::Revoke(args) => block_on(commands::revoke::run(args, global)),
        Command::Resume(args) => block_on(commands::resume::run(args, global)),
        Command::Approve(args) => block_on(commands::settle::run(args, true, global)),
        Command::Deny(args) => block_on(commands::settle::run(args, false, global)),
        Command::Volumes(args) => block_on(commands::volumes::run(args, global)),
        Command::Audit(args) => block_on(commands::audit::run(args, global)),
        Command::Console(args) => block_on(commands::console::run(args, global)),
        Command::Exec(args) => block_on(commands::exec::run(args, global)),
        Command::WriteManuals { share } => crate::manuals::write(Cli::command(), &share),
        Command::ExecKeeper(args) => block_on(commands::exec::keeper::run(args)),
        Command::LocalBroker => block_on(async { stack::broker::serve().await.map(|()| Outcome::streamed()) }),
        Command::LocalLauncher => block_on(async { stack::host::serve().await.map(|()| Outcome::streamed()) }),
        Command::GuestPipe { peer } => block_on(async {
            // Its standard error is the guest's connection too.
            let _ = strongroom_host::qemu::pipe(&peer).await;
            Ok(Outcome::streamed())
        }),
        Command::Enclave { cmdline } => block_on(async {
            // Its failures reach the user through its launcher.
            let _ = strongroom_runtime::run_as_process(&cmdline).await.inspect_err(|failure| tracing::debug!(%failure));
            Ok(Outcome::streamed())
        }),
    }
}

fn start_logging(command: &Command, global: &Global) {
    if matches!(command, Command::Broker(args) if args.serves()) {
        let logs = tracing_subscriber::fmt().json().flatten_event(true).with_target(false).with_writer(std::io::stderr);
        // A full disk under the log must not stop the broker: reporting that failure would panic.
        return logs.log_internal_errors(false).with_max_level(global.log.unwrap_or(LevelFilter::INFO)).init();
    }
    // The local broker's refusals reach the user through the command that started it.
    let usual = if matches!(command, Command::LocalBroker) { LevelFilter::ERROR } else { LevelFilter::WARN };
    tracing_subscriber::fmt()
        .with_max_level(global.log.unwrap_or(usual))
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        // A closed terminal must not cut a stop short.
        .log_internal_errors(false)
        .finish()
        // rmcp warns of each error that it sends to the agent, which has been told already.
        .with(
            Targets::new()
                .with_default(LevelFilter::TRACE)
                // Below this it logs each frame, and an upstream chooses a GOAWAY's text.
                .with_target("h2", LevelFilter::WARN)
                .with_target("rmcp", global.log.unwrap_or(LevelFilter::ERROR)),
        )
        .init();
}

/// Runs a command that needs tokio.
pub(crate) fn block_on(command: impl Future<Output = CommandResult>) -> CommandResult {
    let runtime = tokio::runtime::Runtime::new().map_err(|error| Failure::unavailable(Check::Runtime, error))?;
    let result = runtime.block_on(command);
    // A read of standard input cannot be cancelled, and must not keep the process alive.
    runtime.shutdown_background();
    result
}
