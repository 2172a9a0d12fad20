//! The `strongroom` command.

mod bridge;
mod broker_options;
mod cli;
mod commands;
mod console;
mod destination;
mod local_server;
mod manuals;
mod outcome;
mod output;
mod proxy;

fn main() -> std::process::ExitCode {
    // In `process` mode this program is also the runtime's spawner and its validator.
    strongroom_runtime::run_if_spawner().or_else(strongroom_validator::run_if_asked).unwrap_or_else(cli::run)
}
