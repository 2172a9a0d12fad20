//! Keeps one guest running: starts it, connects it, watches its health, restarts it and stops it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use serde::{Deserialize, Serialize};
use strongroom_protocol::link::Mismatch;
use strongroom_protocol::relay::{CALLER_PORT, EMULATOR_PORT, GuestStatus, HOST_PORT, MAX_MESSAGE_BYTES, StopOrder};
use strongroom_protocol::wire::{self, WireError};
use strongroom_protocol::{Check, Failure, FailureKind};
use tokio::io::{AsyncWriteExt, WriteHalf};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::guest::{Boot, Guest, Link};
use crate::qemu::Stream;
use crate::relay::{self, Relay};

/// A guest that has missed this many heartbeats is taken for hung.
const MISSED_HEARTBEATS: u32 = 12;
/// Longer than a guest waits for its broker.
const STOP_TIME: Duration = Duration::from_secs(20);
/// After a drain it also waits for its lasting volumes.
const FINISH_TIME: Duration = Duration::from_secs(30);
/// Enough for a broker that answers to take the last receipts.
const HURRIED_STOP_TIME: Duration = Duration::from_secs(3);
/// For callers to read what a guest wrote just before it stopped.
const FLUSH_TIME: Duration = Duration::from_secs(2);
const LAST_WORDS_TIME: Duration = Duration::from_millis(100);
const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const LAST_BACK_OFF: Duration = Duration::from_secs(30);
/// Callers' connections at once. Further ones are closed.
const MAX_CALLERS: usize = 4096;
/// After an error in accepting, which comes of a lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Serves an emulated guest's request for evidence.
pub type Signer = Arc<dyn Fn(Stream) -> BoxFuture<'static, ()> + Send + Sync>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// What the guest says of itself, at each change.
    Status(GuestStatus),
    Restarting {
        cause: Failure,
        after: Duration,
    },
}

pub struct Supervisor {
    pub boot: Boot,
    pub relay: Arc<Relay>,
    pub signer: Option<Signer>,
    pub callers: TcpListener,
    pub drain: Drain,
}

/// How a stop treats the calls in flight. The default ends them at once.
#[derive(Default)]
pub struct Drain {
    /// How long they may go on.
    pub time: Duration,
    /// Cuts the stop short.
    pub hurry: CancellationToken,
}

impl Supervisor {
    /// Runs until `stop`. A guest that ends is started again, unless the first one never got as far as its broker,
    /// or did not get its tools' files: then the build or the machine is at fault, and that is the error. A stop that
    /// may have lost receipts is one too.
    pub async fn run(&self, stop: &CancellationToken, mut on_event: impl FnMut(Event)) -> Result<(), Failure> {
        let (mut is_first, mut has_booted, mut back_off) = (true, false, FIRST_BACK_OFF);
        loop {
            let started = Instant::now();
            let on_status = |status: GuestStatus| {
                has_booted |= matches!(status, GuestStatus::Ready { .. } | GuestStatus::Waiting(_));
                on_event(Event::Status(status));
            };
            let Err(cause) = self.run_once(stop, on_status).await else { return Ok(()) };
            let lacks_files =
                std::mem::take(&mut is_first) && matches!(cause.check, Check::Archive | Check::ArchiveDigest);
            if !has_booted || lacks_files || stop.is_cancelled() || cause.kind == FailureKind::Usage {
                return Err(cause);
            }
            back_off = if started.elapsed() > LAST_BACK_OFF { FIRST_BACK_OFF } else { back_off };
            on_event(Event::Restarting { cause, after: back_off });
            if stop.run_until_cancelled(self.turning_callers_away(sleep(back_off))).await.is_none() {
                return Ok(());
            }
            back_off = (back_off * 2).min(LAST_BACK_OFF);
        }
    }

    /// While there is no guest, a caller learns so at once and can try another launcher.
    async fn turning_callers_away<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::pin!(work);
        loop {
            tokio::select! {
                done = &mut work => return done,
                Ok(_) = self.callers.accept() => {}
            }
        }
    }

    async fn run_once(&self, stop: &CancellationToken, on_status: impl FnMut(GuestStatus)) -> Result<(), Failure> {
        let Some(started) = stop.run_until_cancelled(self.turning_callers_away(self.boot.start())).await else {
            return Ok(());
        };
        let (mut guest, link) = started?;
        let result = self.attend(&mut guest, link.into(), stop, on_status).await;
        guest.kill().await;
        result
    }

    async fn attend(
        &self,
        guest: &mut Guest,
        link: Arc<Link>,
        stop: &CancellationToken,
        mut on_status: impl FnMut(GuestStatus),
    ) -> Result<(), Failure> {
        let silence_limit = GuestStatus::HEARTBEAT * MISSED_HEARTBEATS;
        let mut from_guest = JoinSet::<Result<Option<Stream>, Mismatch>>::new();
        let mut from_callers = JoinSet::new();
        let mut statuses: BoxStream<Result<GuestStatus, WireError>> = futures_util::stream::pending().boxed();
        let mut lifeline: Option<WriteHalf<Stream>> = None;
        let (mut latest, mut since, mut patience) = (None, Instant::now(), silence_limit);
        let (mut ordered, mut is_hurried, owed) = (None, false, TaskTracker::new());
        let (mut link_is_open, mut has_served) = (true, false);
        let stopped = || match stop.is_cancelled() {
            true => Ok(()),
            false => Err(Failure::unavailable(Check::Enclave, "the enclave was stopped, and not by its launcher")),
        };
        let failure = loop {
            let mut order = None;
            tokio::select! {
                biased;
                Some(status) = statuses.next() => match status {
                    Ok(GuestStatus::Failed(failure)) => return Err(failure),
                    Ok(GuestStatus::Stopped) => {
                        self.flush(&owed, ordered).await;
                        return stopped();
                    }
                    Err(_) => {}
                    Ok(_) if ordered.is_some() => {}
                    Ok(status) => {
                        since = Instant::now();
                        has_served |= matches!(status, GuestStatus::Ready { .. });
                        if latest.replace(status.clone()).as_ref() != Some(&status) {
                            on_status(status);
                        }
                    }
                },
                failure = guest.ended() => match last_words(&mut statuses).await {
                    Some(said) => {
                        self.flush(&owed, ordered).await;
                        return said.and_then(|()| stopped());
                    }
                    None => break failure,
                },
                () = stop.cancelled(), if ordered.is_none() => order = Some(match self.drain.time {
                    Duration::ZERO => (StopOrder::Now, STOP_TIME),
                    time => (StopOrder::Drain, time),
                }),
                () = self.drain.hurry.cancelled(), if ordered.is_some() && !is_hurried => {
                    (order, is_hurried) = (Some((StopOrder::Now, HURRIED_STOP_TIME)), true);
                }
                () = sleep_until(since + patience) => {
                    if ordered != Some(StopOrder::Drain) {
                        let what = if ordered.is_some() { "has not stopped in" } else { "has been silent for" };
                        break Failure::unavailable(Check::Enclave, format!("the enclave {what} {patience:?}"));
                    }
                    order = Some((StopOrder::Finish, FINISH_TIME));
                }
                Some(served) = from_guest.join_next() => match served {
                    Ok(Ok(Some(stream))) => {
                        let (reader, writer) = tokio::io::split(stream);
                        (statuses, lifeline) = (wire::incoming(reader, MAX_MESSAGE_BYTES).fuse().boxed(), Some(writer));
                    }
                    Ok(Err(mismatch)) => return Err(mismatch.into()),
                    _ => {}
                },
                Some(_) = from_callers.join_next() => {}
                accepted = link.accept(), if link_is_open => match accepted {
                    Ok((port, stream)) => {
                        from_guest.spawn(serve_guest(self.relay.clone(), self.signer.clone(), port, stream));
                    }
                    Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => link_is_open = false,
                    Err(_) => sleep(ACCEPT_PAUSE).await,
                },
                accepted = self.callers.accept() => match accepted {
                    Ok((caller, _)) if from_callers.len() < MAX_CALLERS => {
                        let (link, owing) = (link.clone(), owed.token());
                        let join = async move { relay::join(link.connect(CALLER_PORT).await?, caller, owing).await };
                        from_callers.spawn(join);
                    }
                    Ok(_) => {}
                    Err(_) => sleep(ACCEPT_PAUSE).await,
                },
            }
            if let Some((order, time)) = order {
                let Some(lifeline) = &mut lifeline else { return Ok(()) };
                // vhost-device-vsock takes a half-close for a whole one, and the guest could not answer.
                let _ = lifeline.write_u8(order as u8).await;
                (ordered, since, patience) = (Some(order), Instant::now(), time);
            }
        };
        match stop.is_cancelled() {
            false => Err(failure),
            true if has_served => Err(Failure::unavailable(
                Check::ReceiptsLost,
                format!("{failure}, so receipts may be lost; `strongroom audit verify` shows what the log has"),
            )),
            true => Ok(()),
        }
    }

    /// After a drain, waits for the relay to pass on the guest's last results.
    async fn flush(&self, owed: &TaskTracker, ordered: Option<StopOrder>) {
        if matches!(ordered, Some(StopOrder::Drain | StopOrder::Finish)) {
            owed.close();
            let _ = timeout(FLUSH_TIME, self.drain.hurry.run_until_cancelled(owed.wait())).await;
        }
    }
}

/// A guest that has just ended may have said why.
async fn last_words(statuses: &mut BoxStream<'static, Result<GuestStatus, WireError>>) -> Option<Result<(), Failure>> {
    loop {
        match timeout(LAST_WORDS_TIME, statuses.next()).await.ok()??.ok()? {
            GuestStatus::Failed(failure) => return Some(Err(failure)),
            GuestStatus::Stopped => return Some(Ok(())),
            _ => {}
        }
    }
}

/// Returns the connection if it is the one that carries the guest's status.
async fn serve_guest(
    relay: Arc<Relay>,
    signer: Option<Signer>,
    port: u32,
    stream: Stream,
) -> Result<Option<Stream>, Mismatch> {
    match (port, signer) {
        (HOST_PORT, _) => relay.serve(stream).await.or_else(|error| {
            tracing::debug!(%error, "relay");
            Mismatch::behind(&error).map_or(Ok(None), Err)
        }),
        (EMULATOR_PORT, Some(signer)) => {
            signer(stream).await;
            Ok(None)
        }
        _ => Ok(None),
    }
}
