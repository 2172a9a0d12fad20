//! One module for each command: its arguments, and a `run` that returns a [`crate::outcome::CommandResult`].

pub(crate) mod add;
pub(crate) mod audit;
pub(crate) mod broker;
pub(crate) mod build;
pub(crate) mod call;
pub(crate) mod console;
pub(crate) mod demo;
pub(crate) mod doctor;
pub(crate) mod exec;
pub(crate) mod explain;
pub(crate) mod faults;
pub(crate) mod files;
pub(crate) mod forget;
pub(crate) mod init;
pub(crate) mod inspect;
pub(crate) mod keygen;
pub(crate) mod launch;
pub(crate) mod lock;
pub(crate) mod login;
pub(crate) mod mcp;
pub(crate) mod measure;
pub(crate) mod proxy;
pub(crate) mod push;
pub(crate) mod resume;
pub(crate) mod revoke;
pub(crate) mod rollback;
pub(crate) mod secret;
pub(crate) mod settle;
pub(crate) mod sign_in;
pub(crate) mod status;
pub(crate) mod up;
pub(crate) mod verify;
pub(crate) mod volumes;

mod changes;
mod typed;
