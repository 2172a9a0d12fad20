//! MCP on standard input and output, where every request gets an answer. By itself rmcp gives none to a line that it
//! cannot parse, to a request whose id is in use, or to one that still runs when it stops.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use rmcp::model::{ClientJsonRpcMessage, ClientNotification, JsonRpcMessage, RequestId, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader, Empty};
use tokio::task::JoinHandle;

use super::message::{Arriving, id_in_use};

const READ_BYTES: usize = 64 << 10;
/// An agent that has closed our input may not read our output either.
const LAST_ANSWERS_TIME: Duration = Duration::from_secs(1);

/// rmcp gets each request under an id that is used once. Otherwise it would give a cancelled request's late answer to
/// a new request with the same id.
#[derive(Default)]
struct Unanswered {
    count: i64,
    ours: HashMap<RequestId, RequestId>,
    theirs: HashMap<RequestId, RequestId>,
}

impl Unanswered {
    /// Gives our id, or `None` if the agent's is in use.
    fn begin(&mut self, theirs: &RequestId) -> Option<RequestId> {
        if self.ours.contains_key(theirs) {
            return None;
        }
        self.count += 1;
        let ours = RequestId::Number(self.count);
        self.ours.insert(theirs.clone(), ours.clone());
        self.theirs.insert(ours.clone(), theirs.clone());
        Some(ours)
    }

    /// Gives our id.
    fn cancel(&mut self, theirs: &RequestId) -> Option<RequestId> {
        self.ours.remove(theirs).inspect(|ours| _ = self.theirs.remove(ours))
    }

    /// Gives the agent's id.
    fn finish(&mut self, ours: &RequestId) -> Option<RequestId> {
        self.theirs.remove(ours).inspect(|theirs| _ = self.ours.remove(theirs))
    }
}

pub(super) struct Lines<R, W: AsyncWrite> {
    input: BufReader<R>,
    output: AsyncRwTransport<RoleServer, Empty, W>,
    line: Arriving,
    unanswered: Unanswered,
    /// The bridge has made a request of its own.
    has_asked: bool,
    /// Writes the answers to a rejected line. No more is read meanwhile, so they cannot pile up.
    answering: Option<JoinHandle<()>>,
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Send + Unpin + 'static> Lines<R, W> {
    pub(super) fn new(input: R, output: W) -> Self {
        let output = AsyncRwTransport::new(tokio::io::empty(), output);
        let input = BufReader::with_capacity(READ_BYTES, input);
        let (line, unanswered) = Default::default();
        Self { input, output, line, unanswered, has_asked: false, answering: None }
    }

    /// Gives the message for rmcp, or the answers that take its place.
    fn take(&mut self, line: &Arriving) -> Result<ClientJsonRpcMessage, Vec<ServerJsonRpcMessage>> {
        let mut message = line.parse().map_err(|rejected| rejected.answers)?;
        match &mut message {
            JsonRpcMessage::Request(request) => {
                request.id = self.unanswered.begin(&request.id).ok_or_else(|| vec![id_in_use(request.id.clone())])?;
            }
            JsonRpcMessage::Notification(notice) => {
                if let ClientNotification::CancelledNotification(cancelled) = &mut notice.notification
                    && let Some(id) = &mut cancelled.params.request_id
                {
                    *id = self.unanswered.cancel(id).ok_or_else(Vec::new)?;
                }
            }
            JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_) if self.has_asked => {}
            // Before `initialize` rmcp would end the session over an answer.
            JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_) => return Err(Vec::new()),
        }
        Ok(message)
    }

    fn send_all(&mut self, answers: Vec<ServerJsonRpcMessage>) -> JoinHandle<()> {
        let mut sends = Vec::new();
        for answer in answers {
            sends.push(self.output.send(answer));
        }
        tokio::spawn(async move {
            for send in sends {
                let _ = send.await;
            }
        })
    }

    /// Cancel-safe. `None` at the end of the input.
    async fn next_line(&mut self) -> Option<Arriving> {
        loop {
            let available = self.input.fill_buf().await.ok()?;
            if available.is_empty() {
                return Some(std::mem::take(&mut self.line)).filter(|last| !last.is_blank());
            }
            let end = available.iter().position(|byte| *byte == b'\n');
            let length = end.map_or(available.len(), |end| end + 1);
            self.line.extend(&available[..length]);
            self.input.consume(length);
            if end.is_some() {
                return Some(std::mem::take(&mut self.line));
            }
        }
    }
}

impl<R: AsyncRead + Send + Unpin, W: AsyncWrite + Send + Unpin + 'static> Transport<RoleServer> for Lines<R, W> {
    type Error = io::Error;

    fn send(&mut self, mut message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.has_asked |= matches!(message, JsonRpcMessage::Request(_));
        let id = match &mut message {
            JsonRpcMessage::Response(response) => Some(&mut response.id),
            JsonRpcMessage::Error(error) => error.id.as_mut(),
            _ => None,
        };
        let is_awaited = id.is_none_or(|id| self.unanswered.finish(id).map(|theirs| *id = theirs).is_some());
        let sending = is_awaited.then(|| self.output.send(message));
        async move {
            match sending {
                Some(sending) => sending.await,
                None => Ok(()),
            }
        }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            if let Some(answering) = &mut self.answering {
                let _ = answering.await;
                self.answering = None;
            }
            let line = self.next_line().await?;
            match self.take(&line) {
                Ok(message) => return Some(message),
                Err(_) if line.is_blank() => {}
                Err(answers) => self.answering = Some(self.send_all(answers)),
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        let cause = "the bridge's input was closed, so the request was cancelled; a call may have taken effect";
        let answer = |id| ServerJsonRpcMessage::error(ErrorData::internal_error(cause, None), Some(id));
        let answers = std::mem::take(&mut self.unanswered).ours.into_keys().map(answer).collect();
        tokio::time::timeout(LAST_ANSWERS_TIME, self.send_all(answers)).await??;
        self.output.close().await
    }
}
