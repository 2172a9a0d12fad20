//! What the page is told when a request fails: the check and the message that the command line would print.

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::{Value, json};
use strongroom_protocol::{Check, Failure, FailureKind};

pub(super) type Answer = Result<Json<Value>, Problem>;
/// A request's body. A handler takes it with `?`, so that a malformed one is refused in our form.
pub(super) type Asked<T> = Result<Json<T>, JsonRejection>;

pub(super) struct Problem(pub(super) StatusCode, pub(super) Failure);

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        let status = match failure.kind {
            FailureKind::Usage | FailureKind::Tool => StatusCode::BAD_REQUEST,
            FailureKind::Refused => StatusCode::FORBIDDEN,
            FailureKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, failure)
    }
}

impl From<JsonRejection> for Problem {
    fn from(rejection: JsonRejection) -> Self {
        let status = rejection.status();
        let check = if status == StatusCode::PAYLOAD_TOO_LARGE { Check::RequestSize } else { Check::Request };
        Self(status, Failure::usage(check, rejection.body_text()))
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self(status, Failure { check, message, .. }) = self;
        (status, Json(json!({ "check": check.name(), "message": message }))).into_response()
    }
}
