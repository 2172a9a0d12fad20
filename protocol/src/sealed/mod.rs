//! Lasting volumes. The host stores their sealed blocks, and the broker holds each one's key and names its newest root.

pub mod broker;
pub mod host;
mod names;
pub mod owner;

pub use names::{BlockId, VolumeId};
