//! Secrets that the broker mints: against a real OAuth server and a real Vault, and beside the vendors' own clients.

mod bounds;
mod exec;
mod federation;
mod login;
mod manifest;
mod mock;
mod provider;
mod refresh;
mod renewal;
#[allow(dead_code)]
#[path = "../production/rig.rs"]
mod rig;
mod vendors;
