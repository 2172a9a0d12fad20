//! Packages, runtimes and images, out of registries that the tests make or start.

#[path = "../mcp/archives.rs"]
mod archives;
mod channel;
mod images;
mod logins;
mod npm;
mod own;
mod pypi;
mod registries;
mod registry;
mod runtimes;
mod sources;
mod templates;
mod web;
