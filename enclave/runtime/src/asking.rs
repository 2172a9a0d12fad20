//! A call of a tool under `ask` waits for the owner, who is shown all of its input.

use std::sync::Arc;

use strongroom_gateway::Account;
use strongroom_protocol::admission::{ApprovalRequest, MAX_APPROVAL_BODY_BYTES};
use strongroom_protocol::{Check, Failure};

use crate::account::CallAccount;
use crate::call::Call;

pub(crate) async fn await_approval(call: &Arc<Call>, input: &str) -> Result<(), Failure> {
    if !call.services.deployment.tools[&call.tool].ask {
        return Ok(());
    }
    if input.len() > MAX_APPROVAL_BODY_BYTES {
        let message = format!("a call that needs approval has an input of at most {MAX_APPROVAL_BODY_BYTES} bytes");
        return Err(Failure::refused(Check::ApprovalBody, message));
    }
    let request = ApprovalRequest {
        id: 0,
        caller: call.actor.caller.clone(),
        tool: call.tool.clone(),
        upstream: call.actor.program.clone(),
        rule: call.tool.clone(),
        method: "CALL".into(),
        url: call.tool.clone(),
        headers: Vec::new(),
        body: input.as_bytes().into(),
    };
    let account = CallAccount::new(vec![call.clone()], std::iter::empty()).expect("it has a call");
    account
        .approve(request)
        .await
        .inspect_err(|failure| call.record_denial(failure.check, &call.tool, &failure.message))
}
