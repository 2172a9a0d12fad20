//! The enclave's side of its connection to a broker.

mod approvals;
mod link;
mod outbox;
mod unacknowledged;

pub(crate) use approvals::Approvals;
pub(crate) use link::maintain;
pub(crate) use outbox::Outbox;
