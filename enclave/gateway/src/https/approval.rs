//! What the owner is shown of a request that needs approval: all of it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderName, HeaderValue};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Frame, SizeHint};
use strongroom_protocol::Check;
use strongroom_protocol::admission::{ApprovalRequest, MAX_APPROVAL_BODY_BYTES};

use super::error::HttpError;
use super::message::{Body, whole};
use crate::account::{Account, Actor, restrained};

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

/// For a body that needed no approval when it began, and is still being written.
pub(super) fn cut_if_restrained(body: Body, account: Arc<dyn Account>) -> Body {
    Watched { body, account }.boxed_unsync()
}

struct Watched {
    body: Body,
    account: Arc<dyn Account>,
}

impl hyper::body::Body for Watched {
    type Data = Bytes;
    type Error = HttpError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, HttpError>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if frame.is_some() && self.account.is_restrained() {
            return Poll::Ready(Some(Err(restrained("the rest of a request that began earlier is not sent").into())));
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

pub(super) fn describe(
    actor: &Actor,
    upstream: &str,
    rule: String,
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
        rule,
        method: head.method.to_string(),
        url: scrubber.scrub_text(url),
        headers: head.headers.iter().map(header).collect::<Result<_, _>>()?,
        body: shown.into(),
    })
}
