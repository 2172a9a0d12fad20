use std::sync::OnceLock;

use strongroom_protocol::Check;

use super::error::{Fate, HttpError};
use crate::account::{Note, Requester, no_call};

/// One request on its way, and its answer.
pub(super) struct Exchange {
    pub(super) requester: Requester,
    /// Its method and address.
    pub(super) subject: String,
    pub(super) is_grpc: bool,
    /// Set just before it leaves.
    pub(super) may_write: OnceLock<bool>,
}

impl Exchange {
    /// Puts a denial on the record, and returns what the tool may be told.
    pub(super) fn report(&self, mut error: HttpError) -> HttpError {
        if error.is_denial(self.may_write.get() == Some(&true)) {
            let denial = Note::Denied { check: error.check, subject: &self.subject, message: &error.message };
            self.requester.account.note(denial);
        }
        error.message = self.requester.scrubber().scrub_text(&error.message);
        error
    }

    pub(super) fn outlived_its_call(&self) -> HttpError {
        match self.may_write.get() {
            Some(_) => HttpError::bad_gateway(Fate::Unanswered, Check::NoCall, "its call has ended"),
            None => no_call().into(),
        }
    }
}
