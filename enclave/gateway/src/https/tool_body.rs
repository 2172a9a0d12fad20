//! A request's body, as the gateway takes it from the tool.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Request, Version, header};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, Incoming, SizeHint};
use strongroom_protocol::Check;
use tokio::time::{Sleep, sleep};

use super::error::HttpError;
use super::hpack::STATED_LENGTH;
use super::message::Body;
use crate::account::{Requester, no_call};

/// curl ends a body early once it sees an error's status. The upstream has this long to finish that answer.
const GRACE_TIME: Duration = Duration::from_secs(2);

/// Gets what is left of a body when the gateway has done with it.
pub(super) type Dispose = Box<dyn FnOnce(Incoming) + Send>;

/// Gives a request on HTTP/2 its `content-length` back.
pub(super) fn restore_length(headers: &mut HeaderMap) -> Result<(), HttpError> {
    let length = match Vec::from_iter(headers.get_all(STATED_LENGTH))[..] {
        [] => return Ok(()),
        [first, ref others @ ..] => number(first.as_bytes()).filter(|_| others.iter().all(|other| *other == first)),
    };
    let length = length.ok_or_else(|| HttpError::invalid("its `content-length` is not one number"))?;
    headers.remove(STATED_LENGTH);
    headers.insert(header::CONTENT_LENGTH, length.into());
    Ok(())
}

fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok().filter(|_| digits.iter().all(u8::is_ascii_digit))?.parse().ok()
}

/// The body ends with its call, even after the response has begun. Trailers are left behind, as no check reads them.
pub(super) fn take(request: Request<Incoming>, requester: &Requester, dispose: Dispose) -> Request<Body> {
    let stated = request.headers().get(header::CONTENT_LENGTH).filter(|_| request.version() == Version::HTTP_2);
    let left = stated.and_then(|stated| number(stated.as_bytes())).or(request.body().size_hint().exact());
    let account = requester.account.clone();
    let call = Some(async move { account.closed().await }.boxed());
    request.map(|body| ToolBody { open: Some((body, dispose)), left, grace: None, call }.boxed_unsync())
}

fn broken(cause: impl std::fmt::Display) -> HttpError {
    HttpError::forbidden(Check::RequestBody, format!("the tool's request broke off: {cause}"))
}

struct ToolBody {
    /// `None` only while it is dropped.
    open: Option<(Incoming, Dispose)>,
    /// Of its stated length.
    left: Option<u64>,
    grace: Option<Pin<Box<Sleep>>>,
    /// `None` once it is over.
    call: Option<BoxFuture<'static, ()>>,
}

impl hyper::body::Body for ToolBody {
    type Data = Bytes;
    type Error = HttpError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, HttpError>>> {
        self.call.take_if(|call| call.poll_unpin(context).is_ready());
        let Self { open: Some((body, _)), left, grace, call: Some(_) } = &mut *self else {
            return Poll::Ready(Some(Err(no_call().into())));
        };
        let frame = ready!(Pin::new(body).poll_frame(context)).transpose().map_err(broken)?;
        let data = frame.and_then(|frame| frame.into_data().ok());
        match (&data, left) {
            (Some(data), Some(left)) => {
                *left = left.checked_sub(data.len() as u64).ok_or_else(|| broken("it is longer than it says"))?;
            }
            (None, Some(1..)) => {
                ready!(grace.get_or_insert_with(|| Box::pin(sleep(GRACE_TIME))).poll_unpin(context));
                return Poll::Ready(Some(Err(broken("it is shorter than it says"))));
            }
            _ => {}
        }
        Poll::Ready(data.map(|data| Ok(Frame::data(data))))
    }

    /// HTTP/2 may end a body in a later frame, but an upstream on HTTP/1.1 has all of it with its last byte.
    fn is_end_stream(&self) -> bool {
        match self.left {
            Some(left) => left == 0,
            None => self.open.as_ref().is_some_and(|(body, _)| body.is_end_stream()),
        }
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map(SizeHint::with_exact).unwrap_or_default()
    }
}

impl Drop for ToolBody {
    fn drop(&mut self) {
        if let Some((rest, dispose)) = self.open.take() {
            dispose(rest);
        }
    }
}
