//! Questions about the audit log, its archives, and what renewals cost it.

#![allow(dead_code, reason = "other tests use the rest of the shared harness")]

mod archives;
mod excerpts;
#[path = "../../broker/tests/broker/guest.rs"]
mod guest;
mod lab;
mod questions;
mod renewals;
#[path = "../production/rig.rs"]
mod rig;
