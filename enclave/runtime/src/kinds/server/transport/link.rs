//! What the requests to one server share: its address, its session, and the way back to our client.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Uri, header};
use http_body_util::Full;
use serde_json::value::RawValue;
use strongroom_protocol::deployment::{Deployment, Dialect, HttpEndpoint, Limits};
use strongroom_protocol::{Check, Failure};
use strongroom_sandbox::Limit;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::events::{Cursor, Event, Parser, TooLong};
use super::message::{Envelope, Outgoing, as_line};
use super::refusal::Subject;
use super::route::{Response, Route};
use crate::instance::Purpose;
use crate::kinds::server::message::mend;

pub(super) const EVENTS: &str = "text/event-stream";
pub(super) const SESSION_ID: &str = "mcp-session-id";
pub(super) const REVISION: &str = "mcp-protocol-version";
/// A listing and a result's envelope must fit, however small the output limit is.
const MIN_MESSAGE_BYTES: usize = 8 << 20;
/// Only revision 2025-03-26 lets a server send several messages as one list.
const MAX_BATCH_BYTES: usize = 1 << 20;

pub(super) struct Link {
    pub(super) route: Route,
    pub(super) endpoint: HttpEndpoint,
    pub(super) subject: Subject,
    pub(super) deployment: Arc<Deployment>,
    pub(super) to_client: mpsc::Sender<Bytes>,
    /// Cancelled when our client or the instance has gone.
    pub(super) closed: CancellationToken,
    /// Held while a session is replaced.
    pub(super) renewing: tokio::sync::Mutex<()>,
    pub(super) renewed: Arc<AtomicBool>,
    /// Told of each request.
    pub(super) activity: Notify,
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// The server has redirected to its path with, or without, a final slash.
    pub(super) has_moved: bool,
    pub(super) dialect: Option<Dialect>,
    pub(super) session: Arc<Session>,
    /// What opened the session, to open the next with.
    pub(super) greeting: Vec<Outgoing>,
    pub(super) waiting: BTreeMap<u64, oneshot::Sender<Bytes>>,
}

#[derive(Default)]
pub(super) struct Session {
    pub(super) id: OnceLock<HeaderValue>,
    pub(super) revision: OnceLock<HeaderValue>,
    /// With the older SSE, where messages are posted.
    pub(super) inbox: Option<String>,
    /// Cancelled when the server has forgotten it, or its only stream has ended.
    pub(super) over: CancellationToken,
}

impl Session {
    pub(super) fn headers(&self) -> HeaderMap {
        let known = [(SESSION_ID, &self.id), (REVISION, &self.revision)].into_iter();
        known.filter_map(|(name, value)| Some((header::HeaderName::from_static(name), value.get()?.clone()))).collect()
    }
}

/// One response's events.
pub(super) struct Events {
    response: Response,
    parser: Parser,
    chunk: Bytes,
    limits: Limits,
}

impl Events {
    /// `None` at the stream's end, whether it was closed or broke.
    pub(super) async fn next(&mut self, cursor: &mut Cursor) -> Result<Option<Event>, Failure> {
        loop {
            // A stream that is always ready must not keep other calls waiting.
            tokio::task::yield_now().await;
            let event = self.parser.next(&mut self.chunk, cursor);
            if let Some(event) = event.map_err(|TooLong| Limit::Output.failure(&self.limits))? {
                return Ok(Some(event));
            }
            let Ok(Some(chunk)) = self.response.chunk().await else { return Ok(None) };
            self.chunk = chunk;
        }
    }
}

impl Link {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic holds a link")
    }

    pub(super) fn limits(&self) -> &Limits {
        &self.deployment.programs[&self.subject.name].limits
    }

    pub(super) fn max_message_bytes(&self) -> usize {
        self.limits().output as usize + MIN_MESSAGE_BYTES
    }

    pub(super) fn events(&self, response: Response) -> Events {
        Events { response, parser: Parser::new(self.max_message_bytes()), chunk: Bytes::new(), limits: *self.limits() }
    }

    pub(super) fn target(&self, has_moved: bool) -> String {
        let target = &self.endpoint.target;
        let (path, query) = target.split_at(target.find('?').unwrap_or(target.len()));
        match path.strip_suffix('/') {
            Some(bare) if has_moved && !bare.is_empty() => format!("{bare}{query}"),
            None if has_moved => format!("{path}/{query}"),
            _ => target.clone(),
        }
    }

    /// To the server's own address. Of redirects, it follows only the usual one that adds or drops a final slash.
    pub(super) async fn send(&self, parcel: &Parcel) -> Result<Response, Failure> {
        let has_moved = self.state().has_moved;
        let (response, other) = (self.send_to(&self.target(has_moved), parcel).await?, self.target(!has_moved));
        let location = response.head.headers.get(header::LOCATION).map(|location| Uri::try_from(location.as_bytes()));
        let is_other = |location: Uri| self.is_own(&location) && other.split('?').next() == Some(location.path());
        if !matches!(response.head.status.as_u16(), 301 | 307 | 308)
            || !location.is_some_and(|it| it.is_ok_and(is_other))
        {
            return Ok(response);
        }
        self.state().has_moved = !has_moved;
        self.send_to(&other, parcel).await
    }

    /// Whether an address that the server has named is on its own host. A sandbox has many names for its one address.
    pub(super) fn is_own(&self, address: &Uri) -> bool {
        let bare = |authority: &str| authority.trim_end_matches(":443").trim_end_matches(":80").to_ascii_lowercase();
        self.subject.remote_url.is_none()
            || address.authority().is_none_or(|named| bare(named.as_str()) == bare(&self.endpoint.authority))
    }

    pub(super) async fn send_to(&self, target: &str, parcel: &Parcel) -> Result<Response, Failure> {
        let Parcel { method, headers, body, purpose } = parcel;
        let mut request = Request::builder()
            .method(method)
            .uri(target)
            .header(header::HOST, &self.endpoint.authority)
            .header(header::ACCEPT, if method == Method::GET { EVENTS } else { "application/json, text/event-stream" })
            .header(header::ACCEPT_ENCODING, "identity");
        if method == Method::POST {
            request = request.header(header::CONTENT_TYPE, "application/json");
        }
        if !self.endpoint.headers.contains_key("user-agent") {
            request = request.header(header::USER_AGENT, concat!("strongroom/", env!("CARGO_PKG_VERSION")));
        }
        let request = self.endpoint.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let mut request = request.body(Full::new(body.clone())).map_err(|error| {
            Failure::tool(Check::Server, format!("no HTTP request can be made for the server's address: {error}"))
        })?;
        request.headers_mut().extend(headers.clone());
        self.route.send(*purpose, request).await
    }

    pub(super) async fn take_event(&self, event: Event) {
        if matches!(&event.name[..], b"" | b"message") {
            self.take(event.data).await;
        }
    }

    /// Takes what the server has sent, on whichever stream.
    pub(super) async fn take(&self, json: Vec<u8>) {
        if !json.trim_ascii_start().starts_with(b"[") || json.len() > MAX_BATCH_BYTES {
            return self.take_one(json).await;
        }
        for message in serde_json::from_slice::<Vec<&RawValue>>(&json).unwrap_or_default() {
            self.take_one(message.get().into()).await;
        }
    }

    async fn take_one(&self, json: Vec<u8>) {
        let json = if Envelope::of(&json).is_some() { json } else { mend(&json) };
        match Envelope::of(&json).map(|envelope| envelope.answers()) {
            Some(Some(number)) => {
                let waiting = self.state().waiting.remove(&number);
                waiting.map(|request| request.send(as_line(json)));
            }
            Some(None) => _ = self.to_client.send(as_line(json)).await,
            None => {}
        }
    }
}

/// A request, but for its address and what all requests have.
pub(super) struct Parcel {
    pub(super) method: Method,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
    pub(super) purpose: Purpose,
}

impl Parcel {
    /// Asks for a stream of events, from after `cursor`.
    pub(super) fn get(session: &Session, cursor: &Cursor, purpose: Purpose) -> Self {
        let mut headers = session.headers();
        if let Some(id) = cursor.id.as_deref().and_then(|id| HeaderValue::from_bytes(id).ok()) {
            headers.insert("last-event-id", id);
        }
        Self { method: Method::GET, headers, body: Bytes::new(), purpose }
    }
}
