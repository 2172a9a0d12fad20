//! A server's question, as the agent is asked it.

use std::collections::BTreeMap;
use std::time::Duration;

use rmcp::model::{CancelledNotificationParam, CustomRequest, RequestId, ServerRequest};
use rmcp::service::PeerRequestOptions;
use rmcp::{Peer, RoleServer, ServiceError};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use strongroom_client::Question;
use strongroom_protocol::call::Topic;

use super::{Bridge, Context};
use crate::output::META_SERVER;

/// No person is asked for roots, so a client that takes longer will not answer.
const ROOTS_TIME: Duration = Duration::from_secs(20);

/// The request as JSON text, or why this agent cannot be asked.
pub(super) fn for_agent(question: &Question, server: &str, context: &Context) -> Result<String, String> {
    let malformed = || "the question is not as MCP defines it".to_owned();
    let mut params: BTreeMap<String, Box<RawValue>> =
        serde_json::from_str(&question.params).map_err(|_| malformed())?;
    let text = |key: &str| params.get(key).and_then(|value| serde_json::from_str::<String>(value.get()).ok());
    let capabilities = context.client_capabilities().unwrap_or_default();
    let mut added = vec![("_meta", json!({ META_SERVER: server }))];
    let (is_declared, what) = match question.topic {
        Topic::Roots => (capabilities.roots.is_some(), "roots"),
        Topic::Sampling => {
            // The agent's context holds what every other server has said.
            added.extend(params.contains_key("includeContext").then(|| ("includeContext", json!("none"))));
            match params.contains_key("tools") {
                true => (capabilities.sampling.is_some_and(|sampling| sampling.tools.is_some()), "sampling with tools"),
                false => (capabilities.sampling.is_some(), "sampling"),
            }
        }
        Topic::Elicitation => {
            added.push(("message", json!(format!("[{server}] {}", text("message").ok_or_else(malformed)?))));
            let modes = capabilities.elicitation;
            if text("mode").as_deref() == Some("url") {
                let id = text("elicitationId").unwrap_or_else(|| question.number().to_string());
                added.push(("elicitationId", json!(elicitation_id(server, &id))));
                (modes.is_some_and(|modes| modes.url.is_some()), "elicitation by URL")
            } else {
                (modes.is_some_and(|modes| modes.form.is_some() || modes.url.is_none()), "elicitation")
            }
        }
    };
    if !is_declared {
        return Err(format!("the agent's client does not support {what}"));
    }
    params.remove("task");
    params.extend(added.into_iter().filter_map(|(key, value)| Some((key.into(), to_raw_value(&value).ok()?))));
    let params = serde_json::to_string(&params).map_err(|_| malformed())?;
    Ok(format!(r#"{{"method":"{}","params":{params}}}"#, question.topic.method()))
}

/// Two servers may choose the same.
pub(super) fn elicitation_id(server: &str, id: &str) -> String {
    format!("{server}/{id}")
}

impl Bridge {
    /// Asks by a request of the bridge's own, and passes the answer on.
    pub(super) async fn ask(&self, question: Question, request: String, context: &Context) {
        let answering = async {
            match question.topic {
                Topic::Roots => self.roots(&request, context).await,
                _ => send(&request, &context.peer).await,
            }
        };
        let answer = tokio::select! {
            answer = answering => answer,
            () = question.withdrawn() => return,
        };
        question.answer(answer);
    }

    async fn roots(&self, request: &str, context: &Context) -> Result<String, String> {
        let (known, changes) = {
            let state = self.state();
            (state.roots.clone(), state.roots_changes)
        };
        if let Some(known) = known {
            return known;
        }
        let roots = tokio::time::timeout(ROOTS_TIME, send(request, &context.peer)).await;
        let roots = roots.unwrap_or_else(|_| Err("the agent's client did not answer".into()));
        let mut state = self.state();
        state.roots = (state.roots_changes == changes).then(|| roots.clone());
        roots
    }
}

async fn send(request: &str, peer: &Peer<RoleServer>) -> Result<String, String> {
    let failed = |error| match error {
        ServiceError::McpError(error) => format!("the agent's client answered with an error: {}", error.message),
        _ => "the agent's client did not answer".to_owned(),
    };
    let request = untyped(request).ok_or("the question is not as MCP defines it")?;
    let handle = peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await.map_err(failed)?;
    let mut outstanding = Outstanding { peer: peer.clone(), id: Some(handle.id.clone()) };
    let answer = handle.await_response().await;
    outstanding.id = None;
    answer.map(|answer| json!(answer).to_string()).map_err(failed)
}

/// rmcp's own types would drop what they do not know.
fn untyped(request: &str) -> Option<ServerRequest> {
    let mut tree: Value = serde_json::from_str(request).ok()?;
    let params = tree["params"].take();
    Some(ServerRequest::CustomRequest(CustomRequest::new(tree["method"].as_str()?, Some(params))))
}

/// Takes a question off the user's screen when nobody waits for the answer any more.
struct Outstanding {
    peer: Peer<RoleServer>,
    id: Option<RequestId>,
}

impl Drop for Outstanding {
    fn drop(&mut self) {
        let Some((id, runtime)) = self.id.take().zip(tokio::runtime::Handle::try_current().ok()) else { return };
        let peer = self.peer.clone();
        runtime.spawn(async move { peer.notify_cancelled(CancelledNotificationParam::new(Some(id), None)).await });
    }
}
