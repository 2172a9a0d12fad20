//! Python, PostgreSQL and WebAssembly tools, through the whole stack.

mod answers;
mod commands;
mod database;
mod examples;
mod figures;
mod gateway;
mod notebook;
mod python;
mod sql;
mod templates;
mod vm;
mod wasm;
