//! The runtime as the init of a virtual machine, in `vm` and `hardware` modes, and the evidence of platform `snp`.
//!
//! This crate is internal to Strongroom. Its API may change in any release.

pub mod init;
pub mod snp;

mod console;
mod entry;
mod shared_tpm;
#[cfg_attr(not(feature = "tpm"), path = "no_tpm.rs")]
mod tpm;
mod tsm;
mod vsock;
mod workload;

pub use entry::{Allocator, WIPING_ALLOCATOR, main};
pub use shared_tpm::{SharedTpm, blocking};
pub use tpm::Tpm;
pub use workload::Hardware;
