//! The guest's runtime: it attests, holds the leased secrets, and runs each call in a fresh sandbox behind the gateway.
//!
//! This crate is internal to Strongroom. Its API may change in any release.

mod broker;
mod budget;
mod call;
mod callers;
mod clock;
mod dispatch;
mod gateway;
mod guest;
mod interfaces;
mod json;
mod keyring;
mod kinds;
mod lease;
mod machine;
mod pool;
mod process;
mod quota;
mod requester;
mod room;
mod runtime;
mod sandbox;
mod schema;
mod scrub;
mod services;
mod standalone;
#[cfg(test)]
mod testing;

use std::process::ExitCode;

pub use guest::{Hardware, run_as_init};
pub use kinds::server::list_tools;
pub use process::run_as_process;
pub use sandbox::{Ending, Limit, Sandbox, Stdio};
pub use standalone::{Finished, Standalone};

/// The runtime runs its own executable again, to make sandboxes and to check schemas. `main` must call this before it
/// starts any thread, and exit if it returns a code.
pub fn run_if_child() -> Option<ExitCode> {
    let succeeded = match std::env::args_os().nth(1)?.to_str()? {
        sandbox::SPAWNER_ARGUMENT => sandbox::run_spawner().is_ok(),
        schema::WORKER_ARGUMENT => schema::run_worker().is_ok(),
        _ => return None,
    };
    Some(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
