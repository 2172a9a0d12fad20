//! The owner's build and the MCP side, through the command line.

mod archives;
mod bridge;
mod cache;
mod callers;
mod conformance;
mod examples;
mod fixture;
mod http;
mod leaks;
mod library;
mod projects;
mod prompts;
mod questions;
mod quirks;
mod reference;
mod resources;
mod roots;
mod sdks;
mod servers;
mod sessions;
mod up;
mod vault;
