//! Holds a request under an `ask` rule until the owner has seen all of it and approved.

use bytes::Bytes;
use futures_util::future::{FutureExt, select_all};
use http::request::Parts;
use http::{HeaderName, HeaderValue};
use http_body_util::{BodyExt, Limited};
use strongroom_protocol::admission::{ApprovalRequest, MAX_APPROVAL_BODY_BYTES, Verdict};
use strongroom_protocol::deployment::Origin;
use strongroom_protocol::rules::Granted;

use super::{Body, Rebuff, request};
use crate::call::AwaitingApproval;
use crate::requester::Requester;

/// Returns the body that was approved, which is the one to send.
pub(super) async fn obtain(
    requester: &Requester,
    granted: &Granted<'_>,
    origin: &Origin,
    head: &Parts,
    body: Body,
) -> Result<Bytes, Rebuff> {
    let body = Limited::new(body, MAX_APPROVAL_BODY_BYTES).collect().await.map_err(|error| {
        error.downcast_ref().cloned().unwrap_or_else(|| {
            let message =
                format!("a request that needs approval has a body of at most {MAX_APPROVAL_BODY_BYTES} bytes");
            Rebuff::forbidden("approval_body", message)
        })
    })?;
    let body = body.to_bytes();
    let request = describe(requester, granted, origin, head, &body)?;
    let refusal = |check, outcome| {
        Err(Rebuff::forbidden(check, format!("\"{}\" in `ask` needs approval, and {outcome}", granted.rule)))
    };
    let pauses = Vec::from_iter(requester.calls().iter().filter_map(|call| call.await_approval()));
    if pauses.is_empty() {
        return refusal("approval_timeout", "no answer came in time for an earlier request of this call");
    }
    let verdict = tokio::select! {
        biased;
        // It may be that very call's request, and nobody who cancels a payment expects it to be approved later.
        _ = select_all(requester.calls().iter().map(|call| call.cut_short.cancelled().boxed())) => {
            return refusal("approval_withdrawn", "a call that it may belong to was cut short; send it again");
        }
        verdict = requester.services().approvals.ask(request) => verdict,
    };
    if matches!(verdict, Some(Verdict::Approved | Verdict::Denied)) {
        pauses.into_iter().for_each(AwaitingApproval::answered);
    }
    match verdict {
        Some(Verdict::Approved) => Ok(body),
        Some(Verdict::Denied) => refusal("approval_denied", "the owner denied it"),
        Some(Verdict::TimedOut) => refusal("approval_timeout", "no answer came in time"),
        None => refusal("approval_queue", "too many of this caller's requests wait already"),
    }
}

fn describe(
    requester: &Requester,
    granted: &Granted<'_>,
    origin: &Origin,
    head: &Parts,
    body: &[u8],
) -> Result<ApprovalRequest, Rebuff> {
    let scrubber = &requester.keyring().scrubber;
    let header = |(name, value): (&HeaderName, &HeaderValue)| match str::from_utf8(value.as_bytes()) {
        Ok(value) => Ok((scrubber.scrub_text(name.as_str()), scrubber.scrub_text(value))),
        Err(_) => Err(Rebuff::forbidden(
            "approval_header",
            format!("the header `{name}` is not UTF-8, so an approver could not be shown it; encode its value"),
        )),
    };
    let mut shown = body.to_vec();
    // Only the copy for the approver is masked.
    let _ = scrubber.scrub(&mut shown);
    Ok(ApprovalRequest {
        id: 0,
        caller: requester.caller().into(),
        tool: requester.tool().into(),
        upstream: granted.upstream.into(),
        rule: granted.rule.to_string(),
        method: head.method.to_string(),
        url: scrubber.scrub_text(&format!("https://{}{}", request::authority(origin), head.uri)),
        headers: head.headers.iter().map(header).collect::<Result<_, _>>()?,
        body: shown.into(),
    })
}
