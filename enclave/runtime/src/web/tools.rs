//! A call of a tool, as one request.

use std::collections::BTreeSet;
use std::sync::Arc;

use http::{Method, Request};
use hyper::body::Incoming;
use serde_json::json;
use strongroom_client::Bundle;
use strongroom_protocol::call::{CallResult, Credentials, MAX_INPUT_BYTES, OutputFormat};
use strongroom_protocol::deployment::Deployment;
use strongroom_protocol::listing::offered_name;
use strongroom_protocol::receipt::Branch;
use strongroom_protocol::{Check, Failure};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{Reply, json, no_such_method, read_body};
use crate::budget::Share;
use crate::conversation::Conversation;
use crate::dispatch::{self, Dispatcher};
use crate::roster::{Admitted, Known};

/// What a peer that is nobody's yet may send: enough to list its tools.
const MAX_BYTES_WITHOUT_CALLER: usize = 64 << 10;

/// Whoever makes calls over HTTP: a caller, or an agent for one.
pub(crate) trait Requester: Sync {
    fn deployment(&self) -> &Deployment;

    fn tools(&self) -> &BTreeSet<String>;

    fn share(&self) -> Option<&Share>;

    /// Dropping the future cancels the call.
    fn call(&self, tool: String, input: String) -> impl Future<Output = Result<Called, Failure>> + Send;
}

/// A call that has ended.
pub(crate) struct Called {
    pub(crate) result: CallResult,
    pub(crate) receipt: Option<Bundle>,
    pub(super) place: OwnedSemaphorePermit,
}

/// A call that runs in a task of its own, so that it leaves its receipt whoever goes away.
pub(crate) struct Running {
    pub(crate) cancelled: CancellationToken,
    task: JoinHandle<(CallResult, OwnedSemaphorePermit)>,
}

impl Running {
    /// `ended` is shown the result, whether or not anyone waits for it.
    pub(crate) fn start(
        dispatcher: &Arc<Dispatcher>,
        known: &Known,
        conversation: Arc<Conversation>,
        (tool, input): (String, String),
        ended: impl FnOnce(&CallResult) + Send + 'static,
    ) -> Result<Self, Failure> {
        let Admitted { held, place } = known.admit(&dispatcher.services, &tool, input.len())?;
        let ((session, servers, cancelled), dispatcher) = (conversation.enter(), dispatcher.clone());
        let request = dispatch::Request { id: 0, tool, input, cancelled: cancelled.clone(), servers };
        let task = tokio::spawn(async move {
            let result = dispatcher.call(&session, request).await;
            ended(&result);
            drop((held, conversation));
            (result, place)
        });
        Ok(Self { cancelled, task })
    }

    /// The result has its receipt only with `credentials`.
    pub(crate) async fn finish(self, credentials: Option<&Credentials>) -> Result<Called, Failure> {
        let _cancels = self.cancelled.drop_guard();
        let stopping = |_| Failure::unavailable(Check::Stopping, "the enclave is stopping");
        let (mut result, place) = self.task.await.map_err(stopping)?;
        match (result.receipt.take(), &result.failure) {
            (None, Some(failure)) => Err(failure.clone()),
            (issued, _) => {
                let branch = issued.map(|it| Branch { signed: it.signed, salt: it.salt, children: Vec::new() });
                Ok(Called { result, receipt: branch.zip(credentials).map(|(it, with)| bundle(it, with)), place })
            }
        }
    }
}

pub(crate) fn bundle(Branch { signed, salt, children }: Branch, credentials: &Credentials) -> Bundle {
    let Credentials { token, proof } = credentials.clone();
    Bundle { version: Bundle::VERSION, signed, salt, token, proof, children }
}

/// A tool may also be called by the name that models are offered.
pub(crate) fn own_name(tools: &BTreeSet<String>, asked: String) -> String {
    if tools.contains(&asked) {
        return asked;
    }
    tools.iter().find(|name| offered_name(name) == asked).cloned().unwrap_or(asked)
}

pub(super) async fn read_text(requester: &impl Requester, request: Request<Incoming>) -> Result<String, Failure> {
    if request.method() != Method::POST {
        return Err(no_such_method("POST"));
    }
    let limit = requester.share().map_or(MAX_BYTES_WITHOUT_CALLER, |_| MAX_INPUT_BYTES);
    let bytes = read_body(request.into_body(), limit, requester.share()).await?;
    String::from_utf8(bytes).map_err(|_| Failure::usage(Check::Input, "the body is not UTF-8; send JSON"))
}

pub(crate) async fn serve(requester: &impl Requester, tool: String, request: Request<Incoming>) -> Reply {
    let input = read_text(requester, request).await?;
    let Called { result, receipt, place } = requester.call(own_name(requester.tools(), tool), input).await?;
    let CallResult { output, format, diagnostics, denials, masked, failure, .. } = result;
    let answer = json!({
        "output": output,
        "format": if format == OutputFormat::Mcp { "mcp" } else { "bytes" },
        "diagnostics": diagnostics,
        "denials": denials,
        "masked": masked,
        "failure": failure,
        "receipt": receipt,
    });
    Ok(json(&answer, place))
}
