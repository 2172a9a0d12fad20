//! The untrusted host's part: it starts a guest, keeps it running, and relays bytes that it cannot read.
//!
//! This crate is internal to Strongroom. Its API may change in any release.

pub mod qemu;

mod guest;
mod relay;
mod supervisor;
mod sys;
mod volumes;

pub use guest::Boot;
pub use relay::Relay;
pub use supervisor::{Drain, Event, Signer, Supervisor};
pub use sys::die_with_parent;
pub use volumes::{Place, Storage};
