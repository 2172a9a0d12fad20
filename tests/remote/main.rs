//! MCP servers over HTTP, remote or in a sandbox, and the logins that remote ones ask for.

mod conformance;
mod discovery;
mod lab;
mod listening;
mod login;
mod manifest;
mod mock;
#[allow(dead_code)]
#[path = "../production/rig.rs"]
mod rig;
mod sdks;
mod sessions;
mod wire;
