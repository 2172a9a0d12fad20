//! What Strongroom's end-to-end tests share: projects, running commands, an MCP client, servers to call and a tap on
//! a TCP link.

pub mod agent;
pub mod api;
mod parts;
pub mod postgres;
pub mod processes;
mod project;
pub mod raw_api;
mod tap;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use parts::{installed, prebuilt, present, program, search_path, skip, tool};
pub use project::{Daemon, Pending, Project, Ran};
pub use tap::{Mischief, Tap};

/// Long enough for a guest to boot without KVM on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(400);

/// The command under test: `$STRONGROOM_TEST_BINARY`, or the one that cargo built beside this test.
pub fn binary() -> PathBuf {
    let beside = || std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("strongroom");
    std::env::var_os("STRONGROOM_TEST_BINARY").map_or_else(beside, PathBuf::from)
}

/// The mode that tests of what runs inside the enclave use: `$STRONGROOM_TEST_MODE`, or `process`.
pub fn mode() -> String {
    std::env::var("STRONGROOM_TEST_MODE").unwrap_or_else(|_| "process".into())
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// Polls until `condition` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, condition: impl FnMut() -> Option<T>) -> T {
    wait_up_to(PATIENCE / 4, || what.into(), condition)
}

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// As [`wait_for`], with `what` asked only on giving up.
#[track_caller]
pub fn wait_up_to<T>(patience: Duration, what: impl Fn() -> String, mut condition: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + patience;
    loop {
        if let Some(value) = condition() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {}", what());
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn contains(haystack: &[u8], needle: &str) -> bool {
    // A lossy copy keeps every ASCII run whole, and `str` has a fast search.
    String::from_utf8_lossy(haystack).contains(needle)
}
