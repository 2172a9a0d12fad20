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
mod waiting;

use std::path::{Path, PathBuf};

pub use parts::{installed, prebuilt, present, program, search_path, skip, tool};
pub use project::{Daemon, Pending, Project, Ran};
pub use tap::{Mischief, Tap};
pub use waiting::{WAIT_TIMEOUT, receive, wait_for, wait_until, wait_up_to};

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

pub fn contains(haystack: &[u8], needle: &str) -> bool {
    // A lossy copy keeps every ASCII run whole, and `str` has a fast search.
    String::from_utf8_lossy(haystack).contains(needle)
}
