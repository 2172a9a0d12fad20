//! HTTPS to enclaves, as `docs/front-door.md` has it. A request goes only to a checked key, and never runs twice.

mod checked;
mod exchange;
mod lines;
mod tls;
mod unfinished;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use strongroom_protocol::call::{Declined, MAX_INPUT_BYTES};
use strongroom_protocol::front_door::{SignIn, header};
use strongroom_protocol::token::Appraisal;
use strongroom_protocol::{Check, Digest, Failure, PublicKey, random};

use self::exchange::labels_in;
use self::lines::{Line, Lines};
use self::unfinished::Source;
pub use self::unfinished::Unfinished;
use crate::reach::lost;
use crate::roster::{Errand, Found, Member, Roster, locked};
use crate::{Caller, Connection};

/// One conversation with the agents and tools of a connection file's enclaves. Its clones share their connections.
///
/// An enclave is checked before its first request, once that check has run out, and when it has a new key. Requests are
/// placed as a [`crate::Fleet`] places calls, and those to agents stay at the caller's home.
#[derive(Clone)]
pub struct FrontDoor {
    expected: Arc<Connection>,
    roster: Arc<Roster<Lines>>,
    conversation: HeaderValue,
    unfinished: Arc<Mutex<Vec<Weak<Source>>>>,
}

/// In the extensions of each response: the key of the enclave that gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AnsweredBy(pub PublicKey);

impl FrontDoor {
    /// Contacts nobody yet.
    pub fn new(expected: Connection, caller: Caller) -> Self {
        let conversation = Digest(random()).to_string().try_into().expect("hex digits fit a header");
        let roster = Arc::new(Roster::new(expected, caller));
        Self { expected: roster.expected(), roster, conversation, unfinished: Arc::default() }
    }

    /// The same conversation, with the enclaves of another connection file.
    pub fn moved_to(&self, expected: Connection) -> Self {
        let roster = Arc::new(self.roster.moved_to(expected));
        Self { expected: roster.expected(), roster, ..self.clone() }
    }

    pub fn expected(&self) -> &Connection {
        &self.expected
    }

    /// Checks an enclave, and gives what was found and where its people sign in. It sends no credential.
    pub async fn introduce(&self) -> Result<(Appraisal, BTreeMap<String, SignIn>), Failure> {
        let Line { enclave, .. } = self.roster.search(Errand::Anywhere).next().await?.line;
        Ok((enclave.appraisal().clone(), enclave.issuers.clone()))
    }

    /// Sends a request for a path such as `/agents/assistant/chat`, as the caller and in this conversation.
    ///
    /// The request's body is read whole first, so that another enclave can have it if one declines. The response
    /// streams, and a 101 response can be given to `hyper::upgrade::on`: see [`Unfinished`]. The front door's own errors
    /// are responses too.
    pub async fn send<B>(&self, request: Request<B>) -> Result<Response<Incoming>, Failure>
    where
        B: Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
    {
        self.roster.caller.add_labels(labels_in(request.headers(), header::LABELS)?);
        let (head, body) = request.map(|body| body.map_err(Into::into).boxed_unsync()).into_parts();
        let request = Request::from_parts(head, read_whole(body).await?);
        let named = request.uri().query().and_then(|query| query.strip_prefix("enclave="));
        if let Some(enclave) = named.filter(|_| request.uri().path().starts_with("/receipts/"))
            && let Some(response) = self.send_to(enclave, request.clone()).await?
        {
            return Ok(response);
        }
        let (mut search, mut declined) = (self.roster.search(errand_for(request.uri().path())), None);
        loop {
            let Found { member, mut line, placement } = match search.next().await {
                Ok(found) => found,
                Err(failure) => return declined.ok_or(failure),
            };
            self.gather_labels_for(line.enclave.key()).await;
            let mut copy = request.clone();
            copy.headers_mut().remove(header::PLACEMENT);
            if let Some(placement) = placement {
                copy.headers_mut().insert(header::PLACEMENT, HeaderValue::from_static(placement.name()));
            }
            let Some(response) = line.exchange(copy, &self.roster.caller, &self.conversation).await? else {
                search.unsent(member, lost("it was closed each time before the request was sent"));
                continue;
            };
            let response = self.follow(member.clone(), line, response)?;
            let named = response.headers().get(header::DECLINED);
            let Some(why) = Declined::ALL.into_iter().find(|why| named.is_some_and(|name| name == why.name())) else {
                search.taken(&member);
                return Ok(response);
            };
            if why == Declined::Stopping {
                member.way.close_idle();
            }
            search.declined(member, why);
            if why != Declined::Stateful {
                declined = Some(response);
            }
        }
    }

    /// For a receipt, which only the enclave with this id has. `None` if that one is not known here.
    async fn send_to(&self, enclave: &str, request: Request<Bytes>) -> Result<Option<Response<Incoming>>, Failure> {
        let is_it = |member: &Arc<Member<Lines>>| member.way.key().is_some_and(|key| key.id() == enclave);
        let Some(member) = self.roster.members().into_iter().find(is_it) else { return Ok(None) };
        let mut line = self.roster.open(member.clone(), false).await?;
        if line.enclave.key().id() != enclave {
            return Ok(None);
        }
        let sent = line.exchange(request, &self.roster.caller, &self.conversation).await?;
        self.follow(member, line, sent.ok_or_else(|| lost("it was closed before the request was sent"))?).map(Some)
    }

    async fn gather_labels_for(&self, enclave: PublicKey) {
        let mut sources = Vec::from_iter(locked(&self.unfinished).iter().filter_map(Weak::upgrade));
        sources.retain(|source| source.enclave != enclave);
        sources.sort_by_key(|source| source.enclave.0);
        sources.dedup_by_key(|source| source.enclave);
        for source in sources {
            source.catch_up().await;
        }
    }

    /// Keeps the connection once the response has ended, and learns the labels that its head lacked.
    fn follow(
        &self,
        member: Arc<Member<Lines>>,
        mut line: Line,
        mut response: Response<Incoming>,
    ) -> Result<Response<Incoming>, Failure> {
        let (enclave, at_most) = (line.enclave.key(), labels_in(response.headers(), header::LABELS_AT_MOST)?);
        let (roster, conversation) = (self.roster.clone(), self.conversation.clone());
        let source = Unfinished(Source { roster, member: member.clone(), enclave, conversation, at_most }.into());
        if !at_most.is_empty() {
            let mut unfinished = locked(&self.unfinished);
            unfinished.retain(|source| source.strong_count() > 0);
            unfinished.push(Arc::downgrade(&source.0));
        }
        response.extensions_mut().insert(AnsweredBy(enclave));
        match response.status() {
            StatusCode::SWITCHING_PROTOCOLS => _ = response.extensions_mut().insert(source),
            // The enclave soon closes a connection that has shown no good token.
            StatusCode::UNAUTHORIZED => {}
            _ => drop(tokio::spawn(async move {
                if line.sender.ready().await.is_ok() {
                    member.way.keep(line);
                }
                source.finish().await;
            })),
        }
        Ok(response)
    }
}

fn errand_for(path: &str) -> Errand<'_> {
    match path.split('/').nth(1).unwrap_or_default() {
        "tools" => Errand::Call(path),
        "caller" | "secrets" => Errand::Anywhere,
        _ => Errand::AtHome,
    }
}

async fn read_whole(mut body: checked::Body) -> Result<Bytes, Failure> {
    let mut whole = Vec::new();
    loop {
        if body.size_hint().lower().saturating_add(whole.len() as u64) > MAX_INPUT_BYTES as u64 {
            let message = format!("a request's body has at most {MAX_INPUT_BYTES} bytes; put more in a volume");
            return Err(Failure::usage(Check::RequestSize, message));
        }
        let Some(frame) = body.frame().await else { return Ok(whole.into()) };
        let unreadable = |error| Failure::usage(Check::Request, format!("the request's body cannot be read: {error}"));
        whole.extend_from_slice(&frame.map_err(unreadable)?.into_data().unwrap_or_default());
    }
}
