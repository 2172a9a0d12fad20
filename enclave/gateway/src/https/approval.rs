//! What the owner is shown of a request under an `ask` rule: all of it.

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderName, HeaderValue};
use http_body_util::{BodyExt, Limited};
use strongroom_protocol::Check;
use strongroom_protocol::admission::{ApprovalRequest, MAX_APPROVAL_BODY_BYTES};
use strongroom_protocol::rules::Rule;

use super::error::HttpError;
use super::message::{Body, whole};
use crate::account::Actor;

/// Reads the whole body and puts it back, so that what is approved is what is sent.
pub(super) async fn hold(body: &mut Body) -> Result<Bytes, HttpError> {
    let too_large = || {
        let message = format!("a request that needs approval has a body of at most {MAX_APPROVAL_BODY_BYTES} bytes");
        HttpError::forbidden(Check::ApprovalBody, message)
    };
    let read = Limited::new(std::mem::take(body), MAX_APPROVAL_BODY_BYTES).collect().await;
    let bytes = read.map_err(|error| error.downcast_ref().cloned().unwrap_or_else(too_large))?.to_bytes();
    *body = whole(bytes.clone());
    Ok(bytes)
}

pub(super) fn describe(
    actor: &Actor,
    upstream: &str,
    rule: &Rule,
    url: &str,
    head: &Parts,
    body: &[u8],
) -> Result<ApprovalRequest, HttpError> {
    let scrubber = &actor.keyring.scrubber;
    let header = |(name, value): (&HeaderName, &HeaderValue)| match str::from_utf8(value.as_bytes()) {
        Ok(value) => Ok((scrubber.scrub_text(name.as_str()), scrubber.scrub_text(value))),
        Err(_) => Err(HttpError::forbidden(
            Check::ApprovalHeader,
            format!("the header `{name}` is not UTF-8, so an approver could not be shown it; encode its value"),
        )),
    };
    let mut shown = body.to_vec();
    // Only the copy for the approver is masked.
    let _ = scrubber.scrub(&mut shown);
    Ok(ApprovalRequest {
        id: 0,
        caller: actor.caller.clone(),
        tool: actor.program.clone(),
        upstream: upstream.into(),
        rule: rule.to_string(),
        method: head.method.to_string(),
        url: scrubber.scrub_text(url),
        headers: head.headers.iter().map(header).collect::<Result<_, _>>()?,
        body: shown.into(),
    })
}
