//! Reads and writes a connection until it breaks or stalls.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use strongroom_protocol::call::{FromCaller, MAX_TO_CALLER_BYTES};
use strongroom_protocol::wire;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio_util::io::{InspectReader, InspectWriter};

use super::state::Shared;
use super::told::Told;
use crate::reach::{lost, now};

const PING_INTERVAL: Duration = Duration::from_secs(3);
const MISSED_PINGS: u32 = 5;
/// A link that has moved nothing for this long is stalled.
pub(super) const STALL_TIME: Duration = PING_INTERVAL.saturating_mul(MISSED_PINGS);
/// Writing this much at once is a large input on its way, which holds up the pings behind it.
const LARGE_WRITE_BYTES: usize = 4096;

pub(super) async fn carry(
    shared: Arc<Shared>,
    stream: impl AsyncRead + AsyncWrite,
    mut told: Told,
    outgoing: mpsc::UnboundedSender<FromCaller>,
    mut queued: mpsc::UnboundedReceiver<FromCaller>,
) {
    let has_moved = AtomicBool::new(true);
    let (reader, writer) = tokio::io::split(stream);
    let moved = || {
        has_moved.store(true, Ordering::Relaxed);
        shared.moved_at.store(now(), Ordering::Relaxed);
        shared.moved.notify_waiters();
    };
    let mut reader = InspectReader::new(reader, |bytes| {
        if !bytes.is_empty() {
            moved();
        }
    });
    let mut writer = InspectWriter::new(writer, |bytes| {
        if bytes.len() >= LARGE_WRITE_BYTES {
            moved();
        }
    });
    let read = async {
        loop {
            let received = wire::receive(&mut reader, MAX_TO_CALLER_BYTES).await.map_err(lost);
            if let Err(failure) = received.and_then(|message| shared.receive(message, &outgoing)) {
                return failure;
            }
        }
    };
    let write = async {
        while let Some(message) = queued.recv().await {
            // An answer to a server's question can carry what the conversation has read, as a call can.
            let labels = told.new_labels(&shared.caller);
            let is_trusted = shared.state().check_usable().is_ok();
            let id_token = is_trusted.then(|| told.new_id_token(&shared.caller)).flatten();
            for message in [labels, id_token, Some(message)].into_iter().flatten() {
                if let Err(error) = wire::send(&mut writer, &message).await {
                    return lost(error);
                }
            }
        }
        lost("it was closed")
    };
    let watch = async {
        let mut missed = 0;
        while missed < MISSED_PINGS {
            tokio::time::sleep(PING_INTERVAL).await;
            missed = if has_moved.swap(false, Ordering::Relaxed) { 0 } else { missed + 1 };
            let _ = outgoing.send(FromCaller::Ping);
        }
        lost(format!("nothing has come for {STALL_TIME:?}"))
    };
    let failure = tokio::select! { failure = read => failure, failure = write => failure, failure = watch => failure };
    shared.state().end(failure);
    shared.moved.notify_waiters();
}
