//! People, callers' own secrets, and deleting what is held for a caller, from the command line to the broker's store.

mod lab;
mod local;
#[allow(dead_code)]
#[path = "../production/rig.rs"]
mod rig;
mod secrets;
