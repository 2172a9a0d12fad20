//! The code that runs in the spawner and in its children, up to the moment a tool is executed.
//!
//! The spawner is a fresh, single-threaded process that never receives a secret, so none can be copied into a sandbox.
//! It is the first process of a PID namespace that holds every sandbox: when it dies, they all do.

mod capture;
mod confine;
mod filesystem;
mod private;
mod spawner;
mod vfork;
mod volumes;

use std::fmt::Display;
use std::io;

use crate::messages::TOOL_ID;
pub use spawner::run;

trait During<T> {
    /// Names the step that failed.
    fn during(self, step: impl Display) -> io::Result<T>;
}

impl<T, E: Display> During<T> for Result<T, E> {
    fn during(self, step: impl Display) -> io::Result<T> {
        self.map_err(|error| io::Error::other(format!("{step}: {error}")))
    }
}

/// Maps [`TOOL_ID`] in the user namespace just made to this process's ids outside it.
fn map_ids(uid: u32, gid: u32) -> io::Result<()> {
    std::fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| std::fs::write("/proc/self/uid_map", format!("{TOOL_ID} {uid} 1")))
        .and_then(|()| std::fs::write("/proc/self/gid_map", format!("{TOOL_ID} {gid} 1")))
        .during("mapping ids in a user namespace")
}
