//! Reads our client's lines, and gives each its own HTTP request.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use strongroom_protocol::Failure;
use tokio::io::{AsyncBufReadExt, BufReader, DuplexStream};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep};

use super::exchange::Trouble;
use super::link::Link;
use super::message::{Envelope, Outgoing};
use crate::instance::Purpose;

/// A server that asks faster than it takes the replies loses those beyond this many messages.
const MAX_UNDER_WAY: usize = 256;
/// Each reply is an entry in the broker's log, so an idle session answers a server's pings for only this long.
const KEEP_ALIVE_TIME: Duration = Duration::from_mins(10);
/// A sandbox's connections break a little before its end is known, and its end says more.
const DYING_TIME: Duration = Duration::from_millis(500);

/// Why a request gets no answer, though the connection stays good.
pub(crate) enum Undelivered {
    Failed(Failure),
    /// The server had forgotten the session, so this `tools/call` has not run. A new session is open.
    NewSession,
}

pub(super) type Report = mpsc::UnboundedSender<(u64, Undelivered)>;

/// Returns when the client has closed its end.
pub(super) async fn run(link: &Arc<Link>, lines: DuplexStream, report: &Report) {
    let (mut lines, mut tasks) = (BufReader::new(lines).split(b'\n'), JoinSet::new());
    let mut requests = BTreeMap::<u64, AbortHandle>::new();
    let (mut last_busy, mut has_handshake) = (Instant::now(), true);
    while let Ok(Some(line)) = lines.next_segment().await {
        let Some(mut message) = Outgoing::read(line.into()) else { continue };
        if message.number.is_some() || !requests.is_empty() {
            last_busy = Instant::now();
        }
        while tasks.try_join_next().is_some() {}
        requests.retain(|_, request| !request.is_finished());
        // Within a call, a refusal may quote the agent's client.
        if !requests.is_empty() && Envelope::of(&message.body).is_some_and(|envelope| envelope.error.is_some()) {
            message.purpose = Purpose::Work;
        }
        remember_greeting(link, &message);
        let (link, session) = (link.clone(), link.state().session.clone());
        if let Some(number) = message.number {
            has_handshake = message.revision.is_none();
            link.activity.notify_one();
            requests.insert(number, tasks.spawn(serve(link, message, number, report.clone())));
            continue;
        }
        message.cancels().and_then(|number| requests.remove(&number)).inspect(|request| request.abort());
        let is_unwanted = message.method.is_empty() && last_busy.elapsed() > KEEP_ALIVE_TIME;
        if message.method == "notifications/initialized" {
            link.tell(&session, &message).await;
        // Without a handshake there are only requests, and closing one's connection is what cancels it.
        } else if has_handshake && !is_unwanted && !session.over.is_cancelled() && tasks.len() < MAX_UNDER_WAY {
            tasks.spawn(async move { link.tell(&session, &message).await });
        }
    }
}

fn remember_greeting(link: &Link, message: &Outgoing) {
    if ["initialize", "notifications/initialized", "logging/setLevel"].contains(&message.method.as_str()) {
        let greeting = &mut link.state().greeting;
        greeting.retain(|earlier| earlier.method != message.method && message.method != "initialize");
        greeting.push(message.clone());
    }
}

async fn serve(link: Arc<Link>, request: Outgoing, number: u64, report: Report) {
    match answer(&link, &request, number).await {
        Ok(line) => _ = link.to_client.send(line).await,
        Err(undelivered) => {
            if link.subject.remote_url.is_none() && matches!(undelivered, Undelivered::Failed(_)) {
                sleep(DYING_TIME).await;
            }
            let _ = report.send((number, undelivered));
        }
    }
}

async fn answer(link: &Arc<Link>, request: &Outgoing, number: u64) -> Result<Bytes, Undelivered> {
    if request.method == "initialize" {
        let (session, answer) = link.open(request, number).await.map_err(Undelivered::Failed)?;
        link.state().session = session;
        return Ok(answer);
    }
    let session = link.state().session.clone();
    let mut outcome = link.exchange(&session, request, number).await;
    if matches!(outcome, Err(Trouble::Expired)) && request.purpose == Purpose::Work {
        link.renew(&session).await.map_err(Undelivered::Failed)?;
        // The client must first hold the new session's tools to the lock.
        if request.method == "tools/call" {
            return Err(Undelivered::NewSession);
        }
        let session = link.state().session.clone();
        outcome = link.exchange(&session, request, number).await;
    }
    outcome.or_else(Trouble::into_answer).map_err(Undelivered::Failed)
}
