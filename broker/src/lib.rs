//! The broker: admits enclaves, leases and mints secrets for them, settles approvals and keeps the audit log.
//!
//! This crate is internal to Strongroom. Its API may change in any release.

#![forbid(unsafe_code)]

pub mod audit;
pub mod granted;
pub mod kds;
pub mod minting;
pub mod notify;
pub mod store;

mod admission;
mod appraisal;
mod asker;
mod clock;
mod gate;
mod grants;
mod least_policy;
mod metrics;
mod operations;
mod owner;
mod personal;
mod roster;
mod server;
mod service;
mod throttle;
mod token;
mod volumes;
mod weakness;

pub use appraisal::Trust;
pub use clock::rfc3339;
pub use grants::as_logged;
pub use least_policy::LeastPolicy;
pub use roster::{Access, Owner};
pub use server::Broker;
pub use service::{Addresses, Identity, Limits, Settings};
