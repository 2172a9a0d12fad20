//! A project's folder and what is done with it: building, pushing, launching, and the local stack.
//!
//! This crate is internal to Strongroom. Its API may change in any release.

#![forbid(unsafe_code)]

pub mod launcher;
pub mod owner;
pub mod project;
pub mod sandboxes;
pub mod signals;
pub mod stack;
