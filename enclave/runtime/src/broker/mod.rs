//! What the enclave has to tell a broker, or ask of it.

mod approvals;
mod hold;
mod outbox;
mod personal;
mod unacknowledged;
mod volumes;

pub(crate) use approvals::Approvals;
pub(crate) use hold::Hold;
pub(crate) use outbox::{Outbox, Ticket};
pub(crate) use personal::PersonalLink;
pub(crate) use volumes::VolumeLink;
