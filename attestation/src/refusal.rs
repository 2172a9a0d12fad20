//! Why evidence was refused.

use std::fmt;

use serde::Serialize;

use crate::{Check, InputError};

/// One failed check. Text that came from the evidence is escaped, so it is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Failure {
    /// Which check failed.
    pub check: Check,
    /// What would have passed.
    pub expected: String,
    /// What the evidence has.
    pub actual: String,
    /// What the operator can do about it.
    pub remedy: &'static str,
}

impl Failure {
    pub(crate) fn new(check: Check, expected: impl ToString, actual: impl ToString, remedy: &'static str) -> Self {
        Self { check, expected: expected.to_string(), actual: actual.to_string(), remedy }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: expected {}, actual {}; {}", self.check, self.expected, self.actual, self.remedy)
    }
}

/// Every check that the evidence failed, the most fundamental first. Never empty.
///
/// The detail is for the operator. Tell an unverified peer only [`Refusal::check`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{}", .failures.iter().map(Failure::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Refusal {
    failures: Vec<Failure>,
}

impl Refusal {
    /// The first check that failed.
    pub fn check(&self) -> Check {
        self.failures[0].check
    }

    /// Every check that failed.
    pub fn failures(&self) -> &[Failure] {
        &self.failures
    }

    pub(crate) fn if_any(failures: impl IntoIterator<Item = Failure>) -> Result<(), Self> {
        let failures: Vec<_> = failures.into_iter().collect();
        if failures.is_empty() { Ok(()) } else { Err(Self { failures }) }
    }

    /// `failures` is not empty.
    pub(crate) fn of(failures: Vec<Failure>) -> Self {
        Self { failures }
    }

    /// For a failure that leaves nothing more to check.
    pub(crate) fn ending_with(mut failures: Vec<Failure>, last: Failure) -> Self {
        failures.push(last);
        Self { failures }
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self { failures: vec![failure] }
    }
}

/// For a server, to which unreadable evidence is one more reason to refuse a peer.
impl From<InputError> for Refusal {
    fn from(error: InputError) -> Self {
        Failure::new(error.check(), "readable evidence", error, "check what produced the evidence").into()
    }
}
