//! What the tests of the wire protocols share.

use crate::scrub::{Matcher, Scrubber};

pub(super) fn finish<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(work)
}

pub(super) fn scrubber(secret: &[u8]) -> Scrubber {
    Scrubber::new([Matcher::new("key", secret).into()])
}
