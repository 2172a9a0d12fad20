//! An answer that the gateway gives in the upstream's place.

use http::{HeaderName, HeaderValue, Response, StatusCode, header};
use strongroom_protocol::rules::Denied;
use strongroom_protocol::{Check, Failure, FailureKind};

use super::message::{Body, whole};

const CHECK_HEADER: HeaderName = HeaderName::from_static("x-strongroom-check");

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

    pub(super) fn into_response(self) -> Response<Body> {
        let Self { status, fate, check, message } = self;
        let message = match fate {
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
        };
        let body = serde_json::json!({ "check": check, "message": message, "sent": fate != Fate::Refused });
        let mut response = Response::new(whole(format!("{body}\n").into()));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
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
