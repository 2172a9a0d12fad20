//! The bytes of one request to an agent and of its response. They are counted and hashed as they pass.

use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header, response};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use strongroom_gateway::StreamScrubber;
use strongroom_protocol::{Check, Digest, Failure};
use strongroom_sandbox::Limit;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::heads;
use super::process::{Connection, Process};
use crate::call::Call;
use crate::web::{self, Body};

const CHUNK_BYTES: usize = 16 << 10;
/// How long an agent may go on after its caller has closed a WebSocket, or a caller take to read a response's end.
const CLOSING_TIME: Duration = Duration::from_secs(2);
/// A sandbox's connections break a moment before it is known why.
const ENDING_TIME: Duration = Duration::from_millis(200);

/// OpenAI's libraries close a stream when they have read this, without waiting for its end.
const LAST_EVENT: &[u8] = b"data: [DONE]";

/// One direction's salted digest.
pub(super) struct Tally {
    digest: Context,
    bytes: u64,
}

impl Tally {
    pub(super) fn new<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut digest = Context::new(&SHA256);
        parts.into_iter().for_each(|part| digest.update(part));
        Self { digest, bytes: 0 }
    }

    fn add(&mut self, bytes: &[u8], call: &Call) -> Result<(), Failure> {
        let limits = &call.actor.grants().limits;
        self.bytes += bytes.len() as u64;
        if self.bytes > limits.output {
            return Err(Limit::Output.failure(limits));
        }
        self.digest.update(bytes);
        Ok(())
    }

    pub(super) fn finish(self) -> Digest {
        Digest(self.digest.finish().as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }
}

/// The way back to the caller. What would complete the response is kept until the request has been concluded, so that a
/// caller who has a whole response knows that its files are stored and its place is free.
pub(super) struct Exchange {
    pub(super) input: Tally,
    pub(super) output: Tally,
    respond: Option<oneshot::Sender<Response<Body>>>,
    /// Gives the enclave's own headers, as they are when the head leaves.
    own_headers: Box<dyn Fn() -> HeaderMap + Send + Sync>,
    last: Last,
}

enum Last {
    Nothing,
    Head(response::Parts),
    Chunk(mpsc::Sender<Result<Bytes, Failure>>, Bytes),
}

fn gone() -> Failure {
    Failure::tool(Check::Cancelled, "the caller went away")
}

impl Exchange {
    pub(super) fn new(
        [input, output]: [Tally; 2],
        respond: oneshot::Sender<Response<Body>>,
        own_headers: impl Fn() -> HeaderMap + Send + Sync + 'static,
    ) -> Self {
        Self { input, output, respond: Some(respond), own_headers: Box::new(own_headers), last: Last::Nothing }
    }

    fn respond(&mut self, mut response: Response<Body>) {
        response.headers_mut().extend((self.own_headers)());
        self.respond.take().map(|respond| respond.send(response));
    }

    pub(super) async fn run(
        &mut self,
        call: &Call,
        (process, mut connection): (&Process, Connection),
        request: Request<Bytes>,
    ) -> Result<(), Failure> {
        let (mut head, body) = request.into_parts();
        let upgrade = head.extensions.remove::<OnUpgrade>().filter(|_| heads::asks_for_socket(&head.headers));
        let is_masked = call.services.deployment.readable_secrets_of(call.actor.grants()).next().is_some();
        if is_masked && upgrade.is_some() {
            let message = "this agent can read a secret, which could not be masked on a WebSocket; drop `reveal`";
            return Err(Failure::refused(Check::Agent, message));
        }
        heads::for_agent(&mut head, &process.authority(), &call.actor.caller, is_masked);
        let asked = head.uri.clone();
        let asking = connection.sender.send_request(Request::from_parts(head, Full::new(body)));
        let answered = tokio::select! {
            answered = asking => answered,
            () = self.respond.as_mut().expect("it has not responded").closed() => return Err(gone()),
        };
        let mut response = match answered {
            Ok(response) => response,
            Err(error) => return Err(broken(call, process, error).await),
        };
        let upgraded = hyper::upgrade::on(&mut response);
        let (mut head, body) = response.into_parts();
        call.record().activity.status = Some(head.status.as_u16());
        heads::for_caller(&mut head, &process.authority(), &call.tool, asked.path());
        if is_masked {
            mask(call, &mut head.headers)?;
        }
        match (head.status == StatusCode::SWITCHING_PROTOCOLS, upgrade) {
            (false, _) => self.stream(call, process, Response::from_parts(head, body), is_masked).await,
            (true, Some(upgrade)) => {
                self.respond(Response::from_parts(head, Body::default()));
                self.relay(call, upgrade, upgraded).await
            }
            (true, None) => Err(Failure::tool(Check::Agent, "the agent switches to a protocol that was not asked for")),
        }
    }

    async fn stream(
        &mut self,
        call: &Call,
        process: &Process,
        response: Response<Incoming>,
        is_masked: bool,
    ) -> Result<(), Failure> {
        let (head, mut body) = response.into_parts();
        if body.is_end_stream() {
            self.last = Last::Head(head);
            return Ok(());
        }
        let (chunks, mut queued) = mpsc::channel(4);
        let frames =
            stream::poll_fn(move |context| queued.poll_recv(context)).map(|chunk: Result<_, _>| chunk.map(Frame::data));
        self.respond(Response::from_parts(head, StreamBody::new(frames).boxed_unsync()));
        self.last = Last::Chunk(chunks.clone(), Bytes::new());
        let mut scrubber = is_masked.then(|| StreamScrubber::new(call.actor.keyring.scrubber.clone()));
        let mut tail = Vec::new();
        loop {
            let abandoned = async {
                chunks.closed().await;
                if tail.trim_ascii_end().ends_with(LAST_EVENT) {
                    tokio::time::sleep(CLOSING_TIME).await;
                }
            };
            let frame = tokio::select! {
                biased;
                frame = body.frame() => frame.transpose(),
                () = abandoned => return Err(gone()),
            };
            let (mut data, is_last) = match frame {
                Ok(Some(frame)) => (frame.into_data().unwrap_or_default(), body.is_end_stream()),
                Ok(None) => (Bytes::new(), true),
                Err(error) => return Err(broken(call, process, error).await),
            };
            if let Some(scrubber) = &mut scrubber {
                let passed = [Some(scrubber.push(&data)), is_last.then(|| scrubber.finish())].into_iter().flatten();
                let passed = passed.inspect(|(_, masked)| call.record_masked(masked));
                data = Vec::from_iter(passed.map(|(bytes, _)| bytes)).concat().into();
            }
            if is_last {
                self.output.add(&data, call)?;
                self.last = Last::Chunk(chunks, data);
                return Ok(());
            }
            let room = chunks.reserve().await.map_err(|_| gone())?;
            self.output.add(&data, call)?;
            tail.extend_from_slice(&data[data.len().saturating_sub(2 * LAST_EVENT.len())..]);
            tail.drain(..tail.len().saturating_sub(2 * LAST_EVENT.len()));
            room.send(Ok(data));
        }
    }

    async fn relay(&mut self, call: &Call, caller: OnUpgrade, agent: OnUpgrade) -> Result<(), Failure> {
        let (caller, agent) = tokio::try_join!(caller, agent).map_err(|_| gone())?;
        let (from_caller, to_caller) = tokio::io::split(TokioIo::new(caller));
        let (from_agent, to_agent) = tokio::io::split(TokioIo::new(agent));
        let inward = async {
            pass(from_caller, to_agent, &mut self.input, call).await?;
            tokio::time::sleep(CLOSING_TIME).await;
            Ok(())
        };
        tokio::select! {
            ended = inward => ended,
            ended = pass(from_agent, to_caller, &mut self.output, call) => ended,
        }
    }

    /// Completes the response, or shows that it failed. Returns the digests of the input and the output.
    pub(super) fn finish(mut self, failure: Option<&Failure>) -> [Digest; 2] {
        match (std::mem::replace(&mut self.last, Last::Nothing), failure.cloned()) {
            (Last::Chunk(chunks, last), failure) => {
                tokio::spawn(async move { chunks.send(failure.map_or(Ok(last), Err)).await.ok() });
            }
            (_, Some(failure)) => self.respond(web::refusal(failure)),
            (Last::Head(head), None) => self.respond(Response::from_parts(head, Body::default())),
            (Last::Nothing, None) => {}
        }
        [self.input, self.output].map(Tally::finish)
    }
}

async fn pass(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    tally: &mut Tally,
    call: &Call,
) -> Result<(), Failure> {
    let mut chunk = vec![0; CHUNK_BYTES];
    while let Ok(length @ 1..) = from.read(&mut chunk).await {
        tally.add(&chunk[..length], call)?;
        if to.write_all(&chunk[..length]).await.is_err() || to.flush().await.is_err() {
            break;
        }
    }
    let _ = timeout(CLOSING_TIME, to.shutdown()).await;
    Ok(())
}

fn mask(call: &Call, headers: &mut HeaderMap) -> Result<(), Failure> {
    if headers.get(header::CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
        let message = "the agent can read a secret, and compressed a response unasked, which could not be masked";
        return Err(Failure::tool(Check::Agent, message));
    }
    for value in headers.values_mut() {
        let mut bytes = value.as_bytes().to_vec();
        call.scrub(&mut bytes);
        *value = HeaderValue::from_bytes(&bytes).expect("a mask fits a header");
    }
    Ok(())
}

async fn broken(call: &Call, process: &Process, error: hyper::Error) -> Failure {
    let usual = |_| Failure::tool(Check::Agent, format!("agent `{}` gave no whole response: {error}", call.tool));
    let failure = timeout(ENDING_TIME, process.instance.sandbox().failure()).await.unwrap_or_else(usual);
    process.with_log(failure, &call.actor.keyring.scrubber).await
}
