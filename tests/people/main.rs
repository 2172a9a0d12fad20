//! People, callers' own secrets, and deleting what is held for a caller, from the command line to the broker's store.

mod agents;
#[allow(dead_code)]
#[path = "../agents/lab.rs"]
mod hosted;
mod issuer;
mod lab;
mod local;
mod persons;
mod remote;
#[allow(dead_code)]
#[path = "../production/rig.rs"]
mod rig;
mod secrets;
