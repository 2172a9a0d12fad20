//! Volumes: mounts, a caller's files, local folders, and the trees of lasting volumes.

mod files;
mod folders;
mod hostile;
mod lab;
mod manifest;
mod mounts;
mod servers;
mod trees;
