//! One message to the server, and the answer if it is a request. Nothing here sends a message twice.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode};
use strongroom_protocol::{Check, Failure};
use strongroom_sandbox::Limit;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::events::Cursor;
use super::link::{EVENTS, Link, Parcel, REVISION, SESSION_ID, Session};
use super::message::{Envelope, Outgoing, as_line};
use super::mirror;
use super::route::{Response, broke_off};
use crate::instance::Purpose;

const MAX_ERROR_BYTES: usize = 64 << 10;
/// A stream that is read to its end leaves the gateway a connection that it can use again.
const CLOSING_TIME: Duration = Duration::from_millis(25);
const USUAL_RETRY: Duration = Duration::from_secs(1);
const SHORTEST_RETRY: Duration = Duration::from_millis(100);
const MAX_FAILED_RESUMPTIONS: u32 = 3;

pub(super) enum Trouble {
    /// The server does not know the session, and so has not acted.
    Expired,
    /// It does not take such a request at that address, and may speak the other transport.
    Rejected {
        failure: Failure,
        /// Its JSON-RPC error, made into the request's answer.
        answer: Option<Bytes>,
    },
    Failed(Failure),
}

impl From<Failure> for Trouble {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Trouble {
    pub(super) fn into_answer(self) -> Result<Bytes, Failure> {
        match self {
            Self::Expired => {
                Err(Failure::unavailable(Check::Server, "the server has forgotten the session; try again"))
            }
            Self::Rejected { failure, answer } => answer.ok_or(failure),
            Self::Failed(failure) => Err(failure),
        }
    }
}

struct Waiting<'a>(&'a Link, u64);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.state().waiting.remove(&self.1);
    }
}

fn not_mcp(what: &str) -> Failure {
    Failure::tool(Check::Server, format!("the server {what}; check that its address is that of an MCP server"))
}

/// MCP asks for 404. Servers that follow the examples of its TypeScript SDK answer 400.
fn disowns_session(status: StatusCode, body: &[u8]) -> bool {
    let names_session = || String::from_utf8_lossy(body).to_ascii_lowercase().contains("session");
    status == StatusCode::NOT_FOUND || (status == StatusCode::BAD_REQUEST && names_session())
}

impl Link {
    /// Returns the answer as a line.
    pub(super) async fn exchange(&self, session: &Session, request: &Outgoing, number: u64) -> Result<Bytes, Trouble> {
        if session.over.is_cancelled() {
            return Err(Trouble::Expired);
        }
        let (sender, mut answer) = oneshot::channel();
        self.state().waiting.insert(number, sender);
        let _waiting = Waiting(self, number);
        let mut response = self.post(session, request).await?;
        if session.inbox.is_some() {
            let _ = timeout(CLOSING_TIME, response.whole(MAX_ERROR_BYTES)).await;
            return tokio::select! {
                biased;
                Ok(answer) = answer => Ok(answer),
                () = session.over.cancelled() => Err(broke_off().into()),
            };
        }
        if let Some(id) = response.head.headers.get(SESSION_ID).filter(|_| request.method == "initialize") {
            let _ = session.id.set(id.clone());
        }
        let mut reading = pin!(self.read_answer(session, request, number, response));
        let unanswered = tokio::select! {
            biased;
            Ok(answer) = &mut answer => {
                let _ = timeout(CLOSING_TIME, reading).await;
                return Ok(answer);
            }
            read = &mut reading => read.err().unwrap_or_else(|| not_mcp("sent no answer to the request").into()),
        };
        answer.try_recv().map_err(|_| unanswered)
    }

    /// Returns a response whose status is a success.
    pub(super) async fn post(&self, session: &Session, message: &Outgoing) -> Result<Response, Trouble> {
        let mut headers = session.headers();
        if let Some(revision) = message.revision.as_ref().and_then(|revision| revision.parse().ok()) {
            headers.insert(REVISION, revision);
            headers.extend(mirror::headers(message, |name| {
                let tools = self.deployment.tools.values().filter(|tool| tool.program == self.subject.name);
                let mut named = tools.filter(|tool| tool.definition.get("name").is_some_and(|own| own == name));
                named.find_map(|tool| tool.definition.get("inputSchema"))
            }));
        }
        let parcel = Parcel { method: Method::POST, headers, body: message.body.clone(), purpose: message.purpose };
        self.successful(self.send_in(session, &parcel).await?, session, Some(message)).await
    }

    pub(super) async fn successful(
        &self,
        mut response: Response,
        session: &Session,
        message: Option<&Outgoing>,
    ) -> Result<Response, Trouble> {
        let status = response.head.status;
        if status.is_success() {
            return Ok(response);
        }
        let body = response.whole(MAX_ERROR_BYTES).await.ok().flatten().unwrap_or_default();
        if let Some(failure) =
            self.subject.of_gateway(&response, &body).or_else(|| self.subject.of_credential(&response))
        {
            return Err(failure.into());
        }
        let (envelope, number) = (Envelope::of(&body), message.and_then(|message| message.number));
        let answer = envelope.as_ref().zip(number).and_then(|(envelope, number)| envelope.error_for(number));
        let is_its_answer = answer.is_some() && envelope.as_ref().and_then(Envelope::answers) == number;
        let has_session = session.id.get().is_some() || session.inbox.is_some();
        // A tool's own error can look the same, and its call must not be sent again.
        let may_be_repeated = number.is_some() && message.is_some_and(|message| message.purpose == Purpose::Work);
        if has_session
            && !is_its_answer
            && disowns_session(status, &body)
            && (!may_be_repeated || self.refuses_ping(session).await)
        {
            return Err(Trouble::Expired);
        }
        let answer = answer.filter(|_| is_its_answer || status == StatusCode::BAD_REQUEST).map(as_line);
        let failure = self.subject.of_status(&response, &body);
        if is_its_answer || matches!(status.as_u16(), 400 | 404 | 405 | 406 | 415 | 501) {
            return Err(Trouble::Rejected { failure, answer });
        }
        Err(failure.into())
    }

    async fn refuses_ping(&self, session: &Session) -> bool {
        let body = Bytes::from_static(br#"{"jsonrpc":"2.0","id":"probe","method":"ping"}"#);
        let ping = Parcel { method: Method::POST, headers: session.headers(), body, purpose: Purpose::Work };
        let Ok(mut response) = self.send_in(session, &ping).await else { return false };
        let status = response.head.status;
        status.is_client_error()
            && disowns_session(status, &response.whole(MAX_ERROR_BYTES).await.ok().flatten().unwrap_or_default())
    }

    async fn send_in(&self, session: &Session, parcel: &Parcel) -> Result<Response, Failure> {
        match &session.inbox {
            Some(inbox) => self.send_to(inbox, parcel).await,
            None => self.send(parcel).await,
        }
    }

    /// Takes all that the response brings, and follows a stream that ends early to where it goes on.
    async fn read_answer(
        &self,
        session: &Session,
        request: &Outgoing,
        number: u64,
        mut response: Response,
    ) -> Result<(), Trouble> {
        if !response.is(EVENTS) {
            let body = response.whole(self.max_message_bytes()).await?;
            let body = body.ok_or_else(|| Limit::Output.failure(self.limits()))?;
            // An error that names no request can only be this one's.
            let nameless = Envelope::of(&body).filter(|envelope| envelope.answers().is_none());
            let error = nameless.and_then(|envelope| envelope.error_for(number));
            self.take(error.unwrap_or(body)).await;
            return Ok(());
        }
        let mut cursor = Cursor::default();
        loop {
            let mut events = self.events(response);
            while let Some(event) = events.next(&mut cursor).await? {
                if event.name == b"endpoint" && request.method == "initialize" {
                    return Err(Trouble::Rejected { failure: not_mcp("speaks the older SSE"), answer: None });
                }
                self.take_event(event).await;
            }
            drop(events);
            if !self.state().waiting.contains_key(&number) {
                return Ok(());
            }
            response = self.resume(session, request, &cursor).await.ok_or_else(broke_off)?;
        }
    }

    async fn resume(&self, session: &Session, request: &Outgoing, cursor: &Cursor) -> Option<Response> {
        cursor.id.as_ref().filter(|_| request.revision.is_none())?;
        for failures in 0..MAX_FAILED_RESUMPTIONS {
            sleep(cursor.retry.unwrap_or(USUAL_RETRY).max(SHORTEST_RETRY).max(failures * USUAL_RETRY)).await;
            match self.send(&Parcel::get(session, cursor, request.purpose)).await {
                Ok(response) if response.head.status.is_success() && response.is(EVENTS) => return Some(response),
                // With 409 the server has not yet noticed that the last connection has gone.
                Ok(response) if !matches!(response.head.status.as_u16(), 409 | 429 | 500..) => break,
                _ => {}
            }
        }
        None
    }
}
