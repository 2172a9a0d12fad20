//! The owner's side: reading secrets from their sources, and making a push of them.

pub mod push;
pub mod secrets;

mod vault;
