//! The gateway: all that a sandbox can reach. It answers on the loopback interface of each sandbox's own network.
//!
//! It sees the runtime through [`Account`], and takes each request through the steps that begin with [`Parsed`].
//! A wire protocol is one module here, and a kind of credential is one module in `credential`.
//!
//! This crate is internal to Strongroom. Its API may change in any release.

mod account;
mod authority;
mod credential;
mod database_proxy;
mod databases;
mod dial;
mod documents;
mod encoding;
mod gateway;
mod https;
mod mysql;
mod names;
mod postgres;
mod proxy;
mod redis;
mod routes;
mod scrub;
mod stream;
#[cfg(test)]
mod testing;
mod wildcard;

pub use account::{Account, Actor, Entry, Note, Outgoing, Tenant, no_call};
pub use credential::Credential;
pub use credential::keyring::{Keyring, LeasedSecret, Secrets};
pub use credential::steps::{Approved, Parsed, Permit, Permitted, Recorded, Request};
pub use dial::Uplink;
pub use documents::Documents;
pub use gateway::Gateway;
#[cfg(any(test, fuzzing))]
pub use https::fuzzing::parsers as fuzz_parsers;
pub use proxy::Handler;
pub use routes::Routes;
pub use scrub::{Masked, Scrubber, StreamScrubber};
pub use stream::{Duplex, Stream};
