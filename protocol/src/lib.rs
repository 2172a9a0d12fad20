//! What Strongroom's parts agree on: the deployment, rule matching, messages, channels and receipts.
//!
//! This crate is internal to Strongroom. Its API may change in any release.

pub mod admission;
pub mod azure;
pub mod boot;
pub mod bundles;
pub mod call;
pub mod checkpoint;
pub mod deployment;
pub mod descriptors;
pub mod emulation;
pub mod evidence;
pub mod front_door;
pub mod labels;
pub mod link;
pub mod listing;
pub mod media;
pub mod minting;
#[cfg(feature = "verifier")]
pub mod owner;
pub mod personal;
pub mod receipt;
pub mod relay;
pub mod rules;
pub mod sealed;
pub mod snp;
pub mod tls;
pub mod token;
pub mod validation;
pub mod wire;

mod blob;
mod check;
mod digest;
mod failure;
mod keys;
#[cfg(feature = "verifier")]
mod predicted;
mod secret;
mod stored;
#[cfg(feature = "verifier")]
mod verifier;

pub use blob::Blob;
pub use check::{Check, Group};
pub use digest::Digest;
pub use failure::{Failure, FailureKind};
pub use keys::{KeyError, PublicKey, SigningKey, random};
pub use secret::Secret;
pub use stored::{FormatError, from_versioned_json};
