use std::io;

use strongroom_protocol::rules::Denied;
use strongroom_protocol::{Check, Failure};

use crate::account::no_call;
use crate::dial::DialError;

/// SQLSTATE codes.
pub(super) const NOT_AUTHORISED: &str = "28000";
pub(super) const CONNECTION_FAILURE: &str = "08006";
pub(super) const PROTOCOL_VIOLATION: &str = "08P01";

/// An error that the gateway gives in the server's place.
#[derive(Debug)]
pub(super) struct LoginError {
    pub(super) code: &'static str,
    pub(super) check: Check,
    pub(super) message: String,
}

impl LoginError {
    pub(super) fn new(code: &'static str, check: Check, message: impl ToString) -> Self {
        Self { code, check, message: message.to_string() }
    }

    pub(super) fn no_call() -> Self {
        let Failure { check, message, .. } = no_call();
        Self::new(NOT_AUTHORISED, check, message)
    }
}

impl From<Denied> for LoginError {
    fn from(denied: Denied) -> Self {
        Self::new(NOT_AUTHORISED, denied.check(), denied)
    }
}

impl From<DialError> for LoginError {
    fn from(error: DialError) -> Self {
        Self::new(CONNECTION_FAILURE, error.check(), error)
    }
}

impl From<Failure> for LoginError {
    fn from(failure: Failure) -> Self {
        Self::new(CONNECTION_FAILURE, failure.check, failure.message)
    }
}

impl From<io::Error> for LoginError {
    fn from(error: io::Error) -> Self {
        Self::new(CONNECTION_FAILURE, Check::UpstreamFailed, error)
    }
}
