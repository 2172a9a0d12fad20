//! Masks secrets, and their common encodings, in what leaves the gateway or the enclave.
//!
//! This is a second line of defence, against an API that echoes a credential. It matches real values, never shapes.
//! A mask is as long as what it covers, so lengths and offsets in the text around it stay true.

mod matcher;
mod series;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};

pub(crate) use matcher::Matcher;
pub(crate) use series::Series;

const MASK: u8 = b'*';

/// How often each secret was masked. Whoever gets masked data must be told.
#[derive(Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Masked(pub BTreeMap<String, u64>);

impl Masked {
    pub fn add(&mut self, more: &Self) {
        for (secret, count) in &more.0 {
            *self.0.entry(secret.clone()).or_default() += count;
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Clone, Default)]
pub struct Scrubber {
    fixed: Vec<Arc<Matcher>>,
    /// Of minted secrets. Each search looks for the tokens that these have by then.
    series: Vec<Arc<Series>>,
}

impl Extend<Arc<Matcher>> for Scrubber {
    fn extend<T: IntoIterator<Item = Arc<Matcher>>>(&mut self, matchers: T) {
        self.fixed.extend(matchers);
    }
}

impl Scrubber {
    pub(crate) fn new(matchers: impl IntoIterator<Item = Arc<Matcher>>) -> Self {
        Self { fixed: matchers.into_iter().collect(), series: Vec::new() }
    }

    pub(crate) fn follow(&mut self, series: Arc<Series>) {
        self.series.push(series);
    }

    fn matchers(&self) -> Cow<'_, [Arc<Matcher>]> {
        let mut matchers = Cow::from(&self.fixed);
        self.series.iter().for_each(|series| series.add_to(matchers.to_mut()));
        matchers
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.fixed.is_empty() && self.series.is_empty()
    }

    /// How far a match can reach past any one of its bytes.
    pub fn reach(&self) -> usize {
        reach(&self.matchers())
    }

    pub fn scrub(&self, bytes: &mut [u8]) -> Masked {
        let matchers = self.matchers();
        mask_before(&matchers, bytes.len(), bytes, &mut vec![0; matchers.len()])
    }

    /// For our own messages and records. What a tool wrote for its caller goes through [`Self::scrub`].
    pub fn scrub_text(&self, text: &str) -> String {
        let mut bytes = text.as_bytes().to_vec();
        let _ = self.scrub(&mut bytes);
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

fn reach(matchers: &[Arc<Matcher>]) -> usize {
    matchers.iter().map(|matcher| matcher.longest_match.saturating_sub(1)).max().unwrap_or(0)
}

/// Masks up to `limit`, and leaves the rest as it is, since secrets may overlap. `overhangs` has, for each matcher,
/// how much of `bytes` its last match covers, and is left with how far its last match runs past `limit`.
fn mask_before(matchers: &[Arc<Matcher>], limit: usize, bytes: &mut [u8], overhangs: &mut [usize]) -> Masked {
    let (mut masked, mut covered) = (Masked::default(), Vec::new());
    for (matcher, overhang) in matchers.iter().zip(overhangs) {
        let mut end = *overhang;
        covered.extend((end > 0).then_some(0..end));
        for found in matcher.find(bytes, end).take_while(|found| found.start < limit) {
            *masked.0.entry(matcher.name.clone()).or_default() += 1;
            end = found.end;
            covered.push(found);
        }
        *overhang = end.saturating_sub(limit);
    }
    for range in covered {
        bytes[range.start..range.end.min(limit)].fill(MASK);
    }
    masked
}

/// Where a match that runs on into the next chunk could begin.
///
/// The answer does not depend on whether the tail looks like a secret, or a tool could guess one byte by byte from
/// what is held back. Whole lines pass at once, so event streams are not delayed.
fn undecided_from(matchers: &[Arc<Matcher>], bytes: &[u8]) -> usize {
    let window = bytes.len().saturating_sub(reach(matchers));
    if matchers.iter().any(|matcher| matcher.spans_lines) {
        return window;
    }
    let last_line = bytes[window..].iter().rposition(|byte| *byte == b'\n');
    last_line.map_or(window, |newline| window + newline + 1)
}

/// Scrubs a stream, wherever its chunks' borders fall.
pub struct StreamScrubber {
    scrubber: Scrubber,
    held: BytesMut,
    /// As of the latest chunk.
    matchers: Vec<Arc<Matcher>>,
    overhangs: Vec<usize>,
}

impl StreamScrubber {
    pub fn new(scrubber: Scrubber) -> Self {
        let matchers = scrubber.matchers().into_owned();
        Self { overhangs: vec![0; matchers.len()], matchers, scrubber, held: BytesMut::new() }
    }

    /// What can be passed on now.
    pub fn push(&mut self, chunk: &[u8]) -> (Bytes, Masked) {
        self.held.extend_from_slice(chunk);
        self.follow_renewals();
        self.release(undecided_from(&self.matchers, &self.held))
    }

    /// A stream may outlast many tokens.
    fn follow_renewals(&mut self) {
        let Cow::Owned(newest) = self.scrubber.matchers() else { return };
        let overhang = |matcher| {
            let known = self.matchers.iter().position(|known| Arc::ptr_eq(known, matcher));
            known.map_or(0, |at| self.overhangs[at])
        };
        self.overhangs = newest.iter().map(overhang).collect();
        self.matchers = newest;
    }

    pub fn finish(&mut self) -> (Bytes, Masked) {
        self.release(self.held.len())
    }

    fn release(&mut self, length: usize) -> (Bytes, Masked) {
        let masked = mask_before(&self.matchers, length, &mut self.held, &mut self.overhangs);
        (self.held.split_to(length).freeze(), masked)
    }
}
