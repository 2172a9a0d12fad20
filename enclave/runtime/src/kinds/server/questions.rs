//! A server's requests to its client: elicitation, sampling and roots. Each goes to the caller whose call it serves.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use strongroom_protocol::call::{MAX_QUESTION_BYTES, THINKING_TIME, ToCaller, Topic};
use strongroom_protocol::deployment::{Kind, Program};
use tokio_util::sync::CancellationToken;

use super::connection::Shared;
use super::message::METHOD_NOT_FOUND;
use super::roots::{self, NO_ROOTS};
use crate::call::Call;
use crate::dialogue::Answer;
use crate::json;

/// Of one server.
pub(super) const MAX_OPEN_QUESTIONS: usize = 16;
const MAX_ID_BYTES: usize = 256;
/// Also of a caller's reason for giving no answer.
const MAX_ROOTS_BYTES: usize = 64 << 10;

/// What a server may ask for.
#[derive(Default)]
pub(super) struct Terms {
    interactive: bool,
    sampling: bool,
    /// The answer to `roots/list`, where that is not the caller's to give.
    own_roots: Option<String>,
}

#[derive(Default)]
pub(super) struct Asked {
    /// By the server's id. Cancelled if the server withdraws the question.
    open: BTreeMap<String, CancellationToken>,
    /// What the server takes the caller's roots to be, once it has asked for them.
    pub(super) roots: Option<String>,
}

impl Asked {
    pub(super) fn withdraw(&self, id: &Value) {
        self.open.get(&id.to_string()).inspect(|withdrawn| withdrawn.cancel());
    }
}

impl Terms {
    pub(super) fn of(program: &Program) -> Self {
        let Kind::Server(server) = &program.kind else { return Self::default() };
        let own_roots = roots::of_mounts(program.volumes.keys(), &server.argv);
        Self { interactive: server.interactive, sampling: server.sampling, own_roots }
    }

    /// The same for every caller, as a server starts before its caller is known, and may list other tools by them.
    pub(super) fn capabilities(&self) -> Value {
        let mut capabilities = match self.interactive {
            true => json!({ "roots": { "listChanged": true }, "elicitation": { "form": {}, "url": {} } }),
            false => json!({}),
        };
        if self.sampling {
            capabilities["sampling"] = json!({});
        }
        capabilities
    }

    fn permit(&self, method: &str, params: &str) -> Result<Topic, String> {
        match Topic::ALL.into_iter().find(|topic| topic.method() == method) {
            None => Err("Strongroom knows no such request".into()),
            Some(Topic::Sampling) if !self.sampling => {
                Err("sampling is not granted; set `sampling = true` for this server, and run `strongroom lock`".into())
            }
            Some(_) if params.len() > MAX_QUESTION_BYTES => {
                Err(format!("the question is larger than the limit of {MAX_QUESTION_BYTES} bytes"))
            }
            Some(topic) => Ok(topic),
        }
    }

    /// Answers a question that came in a result, and so is known to be this call's.
    pub(super) async fn answer(&self, call: &Arc<Call>, method: &str, params: Option<&RawValue>) -> Answer {
        let params = params.map_or("{}", RawValue::get);
        let answer = match (self.permit(method, params)?, &self.own_roots) {
            (Topic::Roots, Some(roots)) => return Ok(roots.clone()),
            (Topic::Roots, None) => return Ok(roots_of(call).await),
            (topic, _) => ask(call, topic, params).await,
        };
        answer.unwrap_or_else(|| Err("the call is over".into()))
    }
}

/// Takes a request from the server. What needs no caller is answered before the next message is read.
pub(super) fn take(connection: &Arc<Shared>, id: &RawValue, method: &str, params: Option<&RawValue>) {
    let id = Some(id.get()).filter(|id| id.len() <= MAX_ID_BYTES).and_then(|id| serde_json::from_str(id).ok());
    let Some::<Value>(id) = id else { return };
    let at_once = |answer| _ = connection.outgoing.try_send(response(connection, &id, answer));
    let params = params.map_or("{}", RawValue::get);
    let topic = match connection.terms.permit(method, params) {
        _ if method == "ping" => return at_once(Ok("{}".into())),
        Err(why) => return at_once(Err(why)),
        Ok(topic) => topic,
    };
    let known = connection.terms.own_roots.clone().or_else(|| connection.state().asked.roots.clone());
    if let (Topic::Roots, Some(roots)) = (topic, known) {
        return at_once(Ok(roots));
    }
    let withdrawn = CancellationToken::new();
    {
        let mut state = connection.state();
        let key = id.to_string();
        if state.asked.open.len() == MAX_OPEN_QUESTIONS || state.asked.open.contains_key(&key) {
            drop(state);
            return at_once(Err(format!("its id is in use, or {MAX_OPEN_QUESTIONS} questions are open already")));
        }
        state.asked.open.insert(key, withdrawn.clone());
    }
    let (connection, params) = (connection.clone(), params.to_owned());
    // It ends at the latest with the last of the server's calls.
    tokio::spawn(async move {
        let answer = withdrawn.run_until_cancelled(ask_any_call(&connection, topic, &params)).await;
        let answer = answer.map(|answer| match topic {
            Topic::Roots => Ok(connection.state().asked.roots.insert(as_roots(Some(answer))).clone()),
            _ => answer,
        });
        if let Some(answer) = answer {
            let _ = connection.outgoing.send(response(&connection, &id, answer)).await;
        }
        connection.state().asked.open.remove(&id.to_string());
    });
}

/// A server's error seldom says all, so a refusal also goes into the call's diagnostics.
fn response(connection: &Shared, id: &Value, answer: Answer) -> String {
    match answer {
        Ok(result) => format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"result\":{result}}}\n"),
        Err(why) => {
            connection.state().append_log(format!("strongroom: the server's question was refused: {why}\n").as_bytes());
            format!(
                "{}\n",
                json!({ "jsonrpc": "2.0", "id": id, "error": { "code": METHOD_NOT_FOUND, "message": why } })
            )
        }
    }
}

/// Nothing shows which of a `session` server's calls a question is for. So all their clocks stop, and it is asked
/// again if the call that carried it ends first.
async fn ask_any_call(connection: &Shared, topic: Topic, params: &str) -> Answer {
    loop {
        let mut calls = connection.state().calls();
        calls.retain(|call| call.role().is_deliberate());
        let Some(call) = calls.iter().min_by_key(|call| call.open_questions()) else {
            return Err("a server can ask only while it serves a call of a tool, a prompt or a resource".into());
        };
        let others_wait = async {
            join_all(calls.iter().map(|call| call.think())).await;
            std::future::pending().await
        };
        if let Some(answer) =
            tokio::select! { biased; answer = ask(call, topic, params) => answer, never = others_wait => never }
        {
            return answer;
        }
    }
}

/// A caller that has none to give has none.
pub(super) async fn roots_of(call: &Call) -> String {
    as_roots(ask(call, Topic::Roots, "{}").await)
}

fn as_roots(answer: Option<Answer>) -> String {
    answer.and_then(Result::ok).filter(|roots| roots.len() <= MAX_ROOTS_BYTES).unwrap_or_else(|| NO_ROOTS.into())
}

/// `None` if the call ended first.
async fn ask(call: &Call, topic: Topic, params: &str) -> Option<Answer> {
    let (open, answer) = match call.open_question() {
        Ok(opened) => opened,
        Err(why) => return Some(Err(why)),
    };
    // The scrubber knows one way of escaping a secret in JSON, so the server's own way is not kept.
    let Some(mut params) = one_line(params) else { return Some(Err("its parameters are not an object".into())) };
    call.scrub_text(&mut params);
    let asking = async {
        let question = open.number;
        call.session.outgoing.send(ToCaller::Question { id: call.id, question, topic, params }).await.ok()?;
        answer.await.ok()
    };
    let answer = tokio::select! {
        biased;
        () = call.over.cancelled() => return None,
        () = call.think() => Err(format!("the call has waited {} s for answers", THINKING_TIME.as_secs())),
        answer = asking => answer.unwrap_or_else(|| Err("the caller has gone".into())),
    };
    Some(match answer {
        Ok(result) if result.len() > MAX_QUESTION_BYTES => Err("the answer is too large".into()),
        Ok(result) => one_line(&result).ok_or_else(|| "the answer is not an object".into()),
        Err(why) => Err(why[..why.floor_char_boundary(MAX_ROOTS_BYTES)].into()),
    })
}

/// `None` unless the text is one JSON object.
fn one_line(text: &str) -> Option<String> {
    let mut line = Vec::new();
    json::rewrite(text.as_bytes(), &mut line).ok()?;
    String::from_utf8(line).ok().filter(|line| line.starts_with('{'))
}
