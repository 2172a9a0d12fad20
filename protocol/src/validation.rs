//! What the runtime and its schema validator say to each other, on the validator's standard input and output.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The validator's own program, and its place in a guest.
pub const PROGRAM: &str = "strongroom-validator";
pub const PATH_IN_GUEST: &str = "/validator";
/// Its first argument. The second is the memory that it may use, in bytes.
pub const ARGUMENT: &str = "__validator";
pub const MAX_REPORT_BYTES: usize = 16 << 10;

/// The document follows in a frame of its own, so that it is in memory once.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub schema: Arc<str>,
    /// The schema is then for its `structuredContent`.
    pub is_mcp_result: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Begun,
    /// The verdict follows, if the faults can be found.
    DoesNotFit,
    Verdict(Verdict),
}

#[derive(Serialize, Deserialize)]
pub enum Verdict {
    Fits,
    NotJson(String),
    Unfit(String),
}

pub fn cpu_seconds(document_bytes: usize) -> u64 {
    3 + (document_bytes >> 20) as u64
}
