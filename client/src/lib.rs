//! What the trusted side of a Strongroom deployment runs.
//!
//! | To | Use |
//! |---|---|
//! | Call an enclave's tools | [`Client`], with the [`Connection`] file that `push` wrote |
//! | Check a call's receipt offline | [`receipt::check`] |
//! | Attest to a broker, and keep the lease | [`lease::Keeper`] |
//! | Push, revoke, approve and read the log | [`owner::Client`] |

#![forbid(unsafe_code)]

pub mod lease;
#[cfg(feature = "verifier")]
pub mod owner;
#[cfg(feature = "verifier")]
pub mod receipt;

mod bundle;
mod caller;
mod connection;
mod question;
mod token;

pub use bundle::Bundle;
pub use caller::{Answer, Client};
pub use connection::Connection;
pub use question::Question;
pub use strongroom_protocol::{Check, Failure, FailureKind, PublicKey, SigningKey};
pub use token::TrustedEnclave;
