//! Lines for the user while a program runs. It shares our stderr and can fill that, and a write that waits for room must
//! not hold up its kill.

use std::sync::LazyLock;
use std::sync::mpsc::{SyncSender, sync_channel};

const MAX_UNWRITTEN: usize = 64;

static WRITER: LazyLock<SyncSender<String>> = LazyLock::new(|| {
    let (sender, lines) = sync_channel(MAX_UNWRITTEN);
    std::thread::spawn(|| lines.into_iter().for_each(strongroom_local::note));
    sender
});

pub(super) fn note(text: impl ToString) {
    let _ = WRITER.try_send(text.to_string());
}
