//! JSON-RPC with a server, one message a line. Nothing that it writes is trusted: what is not a message goes to its log.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use strongroom_protocol::call::Notice;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::transport::Streams;
use crate::call::Call;

/// A listing and a result's envelope must fit, however small the output limit is.
const MIN_LINE_BYTES: u64 = 8 << 20;
const MAX_NOTIFICATION_BYTES: usize = 256 << 10;
/// More than a caller is shown, so that a secret which the cut halves is not among what it sees.
const KEPT_LOG_BYTES: usize = 256 << 10;
const QUEUED_LINES: usize = 64;
const LOG_LEVELS: [&str; 8] = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

pub(super) enum Reply {
    Result(Box<RawValue>),
    Error(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Broken {
    Closed,
    LineTooLong,
}

pub(super) struct Connection {
    shared: Arc<Shared>,
    _streams: [AbortOnDropHandle<()>; 2],
    diagnostics: tokio::sync::Mutex<Option<AbortOnDropHandle<()>>>,
}

struct Shared {
    outgoing: mpsc::Sender<String>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    last_id: u64,
    waiting: BTreeMap<u64, (oneshot::Sender<Reply>, Weak<Call>)>,
    log: Vec<u8>,
    pub(super) broken: Option<Broken>,
    /// The server has said that its tools changed since they were last checked.
    pub(super) listing_changed: bool,
    /// A request was given up, and the server may be stuck in it.
    pub(super) abandoned: bool,
}

impl State {
    pub(super) fn is_idle(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn take_log(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.log)
    }

    fn append_log(&mut self, text: &[u8]) {
        self.log.extend_from_slice(&text[text.len().saturating_sub(KEPT_LOG_BYTES)..]);
        if self.log.len() > 2 * KEPT_LOG_BYTES {
            self.log.drain(..self.log.len() - KEPT_LOG_BYTES);
        }
    }
}

impl Connection {
    pub(super) fn new(Streams { input: stdin, output: stdout, log: stderr, .. }: Streams, output_limit: u64) -> Self {
        let (outgoing, queued) = mpsc::channel(QUEUED_LINES);
        let shared = Arc::new(Shared { outgoing, state: Mutex::default() });
        let reading = tokio::spawn(shared.clone().read_messages(stdout, output_limit + MIN_LINE_BYTES));
        let diagnostics = Some(AbortOnDropHandle::new(tokio::spawn(shared.clone().read_log(stderr)))).into();
        let _streams = [reading, tokio::spawn(write_lines(stdin, queued))].map(AbortOnDropHandle::new);
        Self { shared, _streams, diagnostics }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.shared.state()
    }

    /// `params` gets the request's number, which is also its progress token, and returns one line of JSON. The server's
    /// progress and log messages go to `listener`. Dropping the future cancels the request.
    pub(super) async fn request(
        &self,
        method: &str,
        params: impl FnOnce(u64) -> String,
        listener: Weak<Call>,
    ) -> Result<Reply, Broken> {
        let (sender, reply) = oneshot::channel();
        let id = {
            let mut state = self.state();
            state.broken.map_or(Ok(()), Err)?;
            state.last_id += 1;
            let id = state.last_id;
            state.waiting.insert(id, (sender, listener));
            id
        };
        let _cancels = Outstanding { shared: &self.shared, id };
        let line = format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"method\":\"{method}\",\"params\":{}}}\n", params(id));
        // If the server has closed its input, its output will close too, and say more.
        let _ = self.shared.outgoing.send(line).await;
        reply.await.map_err(|_| self.state().broken.unwrap_or(Broken::Closed))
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
            self.shared.send(json!({ "method": "notifications/cancelled", "params": { "requestId": self.id } }));
        }
    }
}

#[derive(Deserialize)]
struct Message<'a> {
    jsonrpc: &'a str,
    id: Option<Id>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

#[derive(Deserialize, serde::Serialize)]
#[serde(untagged)]
enum Id {
    Number(u64),
    Text(String),
}

impl<'a> Message<'a> {
    /// Text printed without a newline runs into the next message, so that is looked for where JSON could begin.
    fn within(line: &'a [u8]) -> Option<(&'a [u8], Self)> {
        let (stray, json) = line.split_at(line.iter().position(|byte| *byte == b'{')?);
        serde_json::from_slice::<Self>(json)
            .ok()
            .filter(|message| message.jsonrpc == "2.0")
            .map(|message| (stray, message))
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic holds a server's state")
    }

    /// A server that does not read its input loses these.
    fn send(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        let _ = self.outgoing.try_send(format!("{message}\n"));
    }

    async fn read_messages(self: Arc<Self>, stdout: impl AsyncRead + Unpin, max_line: u64) {
        let mut stdout = BufReader::with_capacity(64 << 10, stdout);
        let broken = loop {
            let mut line = Vec::new();
            match (&mut stdout).take(max_line + 1).read_until(b'\n', &mut line).await {
                Ok(0) | Err(_) => break Broken::Closed,
                Ok(read) if read as u64 > max_line => break Broken::LineTooLong,
                Ok(_) => match Message::within(&line) {
                    Some((stray, message)) => {
                        self.state().append_log(stray);
                        self.take(message);
                    }
                    None => self.state().append_log(&line),
                },
            }
            // Lines that are already buffered would otherwise keep other calls, and this one's news, waiting.
            tokio::task::yield_now().await;
        };
        let mut state = self.state();
        state.broken = Some(broken);
        state.waiting.clear();
    }

    fn take(&self, message: Message) {
        match (message.method.as_deref(), message.id) {
            (Some("ping"), Some(id)) => self.send(json!({ "id": id, "result": {} })),
            (Some(_), Some(id)) => {
                let error = json!({ "code": -32601, "message": "Strongroom answers no requests from servers" });
                self.send(json!({ "id": id, "error": error }));
            }
            (Some("notifications/tools/list_changed"), None) => self.state().listing_changed = true,
            (Some(method), None) => {
                let params = message.params.filter(|params| params.get().len() <= MAX_NOTIFICATION_BYTES);
                params.and_then(|params| self.pass_on(method, &serde_json::from_str(params.get()).ok()?));
            }
            (None, Some(Id::Number(id))) => {
                let reply = match message.result {
                    Some(result) if message.error.is_none() => Reply::Result(result.to_owned()),
                    _ => Reply::Error(message.error.and_then(error_text).unwrap_or("its reply has no result".into())),
                };
                let waiting = self.state().waiting.remove(&id);
                waiting.map(|(sender, _)| sender.send(reply));
            }
            (None, _) => {}
        }
    }

    fn pass_on(&self, method: &str, params: &Value) -> Option<()> {
        let text = |key| params.get(key).and_then(Value::as_str).map(String::from);
        let (listener, notice) = match method {
            "notifications/progress" => {
                let listener = self.state().waiting.get(&params.get("progressToken")?.as_u64()?)?.1.clone();
                let (progress, total) =
                    (params.get("progress")?.as_f64()?, params.get("total").and_then(Value::as_f64));
                (listener, Notice::Progress { progress, total, message: text("message") })
            }
            // A log message names no request. All of a server's requests come from one caller, so any will do.
            "notifications/message" => {
                let listener = self.state().waiting.last_key_value()?.1.1.clone();
                let level = text("level").filter(|level| LOG_LEVELS.contains(&level.as_str()))?;
                (listener, Notice::Log { level, logger: text("logger"), data: params.get("data")?.to_string() })
            }
            _ => return None,
        };
        listener.upgrade().map(|call| call.notify(notice))
    }

    async fn read_log(self: Arc<Self>, mut stderr: impl AsyncRead + Unpin) {
        let mut chunk = vec![0; 8 << 10];
        while let Ok(read @ 1..) = stderr.read(&mut chunk).await {
            self.state().append_log(&chunk[..read]);
        }
    }
}

fn error_text(error: &RawValue) -> Option<String> {
    #[derive(Deserialize)]
    struct Error {
        message: String,
    }

    let error: Error = serde_json::from_str(error.get()).ok()?;
    Some(if error.message.len() > MAX_NOTIFICATION_BYTES {
        "its message is too long to show".into()
    } else {
        error.message
    })
}

async fn write_lines(mut stdin: impl AsyncWrite + Unpin, mut queued: mpsc::Receiver<String>) {
    while let Some(line) = queued.recv().await {
        if stdin.write_all(line.as_bytes()).await.is_err() {
            return;
        }
    }
}
