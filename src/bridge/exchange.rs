//! Takes one call to its end, and passes its notices and its server's questions to the agent.
//!
//! Up to revision 2025-11-25 a question is a request of the bridge's. In 2026-07-28 it is the result of the agent's
//! request, and the agent makes that request again with the answer. The call waits meanwhile, and is never made twice.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use rmcp::ErrorData;
use rmcp::model::{InputRequest, InputRequiredResult, InputResponses};
use serde_json::Value;
use strongroom_client::{Answer, Question};
use strongroom_protocol::call::{Notice, THINKING_TIME};
use strongroom_protocol::{Digest, Failure, random};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::link::Lent;
use super::news::Audience;
use super::{Bridge, Context, has_session, locked, questions};

const QUEUED_NOTICES: usize = 1024;
const QUEUED_QUESTIONS: usize = 64;
const MAX_PARKED: usize = 256;

pub(super) struct Request {
    name: String,
    input: String,
    /// Of a call that has asked questions before.
    state: Option<String>,
    answers: InputResponses,
}

pub(super) enum Step {
    Answered(Box<Answer>),
    /// The enclave gave no answer.
    Failed(Failure),
    InputRequired(InputRequiredResult),
}

struct Running {
    answer: BoxFuture<'static, Result<Answer, Failure>>,
    notices: mpsc::Receiver<Notice>,
    questions: mpsc::Receiver<Question>,
    /// Those that wait for the agent's next request, by the key that it answers under.
    open: BTreeMap<String, (Question, InputRequest)>,
}

/// The calls that wait for the agent to come back with answers, by the random state that it was given.
#[derive(Default)]
pub(super) struct Parked(Mutex<HashMap<String, ParkedCall>>);

struct ParkedCall {
    running: Running,
    request: Digest,
    _expiry: AbortOnDropHandle<()>,
}

impl Request {
    pub(super) fn new(name: String, input: &Value, state: Option<String>, answers: Option<InputResponses>) -> Self {
        Self { name, input: input.to_string(), state, answers: answers.unwrap_or_default() }
    }

    fn digest(&self) -> Digest {
        Digest::of_parts([self.name.as_bytes(), b"\n", self.input.as_bytes()])
    }
}

impl Bridge {
    pub(super) async fn exchange(&self, client: Lent, request: Request, context: &Context) -> Result<Step, ErrorData> {
        let server = request.name.split_once("__").map_or(&*request.name, |(server, _)| server).to_owned();
        let (parked, has_session) = (&self.link().parked, has_session(context));
        if !has_session {
            self.link().subscriptions.started().await;
        }
        let digest = (!has_session).then(|| request.digest());
        // Dropped after the call, so that a cancellation withdraws its questions and does not refuse them.
        let mut asking = FuturesUnordered::new();
        let mut running = match digest.zip(request.state.clone()) {
            Some((digest, state)) => parked.resume(&state, digest, request.answers)?,
            None => Running::begin(client, request),
        };
        let log_level = if has_session { Some(self.state().log_level) } else { context.meta.log_level() };
        let audience = Audience { peer: &context.peer, progress: context.meta.get_progress_token(), log_level };
        loop {
            tokio::select! {
                biased;
                Some(()) = asking.next() => {}
                Some(notice) = running.notices.recv() => { audience.tell(notice).await; }
                answer = &mut running.answer => {
                    while let Ok(notice) = running.notices.try_recv() {
                        audience.tell(notice).await;
                    }
                    return Ok(answer.map_or_else(Step::Failed, |answer| Step::Answered(answer.into())));
                }
                Some(question) = running.questions.recv() => match questions::for_agent(&question, &server, context) {
                    Err(why) => question.answer(Err(why)),
                    Ok(request) if has_session => asking.push(self.ask(question, request, context)),
                    Ok(request) => running.hold(question, &request, parked),
                },
                () = std::future::ready(()), if !running.open.is_empty() => break,
            }
        }
        Ok(Step::InputRequired(parked.park(running, digest.unwrap_or(Digest::ZERO))))
    }
}

impl Running {
    fn begin(client: Lent, Request { name, input, .. }: Request) -> Self {
        let ((tell, notices), (ask, questions)) = (mpsc::channel(QUEUED_NOTICES), mpsc::channel(QUEUED_QUESTIONS));
        let answer = async move { client.call_answering(&name, input, Some(tell), Some(ask)).await }.boxed();
        Self { answer, notices, questions, open: BTreeMap::new() }
    }

    fn hold(&mut self, question: Question, request: &str, parked: &Parked) {
        match serde_json::from_str(request) {
            _ if locked(&parked.0).len() >= MAX_PARKED => {
                question.answer(Err(format!("{MAX_PARKED} calls wait for the client's answers already")));
            }
            Ok(request) => _ = self.open.insert(question.number().to_string(), (question, request)),
            Err(_) => question.answer(Err("the question is not as MCP defines it".into())),
        }
    }
}

impl Parked {
    /// A call that the agent does not come back for is cancelled.
    fn park(self: &Arc<Self>, running: Running, request: Digest) -> InputRequiredResult {
        let state = hex::encode(random::<16>());
        let requests = running.open.iter().map(|(key, (_, request))| (key.clone(), request.clone())).collect();
        let (all, expired) = (Arc::downgrade(self), state.clone());
        let _expiry = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(THINKING_TIME).await;
            all.upgrade().map(|all| locked(&all.0).remove(&expired));
        }));
        locked(&self.0).insert(state.clone(), ParkedCall { running, request, _expiry });
        InputRequiredResult::new(Some(requests), Some(state))
    }

    fn resume(&self, state: &str, request: Digest, answers: InputResponses) -> Result<Running, ErrorData> {
        let mut all = locked(&self.0);
        let is_its_own = all.get(state).is_some_and(|parked| parked.request == request);
        let Some(ParkedCall { mut running, .. }) = is_its_own.then(|| all.remove(state)).flatten() else {
            let message = "no call waits under this requestState: it has ended, or was for another request. \
                           It may have taken effect, and was not made again";
            return Err(ErrorData::invalid_params(message, None));
        };
        for (key, answer) in answers {
            running.open.remove(&key).into_iter().for_each(|(question, _)| question.answer(Ok(answer.to_string())));
        }
        running.open.retain(|_, (question, _)| !question.is_withdrawn());
        Ok(running)
    }
}
