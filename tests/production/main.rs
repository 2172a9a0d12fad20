//! The production flow under an emulated root: broker, owner, launcher and caller as separate programs.

mod approvals;
mod audit;
mod distrust;
mod durability;
mod exec;
mod flow;
#[allow(dead_code, reason = "the broker's own tests use the rest")]
#[path = "../../broker/tests/broker/guest.rs"]
mod guest;
mod leases;
mod operations;
mod postgres;
mod proofs;
mod record;
mod rig;
mod sleep;
mod sources;
mod upgrade;
mod writes;
