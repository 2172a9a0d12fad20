//! A short-lived value of a minted secret, and its times.

use serde::{Deserialize, Serialize};
use strongroom_protocol::{Secret, admission, random};

/// A service may give the same token again with less time left, and must not be asked ever faster.
const SHORTEST_USE_MS: u64 = 500;
/// Of a token whose service does not say.
const ASSUMED_LIFE_MS: u64 = 15 * 60_000;
/// For a request to arrive in, and for clocks that disagree.
const LONGEST_MARGIN_MS: u64 = 60_000;

#[derive(Serialize, Deserialize)]
pub(crate) struct Token {
    /// Stands for it in the log. It says nothing of the value.
    pub(crate) id: String,
    pub(crate) value: Secret,
    pub(crate) renew_ms: u64,
    /// No new call begins with it after this.
    pub(crate) usable_ms: u64,
    pub(crate) expires_ms: u64,
    /// If not, it may be valid long after `expires_ms`, and so stays masked.
    pub(crate) is_life_known: bool,
    /// When the `login` that it comes of was made, if there was one.
    pub(crate) login_ms: Option<u64>,
}

impl Token {
    /// Its life counts from when it was asked for.
    pub(crate) fn new(value: Secret, asked_ms: u64, stated_ms: Option<u64>) -> Self {
        let life_ms = stated_ms.unwrap_or(ASSUMED_LIFE_MS).min(admission::Token::LONGEST_LIFE.as_millis() as u64);
        let expires_ms = asked_ms + life_ms;
        Self {
            id: hex::encode(random::<8>()),
            value,
            renew_ms: asked_ms + (life_ms / 2).max(SHORTEST_USE_MS),
            usable_ms: expires_ms - (life_ms / 4).min(LONGEST_MARGIN_MS),
            expires_ms,
            is_life_known: stated_ms.is_some(),
            login_ms: None,
        }
    }

    /// `None` once it is too old to begin anything with.
    pub(crate) fn as_sent_at(&self, now_ms: u64) -> Option<admission::Token> {
        (now_ms < self.usable_ms).then(|| admission::Token {
            value: Secret::new(self.value.expose().to_vec()),
            usable_ms: self.usable_ms - now_ms,
            valid_ms: if self.is_life_known { self.expires_ms - now_ms } else { u64::MAX },
        })
    }
}
