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
mod packages;
mod projects;
mod roots;
mod sdks;
mod servers;
mod sessions;
mod up;
mod vault;
mod web;
