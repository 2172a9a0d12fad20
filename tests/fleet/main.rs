//! Several enclaves of one deployment: draining, spreading, sessions and upgrades.

mod agents;
mod drain;
mod homes;
mod lab;
#[expect(dead_code, reason = "the production tests use the rest")]
#[path = "../production/rig.rs"]
mod rig;
mod spread;
mod upgrade;
