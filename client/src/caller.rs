//! A caller's connection to an enclave. Nothing is sent on it until the enclave's token has been checked, and a call
//! is never sent twice.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use strongroom_protocol::boot::Mode;
use strongroom_protocol::call::{
    CallResult, Credentials, FromCaller, MAX_INPUT_BYTES, MAX_TO_CALLER_BYTES, News, Notice, ServerListing, ToCaller,
    ToolListing,
};
use strongroom_protocol::link::Mismatch;
use strongroom_protocol::listing::offered_name;
use strongroom_protocol::tls::{self, Peer, Purpose};
use strongroom_protocol::token::Appraisal;
use strongroom_protocol::{Check, Failure, PublicKey, SigningKey, personal, wire};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::{broadcast, mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::io::{InspectReader, InspectWriter};
use tokio_util::sync::DropGuard;
use tokio_util::task::AbortOnDropHandle;

use crate::{Bundle, Connection, Question, TrustedEnclave};

const CONNECT_TIME: Duration = Duration::from_secs(15);
const PING_INTERVAL: Duration = Duration::from_secs(3);
/// A link that has moved nothing for this many pings is stalled.
const MISSED_PINGS: u32 = 5;
/// After this machine has slept, an enclave gets this long to answer a ping and to show a new token.
const WAKING_TIME: Duration = Duration::from_secs(3);
const WAKING_POLL: Duration = Duration::from_millis(20);
/// The token and the evidence are small. Only a checked enclave may send more.
const MAX_GREETING_BYTES: usize = 1 << 20;
/// Writing this much at once is a large input on its way, which holds up the pings behind it.
const LARGE_WRITE_BYTES: usize = 4096;
const QUEUED_NEWS: usize = 256;

/// A connection to an enclave whose token has been checked.
pub struct Client {
    pub tools: BTreeMap<String, ToolListing>,
    /// What this caller may use of each MCP server beside its tools.
    pub servers: BTreeMap<String, ServerListing>,
    shared: Arc<Shared>,
    outgoing: mpsc::UnboundedSender<FromCaller>,
    _conversation: AbortOnDropHandle<()>,
}

/// A call that the enclave answered, whether it succeeded or not.
pub struct Answer {
    pub result: CallResult,
    credentials: Arc<Credentials>,
}

struct Shared {
    expected: Connection,
    peer: PublicKey,
    state: Mutex<State>,
    /// When the link last moved, by the clock that goes on while this machine sleeps.
    moved_at: AtomicU64,
    news: broadcast::Sender<(String, News)>,
}

struct State {
    enclave: TrustedEnclave,
    credentials: Arc<Credentials>,
    last_id: u64,
    waiting: HashMap<u64, Waiting>,
    asking: HashMap<u64, oneshot::Sender<Result<personal::Answer, Failure>>>,
    broken: Option<Failure>,
}

struct Waiting {
    answer: oneshot::Sender<Answer>,
    notices: Option<mpsc::Sender<Notice>>,
    questions: Option<mpsc::Sender<Question>>,
    /// Dropping one withdraws its question.
    asked: HashMap<u64, DropGuard>,
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl Client {
    /// Tries each address in turn. If none serves, a refusal is reported before an outage.
    pub async fn connect(expected: &Connection, key: &SigningKey) -> Result<Self, Failure> {
        let tls = tls::Client::new(Purpose::Call, key, Peer::JudgedLater);
        let mut failures = Vec::new();
        for address in &expected.addresses {
            match timeout(CONNECT_TIME, Self::connect_to(address, expected, &tls)).await {
                Ok(Ok(client)) => return Ok(client),
                Ok(Err(failure)) => failures.push(failure),
                Err(_) => failures.push(unreachable(address, "it does not answer")),
            }
        }
        let none = || Failure::usage(Check::Input, "the connection file has no address; give `push` the launcher's");
        Err(failures.into_iter().min_by_key(|failure| failure.kind as u8).unwrap_or_else(none))
    }

    async fn connect_to(address: &str, expected: &Connection, tls: &tls::Client) -> Result<Self, Failure> {
        let opened = async {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            tls.connect(stream).await
        };
        let mut channel = opened.await.map_err(|error| match Mismatch::behind(&error) {
            Some(mismatch) => mismatch.into(),
            None => unreachable(address, error),
        })?;
        let mut receive =
            async |limit| wire::receive(&mut channel.stream, limit).await.map_err(|error| unreachable(address, error));
        let mut credentials: Arc<Credentials> = match receive(MAX_GREETING_BYTES).await? {
            ToCaller::Credentials(credentials) => credentials.into(),
            ToCaller::Refused(failure) => return Err(unproven(failure)),
            _ => return Err(unreachable(address, "it did not show a token")),
        };
        let check =
            |credentials: &Credentials| TrustedEnclave::check(&credentials.token, expected, channel.peer, now());
        let checked = match check(&credentials) {
            Err(failure) if !is_only_expired(&failure) => return Err(failure),
            checked => checked,
        };
        let mut enclave = match checked {
            Ok(enclave) => enclave,
            Err(expired) => {
                let Ok(ToCaller::Credentials(renewed)) =
                    timeout(WAKING_TIME, receive(MAX_GREETING_BYTES)).await.map_err(|_| expired.clone())?
                else {
                    return Err(expired);
                };
                credentials = renewed.into();
                check(&credentials)?
            }
        };
        let hello = FromCaller::Hello { id_token: None, labels: Default::default() };
        wire::send(&mut channel.stream, &hello).await.map_err(|error| unreachable(address, error))?;
        let mut servers = BTreeMap::new();
        let tools = loop {
            let message = wire::receive(&mut channel.stream, MAX_TO_CALLER_BYTES).await;
            match message.map_err(|error| unreachable(address, error))? {
                ToCaller::Tools(tools) => break tools,
                ToCaller::Servers(listed) => servers = listed,
                ToCaller::Refused(failure) => return Err(failure),
                ToCaller::Credentials(renewed) => (enclave, credentials) = (check(&renewed)?, renewed.into()),
                _ => return Err(unreachable(address, "it did not list its tools")),
            }
        };
        let state =
            State { enclave, credentials, last_id: 0, waiting: HashMap::new(), asking: HashMap::new(), broken: None }
                .into();
        let (moved_at, news) = (now().into(), broadcast::Sender::new(QUEUED_NEWS));
        let shared = Arc::new(Shared { expected: expected.clone(), peer: channel.peer, state, moved_at, news });
        let (outgoing, queued) = mpsc::unbounded_channel();
        let conversation = tokio::spawn(shared.clone().converse(channel.stream, outgoing.clone(), queued));
        Ok(Self { tools, servers, shared, outgoing, _conversation: AbortOnDropHandle::new(conversation) })
    }

    pub fn mode(&self) -> Mode {
        self.shared.expected.mode
    }

    /// What the broker found when it last checked the enclave.
    pub fn appraisal(&self) -> Appraisal {
        self.shared.state().enclave.appraisal().clone()
    }

    /// False means that a call would not be sent or not arrive, so it is safe to connect afresh and make it there.
    /// Waits a moment after a sleep, since a connection that is still good keeps its `session` servers.
    pub async fn becomes_usable(&self) -> bool {
        let is_silent = || {
            let silence = now().saturating_sub(self.shared.moved_at.load(Ordering::Relaxed));
            silence > (PING_INTERVAL * MISSED_PINGS).as_secs()
        };
        if is_silent() {
            let _ = self.outgoing.send(FromCaller::Ping);
        }
        let waking = async {
            loop {
                let usable = self.shared.state().check_usable();
                match usable {
                    Ok(()) if !is_silent() => return true,
                    Err(failure) if !is_only_expired(&failure) => return false,
                    _ => tokio::time::sleep(WAKING_POLL).await,
                }
            }
        };
        timeout(WAKING_TIME, waking).await.unwrap_or(false)
    }

    /// Servers' news from now on, each with the server's name.
    pub fn news(&self) -> broadcast::Receiver<(String, News)> {
        self.shared.news.subscribe()
    }

    /// `input` is JSON text. Dropping the future cancels the call. Notices that do not fit in the channel are dropped,
    /// and a server's questions are refused. A tool may also be called by the name that agents are offered.
    pub async fn call(
        &self,
        tool: &str,
        input: String,
        notices: Option<mpsc::Sender<Notice>>,
    ) -> Result<Answer, Failure> {
        self.call_answering(tool, input, notices, None).await
    }

    /// As [`Self::call`], and passes on what a server asks meanwhile. Both channels close when the call ends.
    pub async fn call_answering(
        &self,
        tool: &str,
        input: String,
        notices: Option<mpsc::Sender<Notice>>,
        questions: Option<mpsc::Sender<Question>>,
    ) -> Result<Answer, Failure> {
        if input.len() > MAX_INPUT_BYTES {
            return Err(Failure::usage(
                Check::Input,
                format!("the input is larger than the limit of {MAX_INPUT_BYTES} bytes"),
            ));
        }
        let (answer, answered) = oneshot::channel();
        let id = {
            let mut state = self.shared.state();
            state.check_usable()?;
            state.last_id += 1;
            let id = state.last_id;
            state.waiting.insert(id, Waiting { answer, notices, questions, asked: HashMap::new() });
            id
        };
        let _cancels = CancelIfUnanswered(self, id);
        let _ = self.outgoing.send(FromCaller::Call { id, tool: self.own_name(tool).into(), input });
        answered.await.map_err(|_| {
            // Whatever broke the connection, this call was not refused.
            let Failure { message, .. } = self.shared.state().broken.clone().unwrap_or_else(|| lost("it was closed"));
            Failure::unavailable(Check::Connection, message + "; the call may have run, and was not sent again")
        })
    }

    /// Asks about what is held for this caller alone.
    pub async fn personal(&self, request: personal::Request) -> Result<personal::Answer, Failure> {
        let (answer, answered) = oneshot::channel();
        {
            let mut state = self.shared.state();
            state.check_usable()?;
            state.last_id += 1;
            let id = state.last_id;
            state.asking.insert(id, answer);
            let _ = self.outgoing.send(FromCaller::Personal { id, request });
        }
        answered.await.map_err(|_| lost("it was closed"))?
    }

    fn own_name<'a>(&'a self, tool: &'a str) -> &'a str {
        if self.tools.contains_key(tool) {
            return tool;
        }
        self.tools.keys().find(|name| offered_name(name) == tool).map_or(tool, String::as_str)
    }
}

struct CancelIfUnanswered<'a>(&'a Client, u64);

impl Drop for CancelIfUnanswered<'_> {
    fn drop(&mut self) {
        if self.0.shared.state().waiting.remove(&self.1).is_some() {
            let _ = self.0.outgoing.send(FromCaller::Cancel { id: self.1 });
        }
    }
}

impl Answer {
    pub fn receipt(&self) -> Option<Bundle> {
        let Credentials { token, proof } = (*self.credentials).clone();
        let receipt = self.result.receipt.clone()?;
        Some(Bundle {
            version: Bundle::VERSION,
            signed: receipt.signed,
            salt: receipt.salt,
            token,
            proof,
            children: Vec::new(),
        })
    }
}

fn unreachable(address: &str, cause: impl ToString) -> Failure {
    let message =
        format!("no enclave answers at {address}: {}; check that it is launched and ready", cause.to_string());
    Failure::unavailable(Check::Connection, message)
}

fn lost(cause: impl ToString) -> Failure {
    Failure::unavailable(Check::Connection, format!("the connection to the enclave was lost: {}", cause.to_string()))
}

/// A token's time is checked last, so this one is the right enclave's.
fn is_only_expired(failure: &Failure) -> bool {
    failure.check == Check::TokenExpired
}

/// A refusal comes before any token, so anyone could have written it. It must not pass for a tool's or a user's fault.
fn unproven(failure: Failure) -> Failure {
    match failure.kind {
        strongroom_protocol::FailureKind::Refused => failure,
        _ => Failure::unavailable(failure.check, failure.message),
    }
}

impl State {
    fn check_usable(&self) -> Result<(), Failure> {
        self.broken.clone().map_or_else(|| self.enclave.check_current(now()), Err)
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic holds a connection's state")
    }

    async fn converse(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite,
        outgoing: mpsc::UnboundedSender<FromCaller>,
        mut queued: mpsc::UnboundedReceiver<FromCaller>,
    ) {
        let has_moved = AtomicBool::new(true);
        let (reader, writer) = tokio::io::split(stream);
        let moved = || {
            has_moved.store(true, Ordering::Relaxed);
            self.moved_at.store(now(), Ordering::Relaxed);
        };
        let mut reader = InspectReader::new(reader, |_| moved());
        let mut writer = InspectWriter::new(writer, |bytes| {
            if bytes.len() >= LARGE_WRITE_BYTES {
                moved();
            }
        });
        let read = async {
            loop {
                let received = wire::receive(&mut reader, MAX_TO_CALLER_BYTES).await.map_err(lost);
                if let Err(failure) = received.and_then(|message| self.receive(message, &outgoing)) {
                    return failure;
                }
            }
        };
        let write = async {
            while let Some(message) = queued.recv().await {
                if let Err(error) = wire::send(&mut writer, &message).await {
                    return lost(error);
                }
            }
            lost("it was closed")
        };
        let watch = async {
            let mut missed = 0;
            while missed < MISSED_PINGS {
                tokio::time::sleep(PING_INTERVAL).await;
                missed = if has_moved.swap(false, Ordering::Relaxed) { 0 } else { missed + 1 };
                let _ = outgoing.send(FromCaller::Ping);
            }
            lost(format!("nothing has come for {:?}", PING_INTERVAL * MISSED_PINGS))
        };
        let failure =
            tokio::select! { failure = read => failure, failure = write => failure, failure = watch => failure };
        let mut state = self.state();
        state.broken = Some(failure);
        state.waiting.clear();
        state.asking.clear();
    }

    fn receive(&self, message: ToCaller, outgoing: &mpsc::UnboundedSender<FromCaller>) -> Result<(), Failure> {
        let mut state = self.state();
        match message {
            ToCaller::Credentials(credentials) => {
                match TrustedEnclave::check(&credentials.token, &self.expected, self.peer, now()) {
                    Ok(enclave) => (state.enclave, state.credentials) = (enclave, credentials.into()),
                    // It was on its way when this machine went to sleep. No new call is sent until a newer one comes.
                    Err(failure) if is_only_expired(&failure) => {}
                    Err(failure) => return Err(failure),
                }
            }
            ToCaller::Finished { id, result } => {
                if let Some(waiting) = state.waiting.remove(&id) {
                    let _ = waiting.answer.send(Answer { result: *result, credentials: state.credentials.clone() });
                }
            }
            ToCaller::Notice { id, notice } => {
                if let Some(notices) = state.waiting.get(&id).and_then(|waiting| waiting.notices.as_ref()) {
                    let _ = notices.try_send(notice);
                }
            }
            ToCaller::Question { id, question: number, topic, params } => {
                // It refuses itself unless it is passed on.
                let (question, withdraws) = Question::new(number, topic, params, outgoing.clone());
                match state.waiting.get_mut(&id) {
                    Some(Waiting { questions: Some(questions), asked, .. }) => {
                        if questions.try_send(question).is_ok() {
                            asked.insert(number, withdraws);
                        }
                    }
                    // Before `withdraws`, or it would count as withdrawn and not answer.
                    _ => drop(question),
                }
            }
            ToCaller::Withdrawn { id, question } => {
                state.waiting.get_mut(&id).map(|waiting| waiting.asked.remove(&question));
            }
            ToCaller::News { server, news } => _ = self.news.send((server, news)),
            ToCaller::Refused(failure) => return Err(failure),
            ToCaller::Personal { id, answer } => _ = state.asking.remove(&id).map(|asked| asked.send(answer)),
            ToCaller::Servers(_) | ToCaller::Tools(_) | ToCaller::Pong => {}
            ToCaller::Evidence(_) | ToCaller::Deployment(_) | ToCaller::Labels(_) => {}
        }
        Ok(())
    }
}
