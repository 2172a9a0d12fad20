//! A production stack under many calls, and under too many.

mod inputs;
mod overload;
#[allow(dead_code, reason = "the production tests use the rest")]
#[path = "../production/rig.rs"]
mod rig;
mod soak;
