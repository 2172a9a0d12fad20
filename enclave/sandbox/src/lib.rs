//! Single-use sandboxes: seven namespaces, a read-only root, no capabilities, seccomp, Landlock and limits.
//!
//! This crate is internal to Strongroom. Its API may change in any release.

pub mod interfaces;

mod blueprint;
mod census;
mod cgroup;
mod delivery;
mod ending;
mod inside;
mod loop_device;
mod messages;
mod monitor;
mod sandbox;
mod spawner;
mod sys;
mod syscalls;
mod volume;

pub use blueprint::{Blueprint, Network};
pub use ending::{Ending, Limit};
pub use inside::run as run_spawner;
pub use messages::SPAWNER_ARGUMENT;
pub use sandbox::{Observer, RESULT_TIME, Sandbox, Sockets, Stdio};
pub use spawner::{BlueprintId, FILE_OVERHEAD_BYTES, Spawner, Template, memory_of};
pub use sys::has_no_writer;
pub use volume::Volume;
