//! Several people around one broker, through the command: roles, secrets apart from builds, rollback, and one policy.

mod brokers;
mod pipeline;
mod policy;
#[allow(dead_code, reason = "the production tests use the rest")]
#[path = "../production/rig.rs"]
mod rig;
mod rollback;
mod secrets;
