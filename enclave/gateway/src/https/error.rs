//! An answer that the gateway gives in the upstream's place.

use std::error::Error;

use http::{HeaderName, HeaderValue, Request, Response, StatusCode, header};
use hyper::client::conn::TrySendError;
use strongroom_protocol::rules::Denied;
use strongroom_protocol::{Check, Failure, FailureKind};

use super::message::{Body, MAX_HEAD_BYTES, MAX_HEADERS, head_limits, whole};

pub(super) const CHECK_HEADER: HeaderName = HeaderName::from_static("x-strongroom-check");

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct HttpError {
    status: StatusCode,
    pub(super) fate: Fate,
    pub(super) check: Check,
    pub(super) message: String,
}

/// What became of the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// The upstream had none of it.
    Refused,
    /// The upstream has its head, and not the whole body.
    BrokenOff,
    /// It may have arrived.
    Unanswered,
    /// It was answered, and the answer cannot be passed on.
    Withheld,
}

impl HttpError {
    pub(super) fn forbidden(check: Check, message: impl ToString) -> Self {
        Self { status: StatusCode::FORBIDDEN, fate: Fate::Refused, check, message: message.to_string() }
    }

    pub(super) fn bad_gateway(fate: Fate, check: Check, message: impl ToString) -> Self {
        Self { status: StatusCode::BAD_GATEWAY, fate, ..Self::forbidden(check, message) }
    }

    pub(super) fn withheld(check: Check, message: impl ToString) -> Self {
        Self::bad_gateway(Fate::Withheld, check, message)
    }

    /// For a response that breaks off.
    pub(super) fn cut_short(cause: impl ToString) -> Self {
        Self::bad_gateway(Fate::Unanswered, Check::UpstreamFailed, cause)
    }

    pub(super) fn invalid(cause: &str) -> Self {
        let message = format!("the request is not valid HTTP: {cause}");
        Self { status: StatusCode::BAD_REQUEST, ..Self::forbidden(Check::RequestSyntax, message) }
    }

    pub(super) fn head_too_large() -> Self {
        let status = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
        Self { status, ..Self::forbidden(Check::RequestHead, head_limits()) }
    }

    /// For what stops a request's body on its way.
    pub(super) fn midway(&self) -> Self {
        Self { fate: Fate::BrokenOff, ..self.clone() }
    }

    /// Whoever reads "denied" may try again, so a request that may have taken effect is never listed as that.
    pub(super) fn is_denial(&self, may_write: bool) -> bool {
        match self.fate {
            Fate::Refused => true,
            Fate::BrokenOff | Fate::Unanswered => false,
            Fate::Withheld => !may_write,
        }
    }

    /// Whether something failed, and the same request might succeed later.
    pub(super) fn is_unavailable(&self) -> bool {
        self.status == StatusCode::BAD_GATEWAY && self.fate != Fate::Withheld
    }

    /// What the tool is told.
    pub(super) fn told(&self) -> String {
        let Self { fate, check, message, .. } = self;
        match fate {
            Fate::Refused => format!("Strongroom refused this request by rule `{check}`: {message}"),
            Fate::BrokenOff => {
                format!("Strongroom sent a part of this request, and broke it off by rule `{check}`: {message}")
            }
            Fate::Unanswered => {
                format!("Strongroom sent this request and got no answer, so it may have taken effect: {message}")
            }
            Fate::Withheld => {
                format!("Strongroom sent this request, and withheld the answer by rule `{check}`: {message}")
            }
        }
    }

    pub(super) fn into_response(self) -> Response<Body> {
        let message = self.told();
        let Self { status, fate, check, .. } = self;
        let body = serde_json::json!({ "check": check, "message": message, "sent": fate != Fate::Refused });
        let body = format!("{body}\n");
        let length = body.len();
        let mut response = Response::new(whole(body.into()));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(header::CONTENT_LENGTH, length.into());
        headers.insert(CHECK_HEADER, HeaderValue::from_static(check.name()));
        response
    }
}

impl From<Denied> for HttpError {
    fn from(denied: Denied) -> Self {
        Self::forbidden(denied.check(), denied)
    }
}

impl From<Failure> for HttpError {
    fn from(failure: Failure) -> Self {
        match failure.kind {
            FailureKind::Unavailable => Self::bad_gateway(Fate::Refused, failure.check, failure.message),
            _ => Self::forbidden(failure.check, failure.message),
        }
    }
}

/// A request that got no answer on one connection.
pub(super) struct Failed {
    pub(super) error: HttpError,
    /// Its body, if none of the request has left.
    pub(super) unsent: Option<Body>,
}

impl Failed {
    pub(super) fn broken_off(cause: &HttpError) -> Self {
        Self { error: cause.midway(), unsent: None }
    }

    pub(super) fn head_too_large() -> Self {
        let message = format!("the response has over {MAX_HEADERS} headers, or over {MAX_HEAD_BYTES} bytes of them");
        Self { error: HttpError::withheld(Check::ResponseHead, message), unsent: None }
    }
}

impl From<TrySendError<Request<Body>>> for Failed {
    fn from(mut failed: TrySendError<Request<Body>>) -> Self {
        let unsent = failed.take_message().map(Request::into_body);
        let error = failed.error();
        if error.is_parse_too_large() {
            return Self::head_too_large();
        }
        let cause = error.source().unwrap_or(error);
        cause.downcast_ref().map_or_else(|| Self { error: HttpError::cut_short(cause), unsent }, Self::broken_off)
    }
}
