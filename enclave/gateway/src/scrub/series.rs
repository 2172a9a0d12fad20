//! The tokens of one minted secret that may still be valid.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::matcher::Matcher;

/// A service may honour a token for a little longer than it said.
const GRACE: Duration = Duration::from_secs(60);
/// Each costs a search of its own. Two are valid at one time, and one more for each move to another broker.
pub(super) const MAX_TOKENS: usize = 16;

/// Oldest first, each with the time at which it may be forgotten.
#[derive(Default)]
pub(crate) struct Series(Mutex<Vec<(Arc<Matcher>, Instant)>>);

impl Series {
    fn tokens(&self) -> MutexGuard<'_, Vec<(Arc<Matcher>, Instant)>> {
        self.0.lock().expect("no panic holds the matchers")
    }

    /// The one before it stays in any case, as requests that are under way carry that.
    pub(crate) fn add(&self, matcher: Matcher, valid_for: Duration) {
        let (mut tokens, now) = (self.tokens(), Instant::now());
        let before = tokens.pop();
        tokens.retain(|(_, until)| *until > now);
        tokens.extend(before);
        tokens.push((matcher.into(), now + valid_for + GRACE));
        let surplus = tokens.len().saturating_sub(MAX_TOKENS);
        tokens.drain(..surplus);
    }

    /// The newest has been given again.
    pub(crate) fn prolong(&self, valid_for: Duration) {
        if let Some((_, until)) = self.tokens().last_mut() {
            *until = (Instant::now() + valid_for + GRACE).max(*until);
        }
    }

    pub(super) fn add_to(&self, matchers: &mut Vec<Arc<Matcher>>) {
        matchers.extend(self.tokens().iter().map(|(matcher, _)| matcher.clone()));
    }
}
