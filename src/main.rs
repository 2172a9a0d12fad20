//! The `strongroom` command.

mod bridge;
mod cli;
mod client;
mod commands;
mod destination;
mod files;
mod guest_image;
mod launcher;
mod manuals;
mod outcome;
mod output;
mod owner;
mod project;
mod sandboxes;
mod signals;
mod stack;

fn main() -> std::process::ExitCode {
    strongroom_enclave::run_if_child().unwrap_or_else(cli::run)
}
