//! A request's body, as the gateway takes it from the tool.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming, SizeHint};
use strongroom_protocol::Check;

use super::error::HttpError;
use super::message::Body;
use crate::account::{Requester, no_call};

/// Gets what is left of a body when the gateway has done with it.
pub(super) type Dispose = Box<dyn FnOnce(Incoming) + Send>;

/// The body ends with its call, even after the response has begun. Trailers are left behind, as no check reads them.
pub(super) fn take(body: Incoming, requester: &Requester, dispose: Dispose) -> Body {
    let account = requester.account.clone();
    ToolBody { open: Some((body, dispose)), call: Some(async move { account.closed().await }.boxed()) }.boxed_unsync()
}

struct ToolBody {
    /// `None` only while it is dropped.
    open: Option<(Incoming, Dispose)>,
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
        let Self { open: Some((body, _)), call: Some(_) } = &mut *self else {
            return Poll::Ready(Some(Err(no_call().into())));
        };
        let broken = |error| HttpError::forbidden(Check::RequestBody, format!("the tool's request broke off: {error}"));
        let frame = ready!(Pin::new(body).poll_frame(context)).map(|frame| frame.map_err(broken));
        Poll::Ready(frame.filter(|frame| !frame.as_ref().is_ok_and(Frame::is_trailers)))
    }

    /// HTTP/2 may end a body in a later frame, but an upstream on HTTP/1.1 has all of it with its last byte.
    fn is_end_stream(&self) -> bool {
        self.open.as_ref().is_some_and(|(body, _)| body.is_end_stream() || body.size_hint().exact() == Some(0))
    }

    fn size_hint(&self) -> SizeHint {
        self.open.as_ref().map(|(body, _)| body.size_hint()).unwrap_or_default()
    }
}

impl Drop for ToolBody {
    fn drop(&mut self) {
        if let Some((rest, dispose)) = self.open.take() {
            dispose(rest);
        }
    }
}
