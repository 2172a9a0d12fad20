//! Numbered items that are sent, on one connection after another, until a broker has stored them.

use std::collections::VecDeque;

use strongroom_protocol::admission::MAX_FROM_ENCLAVE_BYTES;

/// A batch ends with the item that passes this, which leaves room for the largest receipt.
const BATCH_BYTES: usize = MAX_FROM_ENCLAVE_BYTES / 8;

pub(super) struct Unacknowledged<T> {
    /// With their sizes. The last is number `newest`.
    items: VecDeque<(T, usize)>,
    newest: u64,
    bytes: usize,
    /// How many of them have been sent on the present connection.
    sent: usize,
}

impl<T> Default for Unacknowledged<T> {
    fn default() -> Self {
        Self { items: VecDeque::new(), newest: 0, bytes: 0, sent: 0 }
    }
}

impl<T: Clone> Unacknowledged<T> {
    /// Items are numbered from 1.
    pub(super) fn newest(&self) -> u64 {
        self.newest
    }

    pub(super) fn len(&self) -> usize {
        self.items.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn push(&mut self, item: T, size: usize) {
        self.items.push_back((item, size));
        self.newest += 1;
        self.bytes += size;
    }

    pub(super) fn acknowledge(&mut self, number: u64) {
        let still_waiting = self.newest.saturating_sub(number) as usize;
        let done = self.items.len().saturating_sub(still_waiting);
        self.bytes -= self.items.drain(..done).map(|(_, size)| size).sum::<usize>();
        self.sent = self.sent.saturating_sub(done);
    }

    pub(super) fn rewind(&mut self) {
        self.sent = 0;
    }

    pub(super) fn next_batch(&mut self) -> Option<Vec<T>> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while let Some((item, size)) = self.items.get(self.sent).filter(|_| bytes < BATCH_BYTES) {
            batch.push(item.clone());
            bytes += size;
            self.sent += 1;
        }
        (!batch.is_empty()).then_some(batch)
    }
}
