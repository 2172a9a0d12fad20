//! What the enclave has to tell a broker, or ask of it.

mod approvals;
mod outbox;
mod unacknowledged;

pub(crate) use approvals::Approvals;
pub(crate) use outbox::Outbox;
