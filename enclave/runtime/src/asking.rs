//! A call that waits for the owner, who is shown all of its input: under `ask`, or because of its conversation's labels.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use strongroom_gateway::Account;
use strongroom_protocol::admission::{ApprovalRequest, MAX_APPROVAL_BODY_BYTES};
use strongroom_protocol::deployment::{Keeping, Kind, Role, Volume};
use strongroom_protocol::labels::{self, Label, Labels};
use strongroom_protocol::{Check, Failure};

use crate::account::CallAccount;
use crate::call::Call;

pub(crate) async fn await_ask(call: &Arc<Call>, input: &str) -> Result<(), Failure> {
    if !call.services.deployment.tools[&call.tool].ask {
        return Ok(());
    }
    await_approval(call, &call.tool, input).await
}

/// For the ways out where the gateway sees no single request to hold back. `volumes` are those that the call has opened.
pub(crate) async fn await_clearance<'a>(
    call: &Arc<Call>,
    input: &str,
    mut volumes: impl Iterator<Item = &'a Volume>,
) -> Result<(), Failure> {
    let (deployment, program) = (&call.services.deployment, call.actor.grants());
    let databases = || deployment.upstreams_of(program).map(|(_, it)| it).filter(|it| it.service.http().is_none());
    // On one connection a call can read and then write.
    let labels = databases().fold(call.labels.labels(), |labels, database| labels | database.all_labels());
    let has_open_volume = volumes.any(leaves_the_enclave);
    // It can also put there whatever it fetches.
    let fetched = deployment.upstreams_of(program).filter(|_| has_open_volume);
    let labels = fetched.fold(labels, |labels, (_, upstream)| labels | upstream.all_labels());
    let own = if has_open_volume || databases().next().is_some() { program.labels } else { Labels::NONE };
    let is_outward = program.labels.has(Label::Outward) || databases().any(|it| it.labels.has(Label::Outward));
    let can_write = matches!(&program.kind, Kind::Server(server) if server.transport.is_remote())
        || databases().any(|database| database.is_way_out(true))
        || has_open_volume;
    let is_way_out = is_outward || can_write && !only_reads(call);
    let is_approved = deployment.tools[&call.tool].ask;
    let must_wait = is_way_out && (labels | own).restrains();
    if must_wait && is_approved {
        call.record_verdict(labels::Verdict::Approved);
    } else if must_wait {
        await_approval(call, labels::RULE, input).await?;
    }
    call.is_cleared.store(must_wait || is_approved || !is_way_out, Ordering::SeqCst);
    Ok(())
}

/// Labels do not go with what is written there.
pub(crate) fn leaves_the_enclave(volume: &Volume) -> bool {
    volume.labels.has(Label::Outward) || matches!(&volume.keeping, Keeping::Folder(folder) if !folder.read_only)
}

/// As the lock pins it, so an agent cannot change that.
fn only_reads(call: &Call) -> bool {
    let tool = &call.services.deployment.tools[&call.tool];
    tool.role != Role::Tool || tool.definition.get("annotations").is_some_and(|hints| hints["readOnlyHint"] == true)
}

async fn await_approval(call: &Arc<Call>, rule: &str, input: &str) -> Result<(), Failure> {
    if input.len() > MAX_APPROVAL_BODY_BYTES {
        let message = format!("a call that needs approval has an input of at most {MAX_APPROVAL_BODY_BYTES} bytes");
        call.record_denial(Check::ApprovalBody, &call.tool, &message);
        return Err(Failure::refused(Check::ApprovalBody, message));
    }
    let request = ApprovalRequest {
        id: 0,
        caller: call.actor.caller.clone(),
        tool: call.tool.clone(),
        upstream: call.actor.program.clone(),
        rule: rule.into(),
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
