//! Passes on what a running command writes, as its call's progress.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use strongroom_gateway::StreamScrubber;
use strongroom_protocol::call::Notice;
use tokio::time::Instant;

use crate::call::Call;

/// A call that ends sooner sends none.
const INTERVAL: Duration = Duration::from_millis(100);
const MAX_MESSAGE_BYTES: usize = 16 << 10;

pub(super) struct Progress<'a> {
    call: &'a Call,
    messages: AtomicU32,
}

/// Of one stream.
pub(super) struct Feed<'a> {
    progress: &'a Progress<'a>,
    /// A secret may lie across two messages.
    scrubber: Option<StreamScrubber>,
    taken: usize,
    /// The beginning of a character.
    rest: Vec<u8>,
    next: Instant,
    is_text: bool,
}

impl<'a> Progress<'a> {
    pub(super) fn new(call: &'a Call) -> Self {
        Self { call, messages: 0.into() }
    }

    pub(super) fn feed(&self) -> Feed<'_> {
        let next = Instant::now() + INTERVAL;
        Feed { progress: self, scrubber: None, taken: 0, rest: Vec::new(), next, is_text: true }
    }
}

impl Feed<'_> {
    /// When to tell of `written`, which is all of the stream so far, if it has anything new.
    pub(super) fn due(&self, written: &[u8]) -> Option<Instant> {
        (self.is_text && written.len() > self.taken).then_some(self.next)
    }

    pub(super) fn tell(&mut self, written: &[u8]) {
        let Progress { call, messages } = self.progress;
        let scrubber = self.scrubber.get_or_insert_with(|| StreamScrubber::new(call.actor.keyring.scrubber.clone()));
        // What is masked is counted once, in the result.
        let (new, _) = scrubber.push(&written[self.taken..]);
        (self.taken, self.next) = (written.len(), Instant::now() + INTERVAL);
        let bytes = [&self.rest[..], &new].concat();
        let Some(chunk) = bytes.utf8_chunks().next() else { return };
        let text = chunk.valid();
        self.is_text = !text.contains('\0') && text.len() + chunk.invalid().len() == bytes.len();
        self.rest = chunk.invalid().into();
        if self.is_text && !text.is_empty() {
            let latest = &text[text.ceil_char_boundary(text.len().saturating_sub(MAX_MESSAGE_BYTES))..];
            let progress = f64::from(messages.fetch_add(1, Ordering::Relaxed) + 1);
            call.notify(Notice::Progress { progress, total: None, message: Some(latest.into()) });
        }
    }
}
