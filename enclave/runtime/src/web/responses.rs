//! The enclave's own responses.

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use serde::Serialize;
use strongroom_protocol::call::Declined;
use strongroom_protocol::front_door::header::{CHECK, DECLINED};
use strongroom_protocol::{Check, Failure, FailureKind};

pub(crate) type Body = UnsyncBoxBody<Bytes, Failure>;
pub(crate) type Reply = Result<Response<Body>, Failure>;

fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

pub(crate) fn empty(status: StatusCode) -> Response<Body> {
    with_status(status, Response::default())
}

/// `held` is dropped once the body has been written, so that a peer that does not read cannot pile up results.
pub(crate) fn json(value: &impl Serialize, held: impl Send + 'static) -> Response<Body> {
    struct Holding<T>(Vec<u8>, T);

    impl<T> AsRef<[u8]> for Holding<T> {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    let text = serde_json::to_vec(value).expect("a response can be encoded");
    let mut response = Response::new(whole(Bytes::from_owner(Holding(text, held))));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

pub(crate) fn refusal(failure: Failure) -> Response<Body> {
    let status = match (failure.check, failure.kind) {
        (Check::Bearer | Check::BearerExpired | Check::Caller, _) => StatusCode::UNAUTHORIZED,
        (Check::NotFound | Check::NoReceipt, _) => StatusCode::NOT_FOUND,
        (Check::RequestMethod, _) => StatusCode::METHOD_NOT_ALLOWED,
        (Check::RequestSize, _) => StatusCode::PAYLOAD_TOO_LARGE,
        (Check::Concurrency | Check::Rate | Check::CallerConnections | Check::InputBudget, _) => {
            StatusCode::TOO_MANY_REQUESTS
        }
        (_, FailureKind::Usage) => StatusCode::BAD_REQUEST,
        (_, FailureKind::Refused) => StatusCode::FORBIDDEN,
        (_, FailureKind::Tool) => StatusCode::BAD_GATEWAY,
        (_, FailureKind::Unavailable) => StatusCode::SERVICE_UNAVAILABLE,
    };
    let mut response = with_status(status, json(&serde_json::json!({ "error": failure }), ()));
    response.headers_mut().insert(CHECK, HeaderValue::from_static(failure.check.name()));
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    if matches!(failure.check, Check::RequestSize | Check::InputBudget) {
        // The rest of its body may not have been read, and then the connection ends.
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// For a request that has not run, and that another enclave might take.
pub(crate) fn declined(why: Declined, failure: Failure) -> Response<Body> {
    let mut response = refusal(Failure::unavailable(failure.check, failure.message));
    response.headers_mut().insert(DECLINED, HeaderValue::from_static(why.name()));
    if why == Declined::Stopping {
        // Behind a load balancer, a new connection reaches another enclave.
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

pub(crate) fn no_such_path() -> Failure {
    Failure::usage(Check::NotFound, "there is nothing at this path; see /mcp, /tools/NAME and /agents/NAME/")
}

pub(crate) fn no_such_method(allowed: &str) -> Failure {
    Failure::usage(Check::RequestMethod, format!("this path takes {allowed}"))
}

fn with_status(status: StatusCode, mut response: Response<Body>) -> Response<Body> {
    *response.status_mut() = status;
    response
}
