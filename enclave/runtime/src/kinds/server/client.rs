//! The client's side of MCP, for revisions 2024-11-05 to 2026-07-28.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::try_join_all;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use strongroom_protocol::call::MAX_QUESTION_BYTES;
use strongroom_protocol::deployment::Program;
use strongroom_protocol::{Check, Failure};
use strongroom_sandbox::{Ending, Limit};
use tokio::time::timeout;

use super::connection::{Broken, Connection, NoReply};
use super::greeting::Greeting;
use super::message::{Reply, ServerError};
use super::questions::{self, MAX_OPEN_QUESTIONS, Terms};
use super::transport::{Streams, Undelivered};
use crate::call::Call;
use crate::peer::Peer;
use crate::thinking::MAX_QUESTIONS;

const LAST_REVISION_WITH_HANDSHAKE: &str = "2025-11-25";
const FIRST_REVISION_WITHOUT: &str = "2026-07-28";
/// How long a server that has closed its output is given to exit, so that its exit status can be told.
const EXIT_TIME: Duration = Duration::from_secs(2);
/// How long a server may take to answer a ping.
const PING_TIME: Duration = Duration::from_secs(3);
/// Before a request is sent again to a server that has asked only for that.
const ROUND_PAUSE: Duration = Duration::from_millis(250);

pub(super) struct Client {
    pub(super) connection: Connection,
    /// What each request says of us. Empty where a handshake has said it.
    meta: Map<String, Value>,
}

/// A result by which a server of revision 2026-07-28 asks questions, and for the request again with their answers.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Unfinished<'a> {
    result_type: String,
    #[serde(borrow)]
    input_requests: Option<&'a RawValue>,
    #[serde(borrow)]
    request_state: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct InputRequest<'a> {
    method: String,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

impl Client {
    pub(super) fn new(peer: &dyn Peer, streams: Streams, program: &Program) -> Self {
        Self { connection: Connection::new(streams, peer.limits().output, Terms::of(program)), meta: Map::new() }
    }

    pub(super) fn has_handshake(&self) -> bool {
        self.meta.is_empty()
    }

    /// Returns the server's greeting, or its reason for having no handshake. The handshake comes first, as some older
    /// servers exit at a method that they do not know.
    pub(super) async fn greet(&mut self, peer: &dyn Peer) -> Result<Result<Greeting, ServerError>, Failure> {
        let us = json!({ "name": "strongroom", "version": env!("CARGO_PKG_VERSION") });
        let capabilities = self.connection.shared.terms.capabilities();
        let hello =
            json!({ "protocolVersion": LAST_REVISION_WITH_HANDSHAKE, "capabilities": capabilities, "clientInfo": us });
        let greeting = self.request(peer, "initialize", hello).await?.map(|greeting| Greeting::read(&greeting));
        let Ok(said) = &greeting else {
            let members = [
                ("protocolVersion", json!(FIRST_REVISION_WITHOUT)),
                ("clientInfo", us),
                ("clientCapabilities", capabilities),
                ("logLevel", json!("debug")),
            ];
            self.meta.extend(members.map(|(key, value)| (format!("io.modelcontextprotocol/{key}"), value)));
            return Ok(greeting);
        };
        self.connection.send(json!({ "method": "notifications/initialized" }));
        if said.declares("logging") {
            // The bridge filters by the level that the agent asks for. No request has the number 0, so none waits.
            self.connection.send(json!({ "id": 0, "method": "logging/setLevel", "params": { "level": "debug" } }));
        }
        Ok(greeting)
    }

    /// Makes the request that a call stands for, as often as the server asks for it again. `members` are those of its
    /// parameters, as JSON text on one line, each followed by a comma. `None` means that the server had forgotten its
    /// session, and so has done nothing.
    pub(super) async fn exchange(
        &self,
        peer: &dyn Peer,
        call: &Arc<Call>,
        members: &str,
    ) -> Result<Option<Reply>, Failure> {
        let mut answers = String::new();
        for _ in 0..=MAX_QUESTIONS {
            let params = |id: u64| {
                let mut meta = self.meta.clone();
                meta.insert("progressToken".into(), id.into());
                format!(r#"{{{members}{answers}"_meta":{}}}"#, Value::from(meta))
            };
            let reply = match self.connection.request(call.role().method(), params, Arc::downgrade(call)).await {
                Err(NoReply::Undelivered(Undelivered::NewSession)) => return Ok(None),
                reply => self.unless_broken(peer, reply).await?,
            };
            let Ok(result) = &reply else { return Ok(Some(reply)) };
            if result.get().len() as u64 > peer.limits().output {
                return Err(Limit::Output.failure(peer.limits()));
            }
            match serde_json::from_str::<Unfinished>(result.get()) {
                Ok(unfinished) if unfinished.result_type == "input_required" => {
                    answers = self.answer(call, unfinished).await?;
                }
                _ => return Ok(Some(reply)),
            }
        }
        Err(Failure::tool(Check::Question, format!("the server asked for the call again {MAX_QUESTIONS} times")))
    }

    /// Gives the members that the next request adds.
    async fn answer(&self, call: &Arc<Call>, unfinished: Unfinished<'_>) -> Result<String, Failure> {
        let refused = |why| Failure::tool(Check::Question, format!("the server's question was refused: {why}"));
        let requests = unfinished.input_requests.map_or("{}", RawValue::get);
        if requests.len() > MAX_QUESTION_BYTES {
            return Err(refused(format!("it is larger than the limit of {MAX_QUESTION_BYTES} bytes")));
        }
        let requests: BTreeMap<String, InputRequest> =
            serde_json::from_str(requests).map_err(|_| malformed("a request for input"))?;
        let state = unfinished.request_state.map(|state| format!(r#""requestState":{state},"#));
        if requests.is_empty() {
            tokio::time::sleep(ROUND_PAUSE).await;
            return state.ok_or_else(|| malformed("a request for input"));
        }
        if requests.len() > MAX_OPEN_QUESTIONS || !call.role().is_deliberate() {
            return Err(refused(format!("only a tool, a prompt or a read may ask, {MAX_OPEN_QUESTIONS} at a time")));
        }
        let mut answers = Vec::new();
        for (key, InputRequest { method, params }) in &requests {
            answers.push(async move {
                let answer = self.connection.shared.terms.answer(call, method, *params).await;
                answer.map(|answer| format!("{}:{answer}", Value::from(key.as_str())))
            });
        }
        let answers = try_join_all(answers).await.map_err(refused)?.join(",");
        Ok(format!(r#"{}"inputResponses":{{{answers}}},"#, state.unwrap_or_default()))
    }

    /// A server that has asked for roots keeps them. It may have asked before it had a caller, or they may have changed.
    pub(super) async fn renew_roots(&self, peer: &dyn Peer, call: &Call) {
        if self.connection.state().asked.roots.is_none() {
            return;
        }
        let roots = Some(questions::roots_of(call).await);
        if std::mem::replace(&mut self.connection.state().asked.roots, roots.clone()) == roots {
            return;
        }
        self.connection.send(json!({ "method": "notifications/roots/list_changed" }));
        // By the first answer it has asked again, if it ever will, and by the second it has read ours.
        let _ = self.answers_ping(peer).await && self.answers_ping(peer).await;
    }

    /// False for a server that has ended, or that is stuck in a request that was given up.
    pub(super) async fn is_responsive(&self, peer: &dyn Peer) -> bool {
        let in_doubt = {
            let mut state = self.connection.state();
            if state.broken.is_some() {
                return false;
            }
            state.is_idle() && std::mem::take(&mut state.abandoned)
        };
        !in_doubt || self.answers_ping(peer).await
    }

    /// An error is an answer too: the newest revision has no ping.
    async fn answers_ping(&self, peer: &dyn Peer) -> bool {
        matches!(timeout(PING_TIME, self.request(peer, "ping", json!({}))).await, Ok(Ok(_)))
    }

    /// A request of our own.
    pub(super) async fn request(&self, peer: &dyn Peer, method: &str, mut params: Value) -> Result<Reply, Failure> {
        if !self.meta.is_empty() {
            params["_meta"] = self.meta.clone().into();
        }
        self.unless_broken(peer, self.connection.request(method, |_| params.to_string(), Weak::new()).await).await
    }

    async fn unless_broken(&self, peer: &dyn Peer, reply: Result<Reply, NoReply>) -> Result<Reply, Failure> {
        match reply {
            Ok(reply) => return Ok(reply),
            Err(NoReply::Undelivered(Undelivered::Failed(failure))) => return Err(failure),
            Err(NoReply::Undelivered(Undelivered::NewSession)) => return Err(forgetful()),
            Err(NoReply::Broken(Broken::LineTooLong)) => peer.end(Ending::Limit(Limit::Output)),
            Err(NoReply::Broken(Broken::Closed)) => {}
        }
        let failure = timeout(EXIT_TIME, peer.failure()).await;
        peer.end(Ending::Killed);
        let _ = timeout(EXIT_TIME, self.connection.finish_log()).await;
        Err(failure.unwrap_or_else(|_| Failure::tool(Check::Server, "the server closed its output before it answered")))
    }
}

impl From<ServerError> for Failure {
    fn from(error: ServerError) -> Self {
        Self::tool(Check::Server, format!("the server answered with an error: {}", error.message))
    }
}

pub(super) fn forgetful() -> Failure {
    Failure::tool(Check::Server, "the server forgets each session at once, so the call has not run")
}

pub(super) fn malformed(what: &str) -> Failure {
    Failure::tool(Check::Server, format!("the server's answer is not {what} as MCP defines it"))
}
