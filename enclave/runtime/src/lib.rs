//! The guest's runtime: it attests, holds the leased secrets, and runs each call in a fresh sandbox behind the gateway.
//!
//! This crate is internal to Strongroom. Its API may change in any release.

mod account;
mod agents;
mod asking;
mod broker;
mod budget;
mod call;
mod callers;
mod clock;
mod conversation;
mod dialogue;
mod dispatch;
mod drain;
mod factory;
mod front_door;
mod instance;
mod json;
mod kinds;
mod labels;
mod layout;
mod lease;
mod link;
mod listings;
mod loader;
mod machine;
mod needs;
mod peer;
mod personal;
mod placement;
mod pool;
mod process;
mod quota;
mod reception;
mod roster;
mod runtime;
mod schema;
mod sealed;
mod services;
mod standalone;
mod templates;
mod thinking;
mod volumes;
mod web;

use std::process::ExitCode;

use strongroom_sandbox::{SPAWNER_ARGUMENT, run_spawner};

pub use machine::{Machine, ask_emulator, ask_host};
pub use process::run_as_process;
pub use runtime::run;
pub use standalone::{Finished, Standalone};
pub use strongroom_gateway::Stream;

/// The runtime runs its own executable again, to make sandboxes. `main` must call this before it starts any thread, and
/// exit if it returns a code.
pub fn run_if_spawner() -> Option<ExitCode> {
    let is_spawner = std::env::args_os().nth(1)? == SPAWNER_ARGUMENT;
    is_spawner.then(|| if run_spawner().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
