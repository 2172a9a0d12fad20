//! What the parts outside a guest share about the machine that they run on: its files, its cache and its terminal.
//!
//! This crate is internal to Strongroom. Its API may change in any release.

#![forbid(unsafe_code)]

pub mod files;

mod cache;
mod state;
mod text;

pub use cache::user_cache;
pub use state::state_folder;
pub use text::{note, printable, visible_json, visible_line};
