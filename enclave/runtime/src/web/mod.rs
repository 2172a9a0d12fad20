//! What the front door and an agent's own endpoint have in common: HTTP's plumbing, and tools over it.

mod connection;
pub(crate) mod mcp;
mod reading;
mod responses;
pub(crate) mod tools;

pub(crate) use connection::serve;
pub(crate) use reading::{agent_in, name_in, read_body};
pub(crate) use responses::{Body, Reply, declined, empty, json, no_such_method, no_such_path, refusal};
