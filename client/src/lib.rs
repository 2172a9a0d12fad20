//! What the trusted side of a Strongroom deployment runs.
//!
//! | To | Use |
//! |---|---|
//! | Call tools at all the enclaves of the [`Connection`] file that `push` wrote | [`Fleet`] |
//! | Keep one connection to one of them | [`Client`] |
//! | Call as a person, or carry labels from one connection to the next | [`Caller`] |
//! | Send HTTP requests to an agent | [`FrontDoor`] |
//! | Believe a build's reference values, and not the broker | [`Pin`] |
//! | Check a call's receipt offline, with those of an agent's calls | [`receipt::check`] |
//! | Attest to a broker, and keep the lease | [`lease::Keeper`] |
//! | Push, revoke, approve and read the log | [`owner::Client`] |

#![forbid(unsafe_code)]

pub mod lease;
#[cfg(feature = "verifier")]
pub mod owner;
#[cfg(feature = "verifier")]
pub mod receipt;

mod bundle;
#[cfg(feature = "verifier")]
mod caller;
mod connection;
#[cfg(feature = "verifier")]
mod fleet;
#[cfg(feature = "verifier")]
mod front_door;
#[cfg(feature = "verifier")]
mod link;
#[cfg(feature = "verifier")]
mod pin;
#[cfg(feature = "verifier")]
mod reach;
#[cfg(feature = "verifier")]
mod roster;
mod token;

pub use bundle::Bundle;
#[cfg(feature = "verifier")]
pub use caller::Caller;
pub use connection::Connection;
#[cfg(feature = "verifier")]
pub use fleet::Fleet;
#[cfg(feature = "verifier")]
pub use front_door::{AnsweredBy, FrontDoor, Unfinished};
#[cfg(feature = "verifier")]
pub use link::{Answer, Client, Question};
#[cfg(feature = "verifier")]
pub use pin::{Pin, PinnedEnclave};
pub use strongroom_protocol::boot::Reference;
pub use strongroom_protocol::labels::{Label, Labels};
pub use strongroom_protocol::{Check, Failure, FailureKind, PublicKey, Secret, SigningKey};
pub use token::TrustedEnclave;
