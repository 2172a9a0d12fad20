use std::io;

use strongroom_protocol::rules::Denied;
use strongroom_protocol::{Check, Failure};

use crate::dial::DialError;

/// An error that the gateway gives in the server's place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Refusal {
    pub(crate) check: Check,
    pub(crate) message: String,
}

impl Refusal {
    pub(crate) fn new(check: Check, message: impl ToString) -> Self {
        Self { check, message: message.to_string() }
    }

    /// The server and the gateway could not agree on the login.
    pub(crate) fn login(message: impl ToString) -> Self {
        Self::new(Check::UpstreamLogin, message)
    }

    pub(crate) fn needs_auth() -> Self {
        Self::login("it asks for a password; give the upstream an `auth`")
    }

    /// `remedy` is what would make the server ask for a proof instead.
    pub(crate) fn clear_text(remedy: &str) -> Self {
        Self::login(format!(
            "it asks for the password in clear text; {remedy}, or, if the secret is a token that the server must \
             see, write `type = \"token\"` in `auth`"
        ))
    }

    /// What the tool is told. `what` is `connection` or `command`.
    pub(crate) fn told_of(&self, what: &str) -> String {
        format!("Strongroom refused this {what} by rule `{}`: {}", self.check, self.message)
    }
}

impl From<Denied> for Refusal {
    fn from(denied: Denied) -> Self {
        Self::new(denied.check(), denied)
    }
}

impl From<DialError> for Refusal {
    fn from(error: DialError) -> Self {
        Self::new(error.check(), error)
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self::new(failure.check, failure.message)
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::new(Check::UpstreamFailed, error)
    }
}
