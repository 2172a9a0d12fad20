//! JSON-RPC with a server, one message a line. Nothing that it writes is trusted: what is not a message goes to its log.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::message::{self, Message, Reply};
use super::news::{self, Audience};
use super::questions::{self, Asked, Terms};
use super::transport::{Streams, Undelivered};
use crate::call::Call;

/// A listing and a result's envelope must fit, however small the output limit is.
const MIN_LINE_BYTES: u64 = 8 << 20;
const MAX_NOTIFICATION_BYTES: usize = 256 << 10;
/// More than a caller is shown, so that a secret which the cut halves is not among what it sees.
const KEPT_LOG_BYTES: usize = 256 << 10;
const QUEUED_LINES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Broken {
    Closed,
    LineTooLong,
}

pub(super) enum NoReply {
    Broken(Broken),
    Undelivered(Undelivered),
}

pub(super) struct Connection {
    pub(super) shared: Arc<Shared>,
    pub(super) renewed: Arc<AtomicBool>,
    _streams: [AbortOnDropHandle<()>; 3],
    diagnostics: tokio::sync::Mutex<Option<AbortOnDropHandle<()>>>,
}

pub(super) struct Shared {
    pub(super) terms: Terms,
    pub(super) outgoing: mpsc::Sender<String>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    last_id: u64,
    waiting: BTreeMap<u64, Waiting>,
    log: Vec<u8>,
    pub(super) broken: Option<Broken>,
    /// The server has said that its tools changed since they were last checked.
    pub(super) listing_changed: bool,
    /// A request was given up, and the server may be stuck in it.
    pub(super) abandoned: bool,
    /// The `subscriptions/listen` request that stands open.
    pub(super) listening: Option<u64>,
    pub(super) asked: Asked,
    pub(super) audience: Option<Arc<Audience>>,
}

struct Waiting {
    reply: oneshot::Sender<Result<Reply, Undelivered>>,
    call: Weak<Call>,
}

impl State {
    pub(super) fn is_idle(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn call_of(&self, request: u64) -> Option<Arc<Call>> {
        self.waiting.get(&request)?.call.upgrade()
    }

    /// The calls that wait for the server, oldest first. All are of one connection.
    pub(super) fn calls(&self) -> Vec<Arc<Call>> {
        let calls = self.waiting.values().filter_map(|waiting| waiting.call.upgrade());
        calls.filter(|call| !call.over.is_cancelled()).collect()
    }

    pub(super) fn take_log(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.log)
    }

    pub(super) fn append_log(&mut self, text: &[u8]) {
        self.log.extend_from_slice(&text[text.len().saturating_sub(KEPT_LOG_BYTES)..]);
        if self.log.len() > 2 * KEPT_LOG_BYTES {
            self.log.drain(..self.log.len() - KEPT_LOG_BYTES);
        }
    }

    fn settle(&mut self, request: u64, reply: Result<Reply, Undelivered>) -> bool {
        self.listening.take_if(|listening| *listening == request);
        self.waiting.remove(&request).is_some_and(|waiting| waiting.reply.send(reply).is_ok())
    }
}

impl Connection {
    pub(super) fn new(mut streams: Streams, output_limit: u64, terms: Terms) -> Self {
        let undelivered = streams.take_undelivered();
        let Streams { input, output, log, renewed, .. } = streams;
        let (outgoing, queued) = mpsc::channel(QUEUED_LINES);
        let shared = Arc::new(Shared { terms, outgoing, state: Mutex::default() });
        let streams = [
            tokio::spawn(shared.clone().read_messages(output, output_limit + MIN_LINE_BYTES)),
            tokio::spawn(shared.clone().read_undelivered(undelivered)),
            tokio::spawn(write_lines(input, queued)),
        ];
        let diagnostics = Some(AbortOnDropHandle::new(tokio::spawn(shared.clone().read_log(log)))).into();
        Self { shared, renewed, _streams: streams.map(AbortOnDropHandle::new), diagnostics }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.shared.state()
    }

    /// `params` gets the request's number, which is also its progress token, and returns one line of JSON. The server's
    /// progress, log messages and questions go to `call`. Dropping the future cancels the request.
    pub(super) async fn request(
        &self,
        method: &str,
        params: impl FnOnce(u64) -> String,
        call: Weak<Call>,
    ) -> Result<Reply, NoReply> {
        let (reply, replied) = oneshot::channel();
        let id = {
            let mut state = self.state();
            state.broken.map_or(Ok(()), |broken| Err(NoReply::Broken(broken)))?;
            state.last_id += 1;
            let id = state.last_id;
            state.waiting.insert(id, Waiting { reply, call });
            id
        };
        let _cancels = Outstanding { shared: &self.shared, id };
        let line = format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"method\":\"{method}\",\"params\":{}}}\n", params(id));
        // If the server has closed its input, its output will close too, and say more.
        let _ = self.shared.outgoing.send(line).await;
        let replied = replied.await.map_err(|_| NoReply::Broken(self.state().broken.unwrap_or(Broken::Closed)))?;
        replied.map_err(NoReply::Undelivered)
    }

    pub(super) fn send(&self, message: Value) {
        self.shared.send(message);
    }

    /// Returns once the log has the last words of a server that has ended.
    pub(super) async fn finish_log(&self) {
        if let Some(reading) = self.diagnostics.lock().await.take() {
            let _ = reading.await;
        }
    }
}

struct Outstanding<'a> {
    shared: &'a Shared,
    id: u64,
}

impl Drop for Outstanding<'_> {
    fn drop(&mut self) {
        let mut state = self.shared.state();
        if state.waiting.remove(&self.id).is_some() {
            state.abandoned = true;
            self.shared.cancel(self.id);
        }
    }
}

impl Shared {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic holds a server's state")
    }

    /// A server that does not read its input loses these.
    pub(super) fn send(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        let _ = self.outgoing.try_send(format!("{message}\n"));
    }

    pub(super) fn cancel(&self, request: u64) {
        self.send(json!({ "method": "notifications/cancelled", "params": { "requestId": request } }));
    }

    async fn read_messages(self: Arc<Self>, stdout: impl AsyncRead + Unpin, max_line: u64) {
        let mut stdout = BufReader::with_capacity(64 << 10, stdout);
        let broken = loop {
            let mut line = Vec::new();
            match (&mut stdout).take(max_line + 1).read_until(b'\n', &mut line).await {
                Ok(0) | Err(_) => break Broken::Closed,
                Ok(read) if read as u64 > max_line => break Broken::LineTooLong,
                Ok(_) => self.take_line(&line),
            }
            // Lines that are already buffered would otherwise keep other calls, and this one's news, waiting.
            tokio::task::yield_now().await;
        };
        let mut state = self.state();
        state.broken = Some(broken);
        state.waiting.clear();
    }

    /// Text printed without a newline runs into the next message, so that is looked for where JSON could begin.
    fn take_line(self: &Arc<Self>, line: &[u8]) {
        let (stray, json) = line.split_at(memchr::memchr(b'{', line).unwrap_or(line.len()));
        let mut mended = Vec::new();
        let Some(message) = Message::parse(json, &mut mended) else { return self.state().append_log(line) };
        self.state().append_log(stray);
        match (message.method.as_deref(), message.id) {
            (Some(method), Some(id)) => questions::take(self, id, method, message.params),
            (Some(method), None) => {
                let params = message.params.map_or("{}", |params| params.get());
                if params.len() <= MAX_NOTIFICATION_BYTES {
                    self.take_notification(method, &serde_json::from_str(params).unwrap_or_default());
                }
            }
            (None, id) => {
                if let Some(request) = id.and_then(|id| message::number(id.get())) {
                    let reply = message.reply();
                    self.state().settle(request, Ok(reply));
                }
            }
        }
    }

    fn take_notification(&self, method: &str, params: &Value) {
        match method {
            "notifications/tools/list_changed" => self.state().listing_changed = true,
            "notifications/cancelled" => self.state().asked.withdraw(&params["requestId"]),
            // That request gets no other answer while all goes well.
            "notifications/subscriptions/acknowledged" => {
                let id = params["_meta"]["io.modelcontextprotocol/subscriptionId"].to_string();
                let (mut state, request) = (self.state(), message::number(&id));
                if request.is_some_and(|request| state.settle(request, Ok(Ok(Box::default())))) {
                    state.listening = request;
                }
            }
            _ => _ = news::pass_on(self, method, params),
        }
    }

    async fn read_undelivered(self: Arc<Self>, mut undelivered: mpsc::UnboundedReceiver<(u64, Undelivered)>) {
        while let Some((request, why)) = undelivered.recv().await {
            self.state().settle(request, Err(why));
        }
    }

    async fn read_log(self: Arc<Self>, mut stderr: impl AsyncRead + Unpin) {
        let mut chunk = vec![0; 8 << 10];
        while let Ok(read @ 1..) = stderr.read(&mut chunk).await {
            self.state().append_log(&chunk[..read]);
        }
    }
}

async fn write_lines(mut stdin: impl AsyncWrite + Unpin, mut queued: mpsc::Receiver<String>) {
    while let Some(line) = queued.recv().await {
        if stdin.write_all(line.as_bytes()).await.is_err() {
            return;
        }
    }
}
