//! What Strongroom's parts agree on: the deployment, rule matching, messages, channels and receipts.
//!
//! This crate is internal to Strongroom. Its API may change in any release.

pub mod admission;
pub mod azure;
pub mod boot;
pub mod call;
pub mod connection;
pub mod deployment;
pub mod descriptors;
pub mod emulation;
pub mod evidence;
pub mod files;
pub mod listing;
pub mod receipt;
pub mod relay;
pub mod rules;
pub mod tls;
pub mod token;
pub mod wire;

mod blob;
mod cache;
mod digest;
mod failure;
mod keys;
mod secret;
mod stored;
mod text;

pub use blob::Blob;
pub use cache::user_cache;
pub use digest::Digest;
pub use failure::{Failure, FailureKind};
pub use keys::{KeyError, PublicKey, SigningKey, random};
pub use secret::Secret;
pub use stored::{FormatError, from_versioned_json};
pub use text::{printable, visible_json, visible_line};
