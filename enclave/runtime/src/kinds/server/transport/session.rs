//! Opening a session over either transport, replacing one that the server has forgotten, and ending it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Uri};
use strongroom_protocol::deployment::Dialect;
use strongroom_protocol::{Check, Failure};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use super::events::Cursor;
use super::exchange::Trouble;
use super::link::{EVENTS, Link, Parcel, Session};
use super::message::{Envelope, Outgoing, text};
use crate::instance::Purpose;

/// For a message that has no answer.
const POSTING_TIME: Duration = Duration::from_secs(30);
const ENDPOINT_TIME: Duration = Duration::from_secs(20);
/// A server drops what it has to say before its stream is open, but some send no head until they have something.
const OPENING_TIME: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(10);

impl Link {
    /// Returns the session with the answer to `initialize`, which may be an error.
    pub(super) async fn open(
        self: &Arc<Self>,
        hello: &Outgoing,
        number: u64,
    ) -> Result<(Arc<Session>, Bytes), Failure> {
        let dialect = self.state().dialect.or(self.endpoint.dialect);
        let mut rejection = None;
        if dialect != Some(Dialect::Sse) {
            let session = Arc::new(Session { over: self.closed.child_token(), ..Session::default() });
            match self.exchange(&session, hello, number).await {
                Err(trouble @ Trouble::Rejected { .. }) if dialect.is_none() && !needs_no_handshake(&trouble) => {
                    rejection = Some(trouble);
                }
                other => return Ok(self.opened(Dialect::Http, session, other.or_else(Trouble::into_answer)?)),
            }
        }
        let session = match (self.open_older().await, rejection) {
            (Ok(session), _) => session,
            (Err(Trouble::Rejected { .. }), Some(first)) => return Ok((Arc::default(), first.into_answer()?)),
            (Err(trouble), _) => return trouble.into_answer().map(|answer| (Arc::default(), answer)),
        };
        let stream = session.over.clone().drop_guard();
        let answer = self.exchange(&session, hello, number).await.or_else(Trouble::into_answer)?;
        stream.disarm();
        Ok(self.opened(Dialect::Sse, session, answer))
    }

    fn opened(&self, dialect: Dialect, session: Arc<Session>, answer: Bytes) -> (Arc<Session>, Bytes) {
        self.state().dialect = Some(dialect);
        let revision = Envelope::of(&answer).and_then(|envelope| text(envelope.result?, "protocolVersion"));
        revision.and_then(|revision| session.revision.set(revision.parse().ok()?).ok());
        (session, answer)
    }

    /// With the older SSE, one stream is the session. It names the address for our messages, and brings all of the server's.
    async fn open_older(self: &Arc<Self>) -> Result<Arc<Session>, Trouble> {
        let (none, mut cursor) = (Session::default(), Cursor::default());
        let opening = async {
            let response = self.send(&Parcel::get(&none, &cursor, Purpose::Upkeep)).await?;
            let response = self.successful(response, &none, None).await?;
            let mut events = response.is(EVENTS).then(|| self.events(response)).ok_or_else(no_endpoint)?;
            loop {
                let event = events.next(&mut cursor).await?.ok_or_else(no_endpoint)?;
                if event.name == b"endpoint" {
                    return Ok::<_, Trouble>((self.inbox(String::from_utf8_lossy(&event.data).trim())?, events));
                }
            }
        };
        let (inbox, mut events) = timeout(ENDPOINT_TIME, opening).await.map_err(|_| no_endpoint())??;
        let (link, over) = (self.clone(), self.closed.child_token());
        let session = Arc::new(Session { inbox: Some(inbox), over: over.clone(), ..Session::default() });
        tokio::spawn(over.clone().run_until_cancelled_owned(async move {
            while let Ok(Some(event)) = events.next(&mut cursor).await {
                link.take_event(event).await;
            }
            over.cancel();
        }));
        Ok(session)
    }

    /// The path and the query of an address that the server has named.
    fn inbox(&self, named: &str) -> Result<String, Failure> {
        let target = self.target(self.state().has_moved);
        let path = target.split('?').next().unwrap_or_default();
        if named.starts_with("https://") || named.starts_with("http://") {
            let url = named.parse::<Uri>().ok().filter(|url| self.is_own(url));
            let elsewhere =
                || Failure::refused(Check::Host, "the server wants its messages sent to another host than its own");
            return url.and_then(|url| Some(url.path_and_query()?.to_string())).ok_or_else(elsewhere);
        }
        Ok(match named.bytes().next() {
            Some(b'/') => named.into(),
            Some(b'?') => format!("{path}{named}"),
            _ => format!("{}/{}", path.rsplit_once('/').unwrap_or_default().0, named.trim_start_matches("./")),
        })
    }

    /// For a notification or a reply. If it is lost, the next request will show why.
    pub(super) async fn tell(self: &Arc<Self>, session: &Arc<Session>, message: &Outgoing) {
        let posting = async { self.post(session, message).await.ok()?.whole(1 << 10).await.ok() };
        let _ = timeout(POSTING_TIME, posting).await;
        if message.method == "notifications/initialized" && session.id.get().is_some() {
            let (opened, is_open) = oneshot::channel();
            tokio::spawn(session.over.clone().run_until_cancelled_owned(self.clone().listen(session.clone(), opened)));
            let _ = timeout(OPENING_TIME, is_open).await;
        }
    }

    /// Keeps up the stream for what belongs to no request, ever more rarely while the server keeps closing it.
    async fn listen(self: Arc<Self>, session: Arc<Session>, opened: oneshot::Sender<()>) {
        let (mut cursor, mut pause, mut opened) = (Cursor::default(), FIRST_PAUSE, Some(opened));
        loop {
            let (began, response) = (Instant::now(), self.send(&Parcel::get(&session, &cursor, Purpose::Upkeep)).await);
            opened.take();
            match response {
                Ok(response) if response.head.status.is_success() && response.is(EVENTS) => {
                    let mut events = self.events(response);
                    while let Ok(Some(event)) = events.next(&mut cursor).await {
                        self.take_event(event).await;
                    }
                }
                Ok(response) if !matches!(response.head.status.as_u16(), 401 | 403 | 409 | 429 | 502..) => return,
                _ => {}
            }
            sleep(cursor.retry.unwrap_or(FIRST_PAUSE).max(FIRST_PAUSE / 4)).await;
            pause = tokio::select! {
                () = sleep(pause.saturating_sub(began.elapsed())) => (2 * pause).min(LONGEST_PAUSE),
                () = self.activity.notified() => FIRST_PAUSE,
            };
        }
    }

    /// Opens a session in place of `expired`, as that was opened, unless another request has done so.
    pub(super) async fn renew(self: &Arc<Self>, expired: &Arc<Session>) -> Result<(), Failure> {
        expired.over.cancel();
        let _alone = self.renewing.lock().await;
        let (current, greeting) = {
            let state = self.state();
            (state.session.clone(), state.greeting.clone())
        };
        let Some((hello, rest)) = greeting.split_first().filter(|_| Arc::ptr_eq(&current, expired)) else {
            return Ok(());
        };
        let (session, answer) = self.open(hello, hello.number.unwrap_or_default()).await?;
        let streams = session.over.clone().drop_guard();
        if Envelope::of(&answer).is_none_or(|envelope| envelope.result.is_none()) {
            return Err(Failure::unavailable(
                Check::Server,
                "the server has forgotten the session, and opens no other",
            ));
        }
        for message in rest {
            match message.number {
                Some(number) => drop(self.exchange(&session, message, number).await),
                None => self.tell(&session, message).await,
            }
        }
        self.renewed.store(true, Ordering::SeqCst);
        streams.disarm();
        self.state().session = session;
        Ok(())
    }

    /// Lets a remote server free what it holds for the session.
    pub(super) async fn end_session(&self) {
        let headers = self.state().session.headers();
        if headers.contains_key(super::link::SESSION_ID) && self.subject.remote_url.is_some() {
            let parcel = Parcel { method: Method::DELETE, headers, body: Bytes::new(), purpose: Purpose::Upkeep };
            let _ = timeout(POSTING_TIME, async { self.send(&parcel).await.ok()?.whole(1 << 10).await.ok() }).await;
        }
    }
}

/// A server of revision 2026-07-28 refuses `initialize` with one of that revision's own codes, or as an unknown method.
fn needs_no_handshake(trouble: &Trouble) -> bool {
    let Trouble::Rejected { answer: Some(answer), .. } = trouble else { return false };
    let code = Envelope::of(answer).and_then(|envelope| super::message::member(envelope.error?, "code"));
    code.is_some_and(|code| matches!(code.get().parse(), Ok(-32022..=-32020 | -32602..=-32601i32)))
}

fn no_endpoint() -> Trouble {
    let message = "the server opens no stream that names an address for messages; check its address and `transport`";
    Trouble::Rejected { failure: Failure::tool(Check::Server, message), answer: None }
}
