//! HTTPS to an enclave, as `docs/front-door.md` has it. A request goes only to a checked key, and never twice.

mod checked;
mod lines;
mod tls;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, HOST};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use strongroom_protocol::front_door::{SignIn, header};
use strongroom_protocol::labels::Labels;
use strongroom_protocol::token::Appraisal;
use strongroom_protocol::{Check, Digest, Failure, PublicKey, random};

use self::checked::Body;
use self::lines::{Line, Lines};
use crate::reach::lost;
use crate::{Caller, Connection};

/// New connections that one request tries, if each is closed before a byte of it has left.
const MAX_ATTEMPTS: usize = 3;
const CATCH_UP_TIME: Duration = Duration::from_secs(15);

/// One conversation with an enclave's agents and tools. Its clones share their connections.
///
/// The enclave is checked before the first request, once that check has run out, and when it has a new key.
#[derive(Clone)]
pub struct FrontDoor {
    lines: Arc<Lines>,
    conversation: HeaderValue,
}

/// In the extensions of each response: the key of the enclave that gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AnsweredBy(pub PublicKey);

impl FrontDoor {
    /// Contacts nobody yet.
    pub fn new(expected: Connection, caller: Caller) -> Self {
        let conversation = Digest(random()).to_string().try_into().expect("hex digits fit a header");
        Self { lines: Lines::new(expected, caller).into(), conversation }
    }

    /// The same conversation, with the enclave of another connection file.
    pub fn moved_to(&self, expected: Connection) -> Self {
        Self { lines: Lines::new(expected, self.lines.caller.clone()).into(), conversation: self.conversation.clone() }
    }

    pub fn expected(&self) -> &Connection {
        &self.lines.expected
    }

    /// Checks the enclave, and gives what was found and where its people sign in. It sends no credential.
    pub async fn introduce(&self) -> Result<(Appraisal, BTreeMap<String, SignIn>), Failure> {
        let Line { enclave, .. } = self.lines.connect().await?;
        Ok((enclave.appraisal().clone(), enclave.issuers.clone()))
    }

    /// Sends a request for a path such as `/agents/assistant/chat`, as the caller and in this conversation.
    ///
    /// Both bodies stream, and a 101 response can be given to `hyper::upgrade::on`. The front door's own errors are
    /// responses too.
    pub async fn send<B>(&self, request: Request<B>) -> Result<Response<Incoming>, Failure>
    where
        B: hyper::body::Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
    {
        self.lines.caller.add_labels(labels_in(request.headers())?);
        let (line, response) = self.deliver(request.map(|body| body.map_err(Into::into).boxed_unsync())).await?;
        // The enclave soon closes a connection that has shown no good token.
        if !matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::SWITCHING_PROTOCOLS) {
            tokio::spawn(self.clone().put_back(line, response.body().size_hint().exact().is_none()));
        }
        Ok(response)
    }

    /// Learns the labels that the conversation has taken on since a response's head left, so that they can reach
    /// another enclave. It is done after each streamed response. Call it after a WebSocket.
    pub async fn catch_up(&self) {
        if self.lines.caller.labels().restrains() {
            return;
        }
        let ask = async {
            let request = Request::get("/caller").body(Body::default()).expect("the request is well formed");
            let (mut line, response) = self.deliver(request).await.ok()?;
            let mut body = Some(response).filter(|response| response.status().is_success())?.into_body();
            while body.frame().await.transpose().ok()?.is_some() {}
            line.sender.ready().await.ok().map(|()| self.lines.keep(line))
        };
        let _ = tokio::time::timeout(CATCH_UP_TIME, ask).await;
    }

    async fn put_back(self, mut line: Line, is_streamed: bool) {
        if line.sender.ready().await.is_ok() {
            self.lines.keep(line);
        }
        if is_streamed {
            self.catch_up().await;
        }
    }

    async fn deliver(&self, mut request: Request<Body>) -> Result<(Line, Response<Incoming>), Failure> {
        let (caller, mut attempts) = (&self.lines.caller, 0);
        while attempts < MAX_ATTEMPTS {
            let mut line = match self.lines.take_idle() {
                Some(line) => line,
                None => {
                    attempts += 1;
                    self.lines.connect().await?
                }
            };
            if line.sender.ready().await.is_err() {
                continue;
            }
            let headers = request.headers_mut();
            headers.insert(HOST, HeaderValue::from_static(tls::HOST));
            headers.insert(AUTHORIZATION, line.enclave.authorization(caller)?);
            headers.insert(header::CONVERSATION, self.conversation.clone());
            match caller.labels() {
                Labels::NONE => headers.remove(header::LABELS),
                labels => headers.insert(header::LABELS, labels.to_string().try_into().expect("names fit a header")),
            };
            match line.sender.try_send_request(request).await {
                Ok(mut response) => {
                    caller.add_labels(labels_in(response.headers())?);
                    response.extensions_mut().insert(AnsweredBy(line.enclave.key()));
                    return Ok((line, response));
                }
                // hyper gives a request back only if it has written none of it.
                Err(mut error) => request = error.take_message().ok_or_else(|| may_have_run(&error.into_error()))?,
            }
        }
        Err(lost("it was closed each time before the request was sent"))
    }
}

fn labels_in(headers: &HeaderMap) -> Result<Labels, Failure> {
    let unknown = || Failure::usage(Check::Request, "Strongroom-Labels has a name that this release does not know");
    let mut given = headers.get_all(header::LABELS).iter().map(|value| value.to_str().ok()?.parse::<Labels>().ok());
    given.try_fold(Labels::NONE, |all, more| Some(all | more?)).ok_or_else(unknown)
}

fn may_have_run(error: &hyper::Error) -> Failure {
    lost(format!("{error}; the request may have run, and was not sent again"))
}
