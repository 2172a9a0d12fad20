use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Secret;

/// One value of a minted secret. Its times count from when it was sent.
#[derive(Debug, Serialize, Deserialize)]
pub struct Token {
    pub value: Secret,
    pub usable_ms: u64,
    pub valid_ms: u64,
}

impl Token {
    /// What a token that never expires counts as.
    pub const LONGEST_LIFE: Duration = Duration::from_hours(10 * 365 * 24);

    /// After this, no new work should begin with it.
    pub fn usable_for(&self) -> Duration {
        Duration::from_millis(self.usable_ms).min(Self::LONGEST_LIFE)
    }

    pub fn valid_for(&self) -> Duration {
        Duration::from_millis(self.valid_ms).min(Self::LONGEST_LIFE)
    }
}
