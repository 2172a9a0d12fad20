//! The tokens of one minted secret that may still be valid.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::matcher::Matcher;

/// A service may honour a token for a little longer than it said.
const GRACE: Duration = Duration::from_secs(60);
/// Each costs a search of its own. Two are valid at one time, and one more for each move to another broker.
const MAX_TOKENS: usize = 16;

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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scrub::{Scrubber, StreamScrubber};

    fn token(number: usize) -> String {
        format!("minted-token-{number:04}")
    }

    fn followed() -> (Scrubber, impl Fn(usize)) {
        let (mut scrubber, series) = (Scrubber::default(), Arc::<Series>::default());
        scrubber.follow(series.clone());
        (scrubber, move |number| series.add(Matcher::new("crm", token(number).as_bytes()), Duration::from_secs(3600)))
    }

    #[test]
    fn the_latest_tokens_stay_masked_up_to_the_limit() {
        let (scrubber, renew) = followed();
        (0..=MAX_TOKENS).for_each(renew);
        assert_eq!(scrubber.scrub_text(&token(0)), token(0));
        assert!((1..=MAX_TOKENS).all(|number| scrubber.scrub_text(&token(number)) == "*".repeat(17)));
    }

    #[test]
    fn a_stream_masks_a_token_that_came_after_it_began_wherever_the_renewal_falls() {
        let text = format!("{}{} and so on", " ".repeat(200), token(1)) + &" ".repeat(200);
        for cut in 0..text.len() {
            let (scrubber, renew) = followed();
            renew(1);
            let mut stream = StreamScrubber::new(scrubber);
            let before = stream.push(&text.as_bytes()[..cut]).0;
            renew(2);
            let passed = [before, stream.push((text[cut..].to_owned() + &token(2)).as_bytes()).0, stream.finish().0];
            let mask = "*".repeat(17);
            assert_eq!(passed.concat(), (text.replace(&token(1), &mask) + &mask).as_bytes(), "{cut}");
        }
    }
}
