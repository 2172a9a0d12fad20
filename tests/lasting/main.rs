//! Lasting volumes: what the host can do to them, what kills and restores leave of them, and their owner's commands.

mod brokers;
mod host;
mod kills;
mod lab;
mod local;
mod owners;
#[allow(dead_code, reason = "the production tests use the rest")]
#[path = "../production/rig.rs"]
mod rig;
mod s3;
mod takeover;
