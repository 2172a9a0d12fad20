//! The owner's build: from a manifest and its lock to a deployment, tool file systems and a guest image.
//!
//! This crate is internal to Strongroom. Its API may change in any release.

pub mod build;
pub mod import;
pub mod leaks;
pub mod manifest;
pub mod services;

mod archive;
mod conda;
mod container;
mod debian;
mod disk;
mod downloads;
mod external;
mod ground;
mod guest;
mod interpreter;
mod lock;
mod memo;
mod output;
mod packages;
mod prebuilt;
mod progress;
mod reference;
mod sandboxes;
mod spelling;

pub use archive::{mended_after, path as archive_path};
pub use disk::sweep;
pub use manifest::Manifest;
pub use sandboxes::{Sandboxes, Trial};
pub use spelling::unknown_name;
